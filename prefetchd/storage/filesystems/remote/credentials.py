"""Each store's credentials and endpoint: from options, then variables, then its usual files."""

import configparser
import contextlib
import datetime
import errno
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from . import lazy_imports
from .settings import is_true

CLASS_NAMES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore"}

_PREFIXES = {"s3": "aws_", "gs": "google_", "az": "azure_"}
# Other libraries' names for the same things.
_ALIASES = {
    "s3": {
        "key": "access_key_id",
        "secret": "secret_access_key",
        "token": "session_token",
        "region_name": "region",
    },
    "gs": {"base_url": "endpoint"},
    "az": {"access_key": "account_key", "sas_token": "sas_key", "bearer_token": "token"},
}
_SHARED_ALIASES = {"anon": "skip_signature", "endpoint_url": "endpoint"}
_HANDLED_HERE = {"s3": ("profile",), "gs": ("endpoint",), "az": ("connection_string",)}

_AZURE_CREDENTIALS = ("account_key", "sas_key", "token", "client_id", "use_azure_cli")
_AZURE_CREDENTIAL_VARIABLE = re.compile(r"AZURE_.*(KEY|TOKEN|CLIENT_ID|CREDENTIAL_TYPE|EMULATOR)")
_CONNECTION_STRING = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_key",
    "blobendpoint": "endpoint",
    "usedevelopmentstorage": "use_emulator",
}
# botocore renews a credential at least 10 minutes before it expires, and obstore asks again
# 5 minutes before the time that it was told.
_TRUSTED_FOR = datetime.timedelta(minutes=6)


class Access(NamedTuple):
    config: dict[str, Any]
    provider: Callable[[], Any] | None = None
    ca_bundle: str | None = None


