"""Azure Blob Storage's credentials and endpoint, with what its CLI reads and obstore does not."""

import configparser
import contextlib
import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from .access import BucketAccess, Provider, checked_endpoint, fill, variable, warn_unused
from .settings import Settings, is_true

# Each option, and obstore's name for its type, in the order in which obstore prefers them.
_TYPES = {
    "token": "bearer_token",
    "account_key": "access_key",
    "federated_token_file": "workload_identity",
    "client_secret": "client_secret",
    "sas_key": "sas_token",
    "use_azure_cli": "azure_cli",
    "object_id": "managed_identity",
    "msi_resource_id": "managed_identity",
}
_CREDENTIAL_VARIABLE = re.compile(r"AZURE_.*(KEY|TOKEN|CLIENT_ID|CREDENTIAL_TYPE|EMULATOR)")
_EMULATED_ACCOUNT = "devstoreaccount1"
_CONNECTION_STRING = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_key",
    "blobendpoint": "endpoint",
    "usedevelopmentstorage": "use_emulator",
}


def access(
    config: dict[str, Any], provider: Provider | None, root: str, settings: Settings
) -> BucketAccess:
    folder = variable("AZURE_CONFIG_DIR") or os.path.expanduser("~/.azure")
    saved = configparser.ConfigParser(interpolation=None)
    with contextlib.suppress(configparser.Error, UnicodeError):
        saved.read(os.path.join(folder, "config"), "utf-8-sig")

    def has_login() -> bool:
        return bool(provider or _type(config) or is_true(config.get("skip_signature")))

    def add_connection(parts: dict[str, str]) -> None:
        if has_login():  # it still says where the account is
            parts = {key: parts[key] for key in parts.keys() - _TYPES.keys()}
        fill(config, **parts)

    def add(find: Callable[[str], str | None], has_secrets: bool = True) -> None:
        account = find("account") or variable("AZURE_STORAGE_ACCOUNT_NAME")
        ours = config.get("account_name", account if has_login() else None)
        parts = _connection(find("connection_string") or "")
        # A login for a named account must not be sent to a string's nameless one.
        unnamed = _EMULATED_ACCOUNT if "use_emulator" in parts else None
        theirs = parts.get("account_name", unnamed if has_login() else ours)
        is_another = ours and theirs != ours
        if has_login() and "endpoint" in config:
            parts.pop("use_emulator", None)
        if not is_another and (has_secrets or has_login()):
            add_connection(parts)
        if has_secrets and not has_login():
            fill(config, account_key=find("key"), sas_key=find("sas_token"))
        fill(config, account_name=account)

    if text := config.pop("connection_string", None):
        if not (parts := _connection(text)):
            warn_unused("connection_string", "it names no account or endpoint")
        add_connection(parts)
    if has_login():
        _hold_against_variables(config)
    given_endpoint = config.get("endpoint")
    fill(config, endpoint=variable("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"))
    add(lambda name: variable(f"AZURE_STORAGE_{name.upper()}"))
    in_variables = any(_CREDENTIAL_VARIABLE.fullmatch(name) for name in os.environ)
    add(lambda name: saved.get("storage", name, fallback=None), has_secrets=not in_variables)
    if not (in_variables or has_login()) and os.path.isfile(f"{folder}/azureProfile.json"):
        config.setdefault("use_azure_cli", True)
    if "endpoint" in config:
        checked_endpoint(config["endpoint"], root)
    uses_emulator = is_true(config.get("use_emulator", variable("AZURE_STORAGE_USE_EMULATOR")))
    emulator = variable("AZURITE_BLOB_STORAGE_URL") or "http://127.0.0.1:10000"
    if uses_emulator and given_endpoint and _host(given_endpoint) != _host(emulator):
        way = "pass use_emulator=False, or set AZURITE_BLOB_STORAGE_URL"
        warn_unused("endpoint", f"obstore ignores it when it uses the emulator; {way}")
    return BucketAccess(config, provider)


def _hold_against_variables(config: dict[str, Any]) -> None:
    """obstore mixes its variables with what it is given, and then chooses by type alone."""
    config.setdefault("skip_signature", False)
    # Fabric's notebooks trade a token for another, and obstore has no name for that type.
    trades_token = "token" in config and variable("AZURE_FABRIC_TOKEN_SERVICE_URL")
    if not (trades_token or "fabric_token_service_url" in config):
        fill(config, credential_type=_type(config))


def _type(config: dict[str, Any]) -> str | None:
    """The type of the credential that `config` holds."""
    if (named := config.get("credential_type", "auto")) != "auto":
        return str(named)
    for key, name in _TYPES.items():
        if is_true(config.get(key)) if key == "use_azure_cli" else config.get(key):
            return name
    if "client_id" not in config:
        return None
    if variable("AZURE_FEDERATED_TOKEN_FILE"):
        return "workload_identity"
    has_secret = variable("AZURE_CLIENT_SECRET", "AZURE_STORAGE_CLIENT_SECRET")
    return "client_secret" if has_secret else "managed_identity"


def _host(url: str) -> str:
    return urlsplit(url).netloc.replace("localhost", "127.0.0.1")


def _connection(text: str) -> dict[str, str]:
    pairs = (part.partition("=") for part in text.split(";"))
    parts = {name.strip().lower(): value.strip() for name, _, value in pairs}
    if "blobendpoint" not in parts and {"accountname", "endpointsuffix"} <= parts.keys():
        host = f"{parts['accountname']}.blob.{parts['endpointsuffix']}"
        parts["blobendpoint"] = f"{parts.get('defaultendpointsprotocol', 'https')}://{host}"
    if found := re.match(r"https?://(\w+)\.blob\.", parts.get("blobendpoint", "")):
        parts.setdefault("accountname", found[1])  # the portal's strings with a SAS have none
    return {ours: parts[name] for name, ours in _CONNECTION_STRING.items() if name in parts}
