"""Google Cloud Storage's credentials and endpoint. google-auth does what obstore cannot."""

import functools
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from ....errors import printable
from . import lazy_imports
from .access import (
    BucketAccess,
    ListingRoute,
    Provider,
    checked_endpoint,
    fill,
    variable,
    warn_unused,
)
from .renewal import Renewal, trusted_until
from .settings import Settings, is_true
from .token_session import new_session

# Each option, and the variables that stand for it, in the order in which obstore prefers them.
_VARIABLES = {
    "bearer_token": ("GOOGLE_BEARER_TOKEN",),
    "service_account_key": ("GOOGLE_SERVICE_ACCOUNT_KEY",),
    "service_account": ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "SERVICE_ACCOUNT"),
    "application_credentials": ("GOOGLE_APPLICATION_CREDENTIALS",),
}
_ACCOUNT_KEYS = ("service_account_key", "service_account")
_METHODS_OF_GCSFS = ("anon", "google_default", "cloud", "cache", "browser")
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class _Login(NamedTuple):
    """A key of `_VARIABLES` and its value, or else `cloud` or `object`."""

    key: str
    value: Any = None


def is_raw_token(token: object) -> bool:
    """Whether gcsfs's `token` is an access token, and none of the other things that it can be."""
    return isinstance(token, str) and not (
        token in _METHODS_OF_GCSFS
        or token.startswith(("{", "/", "~", "."))
        or token.endswith(".json")
        or os.path.exists(token)
    )


def access(
    config: dict[str, Any], provider: Provider | None, root: str, settings: Settings
) -> BucketAccess:
    fill(config, base_url=config.pop("endpoint", None) or variable("GOOGLE_BASE_URL"))
    if "base_url" not in config and (emulator := variable("STORAGE_EMULATOR_HOST")):
        fill(config, base_url=emulator if "://" in emulator else f"http://{emulator}")
        fill(config, skip_signature=True)
    login = _given_login(config, provider)
    if "base_url" in config:
        config["base_url"] = checked_endpoint(config["base_url"], root)
    config.setdefault("skip_signature", is_true(variable("GOOGLE_SKIP_SIGNATURE")) and not login)
    # An account's file can name an emulator.
    account = _first(config, *_ACCOUNT_KEYS) or _first(_from_variables(), *_ACCOUNT_KEYS)
    described = _description(account) if account else {}
    base_url = config.get("base_url") or described.get("gcs_base_url")
    login = login or _first(_from_variables(), *_VARIABLES) or _default_login()
    if is_true(config["skip_signature"]) or (login == account and described.get("disable_oauth")):
        # Without a token, obstore would read the default credentials, and refuse most types.
        config.update(skip_signature=True, bearer_token="unused")
        provider = tokens = None
    elif provider or login.key == "bearer_token":
        tokens = provider or (lambda: {"token": login.value})
        fill(config, bearer_token=not provider and login.value)
    elif _obstore_can_use(login):
        fill(config, **{login.key: login.value})
        tokens = _on_demand(login, root, settings)
    else:
        provider = tokens = _provider(login, root, settings)
        config = {key: value for key, value in config.items() if key not in _VARIABLES}
        fill(config, base_url=base_url)

    def sign(url: str, headers: Mapping[str, str]) -> dict[str, str]:
        return {**headers, **({"Authorization": f"Bearer {tokens()['token']}"} if tokens else {})}

    bucket_url = f"{base_url or 'https://storage.googleapis.com'}/{root.partition('://')[2]}"
    return BucketAccess(config, provider, listing=ListingRoute(bucket_url, sign))


def _given_login(config: dict[str, Any], provider: Provider | None) -> _Login | None:
    login = _Login("object", provider) if provider else _first(config, *_VARIABLES)
    if (token := config.pop("token", None)) is None or is_true(config.get("skip_signature")):
        return login
    if login:
        warn_unused("token", "another Google credential is among the options")
        return login
    if isinstance(token, Mapping):
        return _Login("object", token)
    if is_raw_token(token):
        return _Login("bearer_token", token)
    if token in ("cache", "browser"):
        way = "run `gcloud auth application-default login`, and leave token out"
        warn_unused("token", f"{token!r} is a login of gcsfs's own; {way}")
        return None
    if token == "anon":
        config["skip_signature"] = True
        return None
    if token in ("google_default", "cloud"):
        return _Login("cloud") if token == "cloud" else _default_login()
    if isinstance(token, str) and token.startswith("{"):
        return _Login("object", _description(_Login("service_account_key", token)))
    if isinstance(token, str | os.PathLike):
        return _Login("object", _description(_Login("service_account", os.path.expanduser(token))))
    if not hasattr(token, "refresh"):
        warn_unused("token", "it must be text, a path, a dict or google-auth's Credentials")
        return None
    return _Login("object", token)