def options_for(scheme: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that this store takes, by its names for them. One that no store takes is an error."""
    taken = {}
    for key, value in options.items():
        if name := _name_in(scheme, key):
            taken[name] = value
        elif not any(_name_in(other, key) for other in CLASS_NAMES):
            raise ValueError(f"{key!r} is not a storage option; docs/remote.md lists them")
    return taken


def access_to(scheme: str, options: Mapping[str, Any], shown: str) -> Access:
    config = dict(options)
    provider = config.pop("credential_provider", None)
    if scheme == "s3":
        access = _amazon(config, provider, shown)
    else:
        (_google if scheme == "gs" else _azure)(config)
        access = Access(config, provider)
    for key in config.keys() & {"endpoint", "base_url"}:
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", str(config[key]), re.ASCII):
            raise ValueError(f"the endpoint of {shown} must be a plain http:// or https:// URL")
    return access


def _name_in(scheme: str, key: str) -> str | None:
    if scheme not in CLASS_NAMES:
        return None
    name = key.removeprefix(_PREFIXES[scheme])
    name = name.removeprefix("storage_") if scheme == "az" else name
    name = (_SHARED_ALIASES | _ALIASES[scheme]).get(name, name)
    if name in (*_HANDLED_HERE[scheme], "credential_provider"):
        return name
    obstore = lazy_imports.obstore()
    for spelling in (name, key):
        try:  # the keys are checked before the options, which cannot be a number
            getattr(obstore.store, CLASS_NAMES[scheme])(config={spelling: ""}, client_options=0)
        except obstore.exceptions.UnknownConfigurationKeyError:
            continue
        except TypeError:
            return spelling
    return None


def _variable(*names: str) -> str | None:
    return next((value for name in names if (value := os.environ.get(name, "").strip())), None)


def _fill(config: dict[str, Any], **defaults: Any) -> None:
    config.update({key: value for key, value in defaults.items() if value and key not in config})


def _amazon(config: dict[str, Any], provider: Any, shown: str) -> Access:
    """obstore reads none of the AWS files, so botocore does: profiles, SSO, roles and the rest."""
    errors = lazy_imports.required("botocore.exceptions")
    session = lazy_imports.required("botocore.session").Session(profile=config.pop("profile", None))
    keys = [config.pop(key, None) for key in ("access_key_id", "secret_access_key")]
    token = config.pop("session_token", None)
    if any(keys) != all(keys):
        raise ValueError("the storage options access_key_id and secret_access_key go together")
    try:
        profile = session.get_scoped_config()
        services = session.full_config.get("services", {}).get(profile.get("services"), {})
    except errors.BotoCoreError as error:
        profile, problem = None, str(error)  # its context quotes the file, so it is not kept
    if profile is None:
        raise ValueError(problem)
    _fill(
        config,
        endpoint=config.pop("aws_endpoint_url_s3", config.pop("endpoint_url_s3", None))
        or _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        or services.get("s3", {}).get("endpoint_url")
        or profile.get("endpoint_url"),
        region=_variable("AWS_REGION", "AWS_DEFAULT_REGION") or profile.get("region"),
        skip_signature=_variable("AWS_SKIP_SIGNATURE"),
    )
    # obstore would prefer this variable to an `endpoint` that it is given.
    _fill(config, aws_endpoint_url_s3=config.get("endpoint"))
    if provider is None and not is_true(config.get("skip_signature")):
        if all(keys):
            session.set_credentials(*keys, token)
        provider = _amazon_provider(session, shown)
    return Access(config, provider, _variable("AWS_CA_BUNDLE") or profile.get("ca_bundle"))


def _amazon_provider(session: Any, shown: str) -> Callable[[], dict[str, Any]]:
    def provide() -> dict[str, Any]:
        frozen = session.get_credentials().get_frozen_credentials()
        return {
            "access_key_id": frozen.access_key.strip(),
            "secret_access_key": frozen.secret_key.strip(),
            "token": frozen.token,
            "expires_at": datetime.datetime.now(datetime.UTC) + _TRUSTED_FOR,
        }

    reason = "No AWS credentials were found (anon=True reads public data)"
    errors = lazy_imports.required("botocore.exceptions")
    try:
        if session.get_credentials() is not None:
            provide()
            return provide
    except (errors.BotoCoreError, errors.ClientError) as error:
        reason = f"No AWS credentials: {error}"
    raise PermissionError(errno.EACCES, reason, shown)


def _google(config: dict[str, Any]) -> None:
    """obstore finds the application default credentials, unless gcloud's folder was moved."""
    _fill(config, base_url=config.pop("endpoint", None) or _variable("GOOGLE_BASE_URL"))
    if "base_url" not in config and (emulator := _variable("STORAGE_EMULATOR_HOST")):
        address = emulator if "://" in emulator else f"http://{emulator}"
        _fill(config, base_url=address, skip_signature=True)
    if "base_url" in config:
        config["base_url"] = str(config["base_url"]).rstrip("/")
    if (folder := _variable("CLOUDSDK_CONFIG")) and not _variable("GOOGLE_APPLICATION_CREDENTIALS"):
        path = os.path.join(folder, "application_default_credentials.json")
        _fill(config, application_credentials=os.path.isfile(path) and path)


def _azure(config: dict[str, Any]) -> None:
    """Adds what the Azure CLI reads and obstore does not."""
    folder = _variable("AZURE_CONFIG_DIR") or os.path.expanduser("~/.azure")
    saved = configparser.ConfigParser(interpolation=None)
    with contextlib.suppress(configparser.Error, UnicodeError):
        saved.read(os.path.join(folder, "config"), "utf-8-sig")

    def has_credential() -> bool:
        return any(key in config for key in (*_AZURE_CREDENTIALS, "skip_signature"))

    def add(find: Callable[[str], str | None]) -> None:
        if not has_credential():
            _fill(config, **_connection(find("connection_string") or ""))
        if not has_credential():
            _fill(config, account_key=find("key"), sas_key=find("sas_token"))
        _fill(config, account_name=find("account") or _variable("AZURE_STORAGE_ACCOUNT_NAME"))

    _fill(config, **_connection(config.pop("connection_string", "")))
    _fill(config, endpoint=_variable("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"))
    add(lambda name: _variable(f"AZURE_STORAGE_{name.upper()}"))
    in_variables = any(_AZURE_CREDENTIAL_VARIABLE.fullmatch(name) for name in os.environ)
    add(lambda name: saved.get("storage", name, fallback=None) if name == "account" else None)
    if not in_variables:
        add(lambda name: saved.get("storage", name, fallback=None))
        if not has_credential() and os.path.isfile(os.path.join(folder, "azureProfile.json")):
            config["use_azure_cli"] = True


def _connection(text: str) -> dict[str, str]:
    pairs = (part.partition("=") for part in text.split(";"))
    parts = {name.strip().lower(): value.strip() for name, _, value in pairs}
    if "blobendpoint" not in parts and {"accountname", "endpointsuffix"} <= parts.keys():
        host = f"{parts['accountname']}.blob.{parts['endpointsuffix']}"
        parts["blobendpoint"] = f"{parts.get('defaultendpointsprotocol', 'https')}://{host}"
    return {ours: parts[name] for name, ours in _CONNECTION_STRING.items() if name in parts}
