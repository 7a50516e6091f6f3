import pytest

from tests.storage.remote.data import config_of, file_at

KEY = "ZHVtbXk="


@pytest.fixture
def login(cloud):
    """How the request for a file is signed."""
    cloud.objects["a"] = b"content"

    def ask(**options):
        assert file_at("az://bucket/a", **options).size == 7
        _, query, headers, _ = cloud.requests[-1]
        return query.get("sig") or headers.get("authorization", "").partition(":")[0]

    return ask


@pytest.fixture
def connection(cloud):
    return f"AccountName=joined;AccountKey={KEY};BlobEndpoint={cloud.url}"


@pytest.mark.parametrize("where", ["option", "variable", "file"])
def test_a_connection_string_beside_other_options(login, connection, home, monkeypatch, where):
    given = {"connection_string": connection} if where == "option" else {}
    if where == "variable":
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
    elif where == "file":
        (home / ".azure").mkdir()
        (home / ".azure/config").write_text(f"[storage]\nconnection_string = {connection}\n")
    for options in ({"anon": False}, {"anon": "false"}, {"use_azure_cli": False}):
        assert login(**given, **options) == "SharedKey joined"
    assert login(**given, anon=True) == ""
    assert login(**given, sas_token="sig=given") == "given"


def test_another_accounts_connection_string_is_not_used(connection, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
    assert config_of("az", account_name="other") == {"account_name": "other"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AZURE_STORAGE_ACCOUNT_KEY", KEY),
        ("AZURE_STORAGE_MASTER_KEY", KEY),
        ("AZURE_STORAGE_KEY", KEY),
        ("AZURE_STORAGE_TOKEN", "variable"),
        ("AZURE_STORAGE_SAS_TOKEN", "sig=variable"),
        ("AZURE_CREDENTIAL_TYPE", "managed_identity"),
        ("AZURE_SKIP_SIGNATURE", "true"),
    ],
)
def test_an_option_beats_a_variable(login, cloud, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    place = {"account_name": "mine", "endpoint": cloud.url}
    assert login(**place, sas_token="sig=given") == "given"
    assert login(**place, account_key=KEY) == "SharedKey mine"
    assert login(**place, token="given") == "Bearer given"
    text = f"AccountName=mine;BlobEndpoint={cloud.url};SharedAccessSignature=sig=joined"
    assert login(connection_string=text) == "joined"


def test_a_service_principal_beats_a_key_in_a_variable(login, cloud, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", KEY)
    granted = {"access_token": "principal", "expires_in": 3600}
    cloud.logins["/tenant/oauth2/v2.0/token"] = lambda: (200, granted)
    options = {"account_name": "mine", "endpoint": cloud.url, "authority_host": cloud.url}
    options |= {"client_id": "dummy", "tenant_id": "tenant"}
    assert login(**options, client_secret="dummy") == "Bearer principal"
    assert config_of("az", **options)["credential_type"] == "managed_identity"
    monkeypatch.setenv("AZURE_CLIENT_SECRET", "dummy")
    assert login(**options) == "Bearer principal"


def test_the_portals_string_with_a_signature_has_no_account_name():
    text = "BlobEndpoint=https://mine.blob.example.test/;SharedAccessSignature=sig=a"
    assert config_of("az", connection_string=text)["account_name"] == "mine"


def test_options_that_are_not_used(login, cloud, monkeypatch, caplog):
    place = {"account_name": "mine", "endpoint": cloud.url}
    assert login(**place, account_key=KEY, connection_string="nonsense") == "SharedKey mine"
    assert config_of("az", use_emulator=True, endpoint=cloud.url)["use_emulator"]
    monkeypatch.setenv("AZURITE_BLOB_STORAGE_URL", cloud.url)
    assert config_of("az", use_emulator=True, endpoint=f"{cloud.url}/account")["use_emulator"]
    first, second = caplog.messages
    assert "connection_string is not used" in first and "endpoint is not used" in second


@pytest.mark.parametrize("text", ["UseDevelopmentStorage=true", "BlobEndpoint=http://127.0.0.1:1"])
def test_a_variable_does_not_move_the_options_account(monkeypatch, text):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    config = config_of("az", account_name="mine", account_key=KEY)
    assert not config.keys() & {"endpoint", "use_emulator"}
    assert "use_emulator" not in config_of("az", anon=True, endpoint="http://127.0.0.1:2")
