"""How to reach one bucket, and the helpers with which each store's file works that out."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Provider = Callable[[], dict[str, Any]]

logger = logging.getLogger("prefetchd")


class ListingRoute(NamedTuple):
    """For listing a bucket without obstore."""

    bucket_url: str
    # The headers for a GET, from its URL and the user's headers.
    sign: Callable[[str, Mapping[str, str]], dict[str, str]]


class BucketAccess(NamedTuple):
    config: dict[str, Any]  # obstore's
    provider: Provider | None = None
    ca_bundle: str | None = None
    listing: ListingRoute | None = None


def variable(*names: str) -> str | None:
    return next((value for name in names if (value := os.environ.get(name, "").strip())), None)


def fill(config: dict[str, Any], **defaults: Any) -> None:
    config.update({key: value for key, value in defaults.items() if value and key not in config})


def warn_unused(option: str, reason: str) -> None:
    """It is no error, since the data may well open without the option."""
    logger.warning("the storage option %s is not used: %s", option, reason)


def checked_endpoint(endpoint: object, root: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", str(endpoint), re.ASCII):
        raise ValueError(f"the endpoint of {root} must be a plain http:// or https:// URL")
    return str(endpoint).rstrip("/")
