import base64
import datetime
import gzip
import ipaddress
import json
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.oauth2.credentials import Credentials

from prefetchd.storage.filesystems.locating import locate
from tests.storage.remote.cloud import Cloud
from tests.storage.remote.data import drain, file_at, read, write_records

IMPERSONATION = "/v1/projects/-/serviceAccounts/reader@example.test:generateAccessToken"


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(65537, 2048)


def pem(key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


def saved(path, described):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(described))
    return str(path)


@pytest.fixture
def bearer(cloud):
    """The token with which a file is asked for."""
    cloud.objects["a"] = b"content"

    def ask(**options):
        assert file_at("gs://bucket/a", endpoint=cloud.url, **options).size == 7
        return cloud.requests[-1].headers.get("authorization", "").removeprefix("Bearer ")

    return ask


@pytest.fixture
def federated(cloud, home):
    cloud.logins["/sts"] = lambda: (200, {"access_token": "federated", "expires_in": 3600})
    (home / "subject").write_text("dummy-subject")
    return {
        "type": "external_account",
        "audience": "//example.test/pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{cloud.url}/sts",
        "credential_source": {"file": str(home / "subject")},
    }


@pytest.fixture
def account(cloud, key):
    cloud.logins["/oauth"] = lambda: (200, {"access_token": "account", "expires_in": 3600})
    return {
        "type": "service_account",
        "client_email": "dummy@example.test",
        "private_key": pem(key),
        "private_key_id": "dummy",
        "token_uri": f"{cloud.url}/oauth",
    }


@pytest.fixture
def secure_cloud(key, home):
    """Its certificate is `ca.pem`."""
    name, now = x509.Name.from_rfc4514_string("CN=test"), datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([loopback]), False)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    (home / "ca.pem").write_bytes(certificate)
    (home / "key.pem").write_text(pem(key))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(home / "ca.pem", home / "key.pem")
    yield (cloud := Cloud(tls))
    cloud.stop()


def test_an_external_account_wherever_it_is(bearer, cloud, federated, home, monkeypatch):
    path = saved(home / "federated.json", federated)
    assert bearer(application_credentials=path) == bearer(service_account=path) == "federated"
    assert "subject_token=dummy-subject" in cloud.asked("/sts")[0].body
    with monkeypatch.context() as patch:
        patch.setenv("GOOGLE_APPLICATION_CREDENTIALS", path)
        assert bearer() == "federated"
    saved(home / ".config/gcloud/application_default_credentials.json", federated)
    assert bearer() == "federated"


def test_an_impersonated_account(bearer, account, secure_cloud, home, monkeypatch):
    granted = {"accessToken": "impersonated", "expireTime": "2100-01-01T00:00:00Z"}
    secure_cloud.logins[IMPERSONATION] = lambda: (200, granted)
    described = {
        "type": "impersonated_service_account",
        "source_credentials": account,
        "service_account_impersonation_url": secure_cloud.url + IMPERSONATION,
    }
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", saved(home / "adc.json", described))
    assert bearer(ca_bundle=home / "ca.pem") == "impersonated"
    assert secure_cloud.requests[0].headers["authorization"] == "Bearer account"
    with pytest.raises(ConnectionError, match="No credentials .*TransportError"):
        bearer(retries=0)


@pytest.mark.parametrize("kind", ["external_account", "impersonated_service_account", "new"])
@pytest.mark.parametrize("options", [{"anon": True}, {"token": "anon"}])
def test_public_data_needs_no_usable_login(bearer, home, monkeypatch, kind, options):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", saved(home / "adc.json", {"type": kind}))
    assert bearer(**options) == ""


def test_each_token_of_gcsfs(bearer, federated, account, home, monkeypatch):
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "variable")
    monkeypatch.setenv("GOOGLE_SKIP_SIGNATURE", "true")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", saved(home / "adc.json", federated))
    path = saved(home / "account.json", account)
    for token in (account, json.dumps(account), path, home / "account.json", "~/account.json"):
        assert bearer(token=token) == "account"
    assert bearer(token="ya29.dummy") == "ya29.dummy"
    assert bearer(token=Credentials("object")) == "object"
    assert bearer(token="google_default") == "federated"
    assert bearer(service_account=path) == "account"


def test_the_machine_is_asked_only_when_named(bearer, cloud, federated, home, monkeypatch):
    monkeypatch.setattr("google.auth.compute_engine._metadata._GCE_METADATA_HOST", cloud.host)
    own = "/computeMetadata/v1/instance/service-accounts/default"
    cloud.logins[f"{own}/"] = lambda: (200, {"email": "dummy@example.test", "scopes": []})
    for path in (f"{own}/token", own.replace("default", "dummy@example.test/token")):
        cloud.logins[path] = lambda: (200, {"access_token": "machine", "expires_in": 3600})
    assert bearer(token="ya29.dummy") == "ya29.dummy"
    assert bearer() == "machine"
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", saved(home / "adc.json", federated))
    assert bearer(token="cloud") == "machine"


