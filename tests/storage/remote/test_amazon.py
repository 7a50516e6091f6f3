import datetime
import itertools
import socket

import pytest

from prefetchd.storage.filesystems.locating import locate
from prefetchd.storage.filesystems.remote import failures, renewal
from tests.storage.remote.data import config_of, file_at

VIRTUAL = "virtual_hosted_style_request"


@pytest.fixture
def virtual_profile(home):
    (home / ".aws").mkdir()
    (home / ".aws/config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")


@pytest.fixture
def places(cloud):
    """Where a file and a listing are asked for. The cloud is the proxy, so no name is resolved."""
    cloud.objects = {"a": b"content", "Icon\r": b""}

    def ask(host="localhost", **options):
        cloud.requests.clear()
        port = f":{cloud.server_port}"
        given = {"endpoint": f"http://{host}{port}", "proxy_url": cloud.url, "anon": True}
        store, root = locate("s3://bucket", given | options)
        assert store.file(f"{root}/a").size == 7 and len(store.names_in(root)) == 2
        urls = (request.url.partition("?")[0].replace(port, "") for request in cloud.requests)
        return {url.removesuffix("/a").rstrip("/") for url in urls}

    return ask


def test_a_profiles_addressing_style(places, virtual_profile):
    assert places() == {"bucket.localhost"}
    assert places(**{VIRTUAL: False}) == {"localhost/bucket"}
    assert places("127.0.0.1") == {"127.0.0.1/bucket"}
    assert config_of("s3", anon=True) == {"skip_signature": True, VIRTUAL: True}
    assert not locate("s3://with.dots", {"anon": True})[0]._access().config[VIRTUAL]


def test_a_virtual_host_keeps_the_bucket(places, monkeypatch):
    assert places() == {"localhost/bucket"}
    assert places(**{VIRTUAL: True}) == {"bucket.localhost"}
    assert places("bucket.localhost", **{VIRTUAL: True}) == {"bucket.localhost"}
    monkeypatch.setenv("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "true")
    assert places() == {"bucket.localhost"}


@pytest.mark.parametrize("host", ["127.0.0.1", "data.example.test"])
def test_an_endpoint_with_no_hosts_for_buckets(virtual_profile, monkeypatch, caplog, host):
    def look_up(name, _):
        if name != "bucket.s3.example.test":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    def place(host, **options):
        config = config_of("s3", endpoint=f"http://{host}", anon=True, **options)
        return config["endpoint"].removeprefix("http://"), config[VIRTUAL]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    assert place("s3.example.test") == ("bucket.s3.example.test", True)
    assert place(host) == (host, False) and not caplog.messages
    assert place(host, **{VIRTUAL: True}) == (host, True)
    assert f"http://{host} is taken for the bucket itself" in caplog.text


def test_an_option_beats_a_variable(cloud, monkeypatch):
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    monkeypatch.setenv("AWS_REGION", "north")
    cloud.objects["a"] = b"content"
    file_at("s3://bucket/a", endpoint=cloud.url, key="mine", secret="s", default_region="south")
    signed = cloud.requests[-1].headers["authorization"]
    assert "Credential=mine/" in signed and "/south/" in signed


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("role_arn", "use a profile's role_arn"),
        ("aws_web_identity_token_file", "use AWS_WEB_IDENTITY_TOKEN_FILE"),
        ("aws_endpoint_url_sts", "use AWS_ENDPOINT_URL_STS"),
        ("container_credentials_full_uri", "use AWS_CONTAINER_CREDENTIALS_FULL_URI"),
        ("metadata_endpoint", "use AWS_EC2_METADATA_SERVICE_ENDPOINT"),
        ("session_token", "needs its two keys"),
    ],
)
def test_a_login_that_is_not_used(s3, folder, caplog, key, message):
    (folder / "a").write_text("content")
    assert file_at(f"{s3}/a", **{key: "secret"}).size == 7
    [warning] = caplog.messages
    assert message in warning and "secret" not in warning


@pytest.fixture
def outcomes(s3, cloud, folder, monkeypatch):
    """Statuses for the next renewals. Each request needs one, as a container's keys soon expire."""
    outcomes, numbers = [], itertools.count()

    def keys():
        soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=1)
        made = {"AccessKeyId": f"key{next(numbers)}", "SecretAccessKey": "dummy", "Token": "t"}
        return outcomes.pop(0) if outcomes else 200, {**made, "Expiration": soon.isoformat()}

    cloud.logins["/keys"] = keys
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{cloud.url}/keys")
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.RETRY_ATTEMPTS", 1)
    monkeypatch.setattr(renewal, "_TRUSTED_FOR", datetime.timedelta(minutes=-1))
    (folder / "a").write_bytes(b"content")
    return outcomes


OPERATIONS = {
    "read": lambda store: store.file("s3://bucket/a").read(0, 7),
    "list": lambda store: store.names_in("s3://bucket"),
    "write": lambda store: store.rename("s3://bucket/a", "s3://bucket/b"),
    "remove": lambda store: store.remove("s3://bucket/a"),
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_failed_renewal_is_tried_again(outcomes, operation, monkeypatch):
    monkeypatch.setattr(failures, "LONGEST_PAUSE_SECONDS", 0)
    store = locate("s3://bucket", {"retries": 3})[0]
    store.file("s3://bucket/a")
    outcomes += [500] * 20
    with pytest.raises(PermissionError, match="could not be renewed .*500.* 4 tries.*s3://bucket"):
        OPERATIONS[operation](store)
    outcomes[:] = [500] * 3
    OPERATIONS[operation](store)
    assert not outcomes
    with pytest.raises(FileNotFoundError):
        store.file("s3://bucket/missing")


def test_requests_behind_a_failed_renewal_do_not_repeat_it(outcomes, monkeypatch):
    monkeypatch.setattr(failures, "LONGEST_PAUSE_SECONDS", 600)
    file = file_at("s3://bucket/a", retries=1)
    outcomes += [500] * 20
    with pytest.raises(PermissionError, match="could not be renewed"):
        file.read(0, 7)
    left = len(outcomes)
    with pytest.raises(PermissionError, match="could not be renewed"):
        file.read(0, 7)
    assert len(outcomes) == left


def test_a_users_provider_is_tried_again_and_keeps_its_settings(s3, server, folder):
    problems = [ConnectionError("https://login.test/?token=hunter2")] * 6

    def provide():
        if problems:
            raise problems.pop()
        return {"access_key_id": "mine", "secret_access_key": "dummy", "expires_at": None}

    provide.config = {"region": "south"}
    (folder / "a").write_bytes(b"content")
    with pytest.raises(ConnectionError, match="No credentials.* 4 tries") as caught:
        file_at(f"{s3}/a", credential_provider=provide)
    assert "hunter2" not in str(caught.value)
    file = file_at(f"{s3}/a", credential_provider=provide, retries=2)
    assert file.store._access().listing.sign(server.url, {})["Authorization"].count("/south/")
    assert "/south/" in server.requests[-1].headers["authorization"]
