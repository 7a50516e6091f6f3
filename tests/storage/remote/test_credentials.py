import json
import sys

import pytest

from prefetchd.storage.filesystems.locating import locate
from tests.storage.remote.data import config_of, file_at, write_bytes

AZURE_KEY = "ZHVtbXk="


@pytest.fixture
def sent(server, folder):
    """The headers and query with which a file is asked for."""
    write_bytes(folder / "a", 100)

    def ask(scheme, **options):
        assert file_at(f"{scheme}://bucket/a", **options).size == 100
        return {**server.requests[-1].headers, **server.requests[-1].query}

    return ask


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def signer(headers):
    key, _, region = headers["authorization"].partition("Credential=")[2].split("/")[:3]
    return key, region, headers.get("x-amz-security-token")


def test_aws_files_then_variables_then_options(sent, server, home, monkeypatch):
    keys = "[{0}]\naws_access_key_id = {0}-key\naws_secret_access_key = dummy\n"
    save(home / ".aws/credentials", keys.format("default") + keys.format("work"))
    save(
        home / ".aws/config",
        f"[default]\nregion = north\nendpoint_url = {server.url}\n"
        "[profile work]\nregion = south\nservices = own\n"
        f"[services own]\ns3 =\n  endpoint_url = {server.url}\n",
    )
    assert signer(sent("s3")) == ("default-key", "north", None)
    assert signer(sent("s3", profile="work")) == ("work-key", "south", None)
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert signer(sent("s3")) == ("work-key", "south", None)
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "REGION"):
        monkeypatch.setenv(f"AWS_{name}", name.lower())
    assert signer(sent("s3")) == ("access_key_id", "region", "session_token")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"{server.url}/elsewhere")
    given = {"access_key_id": "mine", "secret_access_key": "dummy", "region": "east"}
    assert signer(sent("s3", endpoint=server.url, **given)) == ("mine", "east", None)


def test_a_profile_can_run_a_program(sent, server, home):
    made = {"Version": 1, "AccessKeyId": "made", "SecretAccessKey": "dummy", "SessionToken": "t"}
    save(home / "make.py", f"print({json.dumps(made)!r})")
    save(home / ".aws/config", f"[default]\ncredential_process = {sys.executable} {home}/make.py\n")
    assert signer(sent("s3", endpoint=server.url)) == ("made", "us-east-1", "t")


def test_the_spellings_of_other_libraries(sent, server):
    s3fs = {"key": "k", "secret": "s", "client_kwargs": {"endpoint_url": server.url}}
    boto = {"AWS_ACCESS_KEY_ID": "k", "aws_secret_access_key": "s", "aws_endpoint": server.url}
    assert signer(sent("s3", **s3fs)) == signer(sent("s3", **boto)) == ("k", "us-east-1", None)


def test_no_aws_credentials(sent, server):
    with pytest.raises(PermissionError, match="No AWS credentials.*anon=True"):
        sent("s3", endpoint=server.url)
    assert "authorization" not in sent("s3", endpoint=server.url, anon="true")


def test_a_broken_aws_file_is_named_and_not_quoted(sent, server, home):
    save(home / ".aws/credentials", "aws_secret_access_key = hunter2\n")
    with pytest.raises(ValueError, match=r"\.aws/credentials") as caught:
        sent("s3", endpoint=server.url)
    assert "hunter2" not in str(caught.value) and caught.value.__context__ is None


def test_google_variables_files_and_options(sent, server, home, monkeypatch):
    given = {"endpoint": server.url, "bearer_token": "dummy"}
    assert sent("gs", **given)["authorization"] == "Bearer dummy"
    with monkeypatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", server.url.removeprefix("http://"))
        assert "authorization" not in sent("gs")
    account = dict.fromkeys(["private_key", "private_key_id", "client_email"], "")
    save(
        home / "sa.json", json.dumps({**account, "gcs_base_url": server.url, "disable_oauth": True})
    )
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT", str(home / "sa.json"))
    sent("gs")


def test_a_moved_gcloud_folder(home, monkeypatch):
    save(
        path := home / "gcloud/application_default_credentials.json", '{"type": "authorized_user"}'
    )
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(path.parent))
    assert config_of("gs")["application_credentials"] == str(path)


def test_azure_files_then_variables_then_options(sent, server, home, monkeypatch):
    def connection(name):
        return f"AccountName={name};AccountKey={AZURE_KEY};BlobEndpoint={server.url};"

    def account(**options):
        return sent("az", **options)["authorization"].partition(":")[0].removeprefix("SharedKey ")

    save(home / ".azure/config", f"[storage]\nconnection_string = {connection('saved')}\n")
    assert account() == "saved"
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", server.url)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT", "named")
    monkeypatch.setenv("AZURE_STORAGE_KEY", AZURE_KEY)
    assert account() == "named"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection("joined"))
    assert account() == "joined"
    assert account(connection_string=connection("given")) == "given"
    assert sent("az", sas_token="sv=1&sig=abc")["sig"] == "abc"


def test_an_azure_login_is_used_last(home, monkeypatch):
    save(home / ".azure/azureProfile.json", "{}")
    assert config_of("az") == {"use_azure_cli": True}
    monkeypatch.setenv("AZURE_CLIENT_ID", "dummy")
    assert config_of("az") == {}


def test_one_set_of_options_serves_several_stores(sent, server, web):
    options = {"aws_endpoint": server.url, "aws_skip_signature": True, "headers": {"X-Team": "a"}}
    options |= {"google_base_url": server.url, "google_bearer_token": "dummy"}
    assert "authorization" not in sent("s3", **options)
    assert sent("gs", **options)["authorization"] == "Bearer dummy"
    file_at(f"{web}/a", **options)
    assert server.requests[-1].headers["x-team"] == "a"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timout": 1}, "'timout' is not a storage option"),
        ({"timeout": "soon"}, "timeout must be seconds"),
        ({"timeout": 0}, "timeout must be seconds"),
        ({"retries": -1}, "retries must be a count"),
        ({"cache_bytes": "much"}, "cache_bytes must be a size"),
        ({"cache_dir": "here"}, "needs a limit"),
        ({"part_bytes": "1MB"}, "part_bytes must be from"),
        ({"key": "alone"}, "go together"),
        ({"endpoint": "127.0.0.1:1"}, "must be a plain http"),
        ({"profile": "nobody"}, "nobody"),
    ],
)
def test_bad_options(s3, server, options, message):
    with pytest.raises(ValueError, match=message):
        file_at(f"{s3}/a", **options)
    assert not server.requests


def test_a_bad_credential_is_not_quoted(sent, server):
    with pytest.raises(ValueError, match="cannot use az://bucket") as caught:
        sent("az", endpoint=server.url, account_name="a", sas_token="hunter2")
    assert "hunter2" not in str(caught.value)


def test_variables_set_our_own_options(web, monkeypatch):
    for name, value in {"REMOTE_TIMEOUT": "3", "REMOTE_RETRIES": "4", "CACHE_BYTES": "5GB"}.items():
        monkeypatch.setenv(f"PREFETCHD_{name}", value)
    settings = locate(web)[0].settings
    assert (settings.timeout, settings.retries, settings.cache_bytes) == (3, 4, 5e9)
    assert locate(web, {"cache_bytes": 0})[0].cache is None