def test_obstore_signs_for_a_service_account_but_a_listing_can_too(bearer, cloud, account, home):
    options = {"service_account": saved(home / "account.json", account)}
    claims = base64.urlsafe_b64decode(bearer(**options).split(".")[1] + "==")
    assert json.loads(claims)["iss"] == "dummy@example.test" and not cloud.asked("/oauth")
    cloud.objects["Icon\r"] = b""
    store, root = locate("gs://bucket", {"endpoint": cloud.url, **options})
    assert store.names_in(root) == ["Icon\r", "a"]
    assert cloud.requests[-1].headers["authorization"] == "Bearer account"


@pytest.mark.parametrize("other", [{"key": "k", "secret": "s"}, {"account_name": "a"}])
def test_another_stores_token_is_not_sent(bearer, monkeypatch, other):
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "variable")
    assert bearer(token="theirs", **other) == "variable"
    assert bearer(google_token="ours", **other) == "ours"
    assert bearer(token="anon", **other) == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"token": "missing.json"}, "credentials in missing.json: No such file"),
        ({"token": '{"private_key": "hunter2'}, "they are not JSON"),
        ({"token": {"type": "new", "secret": "hunter2"}}, "of the type new"),
        ({"token": {"private_key": "hunter2"}}, "service_account: .*client_email"),
        ({"service_account": '{"private_key": "hunter2"}'}, "given as text: No such file"),
    ],
)
def test_a_login_that_cannot_be_used(bearer, cloud, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        bearer(**options)
    assert "hunter2" not in str(caught.value) and not cloud.requests


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"token": "browser"}, "gcloud auth application-default login"),
        ({"token": "cache"}, "gcloud auth application-default login"),
        ({"token": 7}, "must be text, a path"),
        ({"token": "hunter2", "bearer_token": "usual"}, "another Google credential"),
    ],
)
def test_a_token_that_is_not_used(bearer, monkeypatch, caplog, options, message):
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "usual")
    assert bearer(**options) == "usual"
    [warning] = caplog.messages
    assert message in warning and "hunter2" not in warning


@pytest.mark.parametrize("token", ["cloud", "google_default", "missing.json"])
def test_an_emulator_and_public_data_need_no_token(bearer, cloud, monkeypatch, token):
    assert bearer(token=token, anon=True) == ""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", cloud.host)
    assert file_at("gs://bucket/a", token=token).size == 7
    assert "authorization" not in cloud.requests[-1].headers


def test_a_refused_login_is_not_tried_again(bearer, cloud, federated):
    cloud.logins["/sts"] = lambda: (400, {"error": "invalid_grant"})
    with pytest.raises(PermissionError, match="No credentials .*invalid_grant.*gs://bucket/a"):
        bearer(token=federated)
    assert len(cloud.requests) == 1


@pytest.fixture
def gzipped(cloud, tmp_path):
    """The records of `data/a.tfrecord`, as `gcloud storage cp --gzip-local-all` stores them."""
    records = write_records(tmp_path / "a.tfrecord", 20)
    cloud.objects["data/a.tfrecord"] = gzip.compress((tmp_path / "a.tfrecord").read_bytes())
    cloud.gzipped.add("data/a.tfrecord")
    return records


@pytest.mark.parametrize("source", ["data/a.tfrecord", "data"])
def test_an_object_with_content_encoding(cloud, gzipped, caplog, source):
    options = {"endpoint": cloud.url, "anon": True}
    assert read(f"gs://bucket/{source}", **options) == gzipped
    assert caplog.text.count("other files stay compressed") == 1
    file, stored = (
        file_at("gs://bucket/data/a.tfrecord", **options),
        cloud.objects["data/a.tfrecord"],
    )
    assert drain(file.open()) == stored and file.read(100, 50) == stored[100:150]
    assert file.takes_ranges


@pytest.mark.parametrize("whole", [False, True])
def test_an_object_that_google_inflates_anyway(cloud, gzipped, whole):
    store, folder = locate("gs://bucket/data", {"endpoint": cloud.url, "anon": True})
    (file,), cloud.always_inflates = store.contents(folder).files, True
    with pytest.raises(OSError, match="Content-Encoding: gzip; clear that.*data/a.tfrecord"):
        file.read(0, file.size) if whole else store.file(file.path)


def test_such_an_object_by_its_web_address(cloud, gzipped):
    url = f"{cloud.url}/bucket/data/a.tfrecord"
    with pytest.raises(OSError, match="Content-Encoding: gzip; use a gs:// URL"):
        read(url)