def _first(values: Mapping[str, Any], *keys: str) -> _Login | None:
    return next((_Login(key, values[key]) for key in keys if values.get(key)), None)


def _from_variables() -> dict[str, str]:
    return {key: value for key, names in _VARIABLES.items() if (value := variable(*names))}


def _default_file() -> str | None:
    folders = filter(None, (variable("CLOUDSDK_CONFIG"), os.path.expanduser("~/.config/gcloud")))
    saved = (os.path.join(folder, "application_default_credentials.json") for folder in folders)
    return variable("GOOGLE_APPLICATION_CREDENTIALS") or next(filter(os.path.isfile, saved), None)


def _default_login() -> _Login:
    path = _default_file()
    return _Login("application_credentials", path) if path else _Login("cloud")


def _description(login: _Login) -> dict[str, Any]:
    """The JSON of a login. The errors quote none of it."""
    is_text = login.key == "service_account_key"
    where = "the Google credentials that were given as text"
    try:
        if is_text:
            described = json.loads(login.value)
        else:
            path = os.fspath(login.value)
            where = where if "{" in path else f"the Google credentials in {printable(path)}"
            with open(path, "rb") as file:
                described = json.load(file)
        problem = None if isinstance(described, dict) else "they are not a JSON object"
    except OSError as error:
        problem = error.strerror
    except (ValueError, TypeError):
        problem = "they are not JSON"
    if problem:
        raise ValueError(f"cannot use {where}: {problem}")
    return dict(described)


def _obstore_can_use(login: _Login) -> bool:
    """It knows two types of file, and lets some variables win over what it is given."""
    rivals = _from_variables().keys() - {login.key, "application_credentials"}
    if rivals or login.key == "object":
        return False
    if login.key == "cloud":
        return not _default_file()
    kind = _description(login).get("type")
    if login.key in _ACCOUNT_KEYS:
        return kind in (None, "service_account")
    return kind in ("service_account", "authorized_user")


def _on_demand(login: _Login, root: str, settings: Settings) -> Provider:
    """obstore keeps its tokens to itself, so a listing without it has to log in again."""
    made = functools.cache(lambda: _provider(login, root, settings))
    return lambda: made()()


def _provider(login: _Login, root: str, settings: Settings) -> Provider:
    transport = lazy_imports.required("google.auth.transport.requests")
    if login.key == "cloud":  # no proxy can reach the machine's own service
        credentials = lazy_imports.required("google.auth.compute_engine").Credentials()
        request = transport.Request()
    else:
        given = login.value if login.key == "object" else _description(login)
        credentials = _credentials(given) if isinstance(given, Mapping) else given
        request = functools.partial(
            transport.Request(new_session(settings)), timeout=settings.timeout
        )
    if getattr(credentials, "requires_scopes", False):
        credentials = credentials.with_scopes(_SCOPES)

    def provide() -> dict[str, Any]:
        if not credentials.valid:
            credentials.refresh(request)
        return {"token": credentials.token, "expires_at": trusted_until()}

    outage = lazy_imports.required("google.auth.exceptions").TransportError
    return Renewal(provide, root, settings, outage)


def _credentials(described: Mapping[str, Any]) -> Any:
    """google-auth has deprecated its loader of any type, which also asks for the project."""

    def of(module: str) -> Any:
        return lazy_imports.required(f"google.{module}").Credentials

    info = dict(described)
    kind = info.get("type", "service_account" if "private_key" in info else "authorized_user")
    try:
        if kind == "service_account":
            info.setdefault("token_uri", "https://oauth2.googleapis.com/token")
            return of("oauth2.service_account").from_service_account_info(info)
        if kind == "authorized_user":
            return of("oauth2.credentials").from_authorized_user_info(info)
        if kind == "impersonated_service_account":
            impersonated = of("auth.impersonated_credentials")
            return impersonated.from_impersonated_service_account_info(info, scopes=_SCOPES)
        if kind == "external_account_authorized_user":
            return of("auth.external_account_authorized_user").from_info(info)
        if kind == "external_account":
            source = info.get("credential_source") or {}
            is_amazon = str(source.get("environment_id")).startswith("aws")
            module = "pluggable" if "executable" in source else "identity_pool"
            return of(f"auth.{'aws' if is_amazon else module}").from_info(info, scopes=_SCOPES)
        problem = "pass google-auth's Credentials for it as the storage option token"
    except ImportError:
        raise
    except Exception as error:
        problem = str(error)[:200]
    raise ValueError(printable(f"cannot use Google credentials of the type {kind}: {problem}"))
