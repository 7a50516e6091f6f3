"""Gives each store its options, by its own names for them."""

from collections.abc import Mapping
from typing import Any

from . import amazon, azure, google, lazy_imports
from .access import BucketAccess
from .renewal import Renewal
from .settings import Settings

CLASS_NAMES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore"}

_ACCESS = {"s3": amazon.access, "gs": google.access, "az": azure.access}
_PREFIXES = {"s3": "aws_", "gs": "google_", "az": "azure_"}
# Other libraries' names for the same things.
_ALIASES = {
    "s3": {
        "key": "access_key_id",
        "secret": "secret_access_key",
        "token": "session_token",
        "region_name": "region",
    },
    "gs": {"base_url": "endpoint", "service_account_path": "service_account"},
    "az": {
        "access_key": "account_key",
        "master_key": "account_key",
        "sas_token": "sas_key",
        "bearer_token": "token",
    },
}
_SHARED_ALIASES = {"anon": "skip_signature", "endpoint_url": "endpoint"}
_HANDLED_HERE = {"s3": ("profile",), "gs": ("endpoint", "token"), "az": ("connection_string",)}


def options_for(scheme: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that this store takes, by its names for them. One that no store takes is an error."""
    taken = {}
    for key, value in options.items():
        if key == "token" and scheme not in _takers_of_token(options):
            continue
        if name := _name_in(scheme, key):
            taken[name] = value
        elif not any(_name_in(other, key) for other in CLASS_NAMES):
            raise ValueError(
                f"{key!r} is not a storage option; docs/reference/stores.md lists them"
            )
    return taken


def access_to(
    scheme: str, options: Mapping[str, Any], root: str, settings: Settings
) -> BucketAccess:
    """From the options, then the variables, then the store's usual files."""
    config = dict(options)
    provider = config.pop("credential_provider", None)
    if provider is not None and not callable(provider):
        raise TypeError("the storage option credential_provider must be callable")
    return _ACCESS[scheme](config, provider and Renewal(provider, root, settings), root, settings)


def _takers_of_token(options: Mapping[str, Any]) -> set[str]:
    """All three have a `token`, and Google must not be sent another's."""
    if not google.is_raw_token(options["token"]):
        return {"gs"}
    if any(_name_in("s3", key) == "secret_access_key" for key in options):
        return {"s3", "az"}
    if any(_name_in("az", key) in ("account_name", "connection_string") for key in options):
        return {"az"}
    return {"gs", "az"}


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
