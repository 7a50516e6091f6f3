"""`storage_options`, checked: prefetchd's own keys, and the rest, which go to a store."""

import base64
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote_to_bytes

from ....codec.sizes import parse_bytes
from ....machine import cache_folder
from ..base import StorageOptions

_LEAST_PART_BYTES = 5 << 20
_MOST_PART_BYTES = 4000 << 20

_VARIABLES = {
    "timeout": "PREFETCHD_REMOTE_TIMEOUT",
    "retries": "PREFETCHD_REMOTE_RETRIES",
    "quota_wait": "PREFETCHD_REMOTE_QUOTA_WAIT",
    "cache_bytes": "PREFETCHD_CACHE_BYTES",
}
# obstore and fsspec keep some options in tables of their own.
_GROUPS = ("config", "client_options", "client_kwargs")


@dataclass(frozen=True, repr=False)
class Settings:
    timeout: float = 20.0  # seconds of silence
    retries: int = 10
    quota_wait: float = 1800.0  # seconds in a row
    cache_bytes: int = 0
    cache_dir: str = ""
    part_bytes: int = 16 << 20
    ca_bundle: str | None = None
    proxy_url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    for_store: dict[str, Any] = field(default_factory=dict)

    @property
    def connect_timeout(self) -> float:
        return min(self.timeout, 10)


def checked_settings(options: StorageOptions) -> Settings:
    given = _flattened(options)
    own: dict[str, Any] = {}
    for key, variable in _VARIABLES.items():
        if key in given:
            own[key] = _checked_number(key, given.pop(key), f"the storage option {key}")
        elif os.environ.get(variable):
            own[key] = _checked_number(key, os.environ[variable], variable)
    if "part_bytes" in given:
        own["part_bytes"] = parse_bytes(given.pop("part_bytes"), "the storage option part_bytes")
        if not _LEAST_PART_BYTES <= own["part_bytes"] <= _MOST_PART_BYTES:
            raise ValueError("the storage option part_bytes must be from 5MiB to 4000MiB")
    if "cache_dir" in given and "cache_bytes" not in own:
        raise ValueError('cache_dir needs a limit too, such as cache_bytes="100GB"')
    own["cache_dir"] = _absolute(given.pop("cache_dir", None) or cache_folder())
    if "ca_bundle" in given:
        own["ca_bundle"] = _absolute(given.pop("ca_bundle"))
    headers = given.pop("headers", {})
    if not isinstance(headers, Mapping) or not all(isinstance(v, str) for v in headers.values()):
        raise TypeError("the storage option headers must map names to text")
    given.pop("allow_http", None)  # naming an http:// endpoint is consent enough
    proxy_url = given.pop("proxy_url", None)
    return Settings(**own, headers=dict(headers), proxy_url=proxy_url, for_store=given)


def is_true(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")


def basic_login(login: str) -> str:
    """The header's value for the `user:password` of a URL."""
    secret = base64.b64encode(unquote_to_bytes(login if ":" in login else f"{login}:"))
    return f"Basic {secret.decode()}"


def _flattened(options: StorageOptions) -> dict[str, Any]:
    flat = {}
    for key, value in (options or {}).items():
        if key in _GROUPS and isinstance(value, Mapping):
            flat.update(_flattened(value))
        elif value is not None:
            flat[str(key).lower()] = value.strip() if isinstance(value, str) else value
    return flat


def _checked_number(key: str, value: Any, what: str) -> float:
    if key == "cache_bytes":
        return 0 if value in (0, "0") else parse_bytes(value, what)
    try:
        number = float(str(value).removesuffix("s"))
    except ValueError:
        number = math.nan
    if key == "timeout" and 0 < number <= 86400:
        return number
    if key == "quota_wait" and 0 <= number <= 1e9:
        return number
    if key == "retries" and 0 <= number <= 1e6 and number.is_integer():
        return int(number)
    wanted = "seconds, above 0 and at most a day" if key == "timeout" else "a count, 0 or more"
    wanted = "seconds, 0 or more" if key == "quota_wait" else wanted
    raise ValueError(f"{what} must be {wanted}, not {value!r}")


def _absolute(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(os.fsdecode(path)))
