"""Which store a path belongs to."""

import os
import re

from .base import StorageOptions, Store
from .local import LOCAL

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_SCHEMES = ("s3", "gs", "az", "http", "https")


def locate(path: PathLike, storage_options: StorageOptions = None) -> tuple[Store, str]:
    """The store, and the path as it takes it."""
    text = os.fsdecode(path).removeprefix("file://")
    if not _URL.match(text):
        return LOCAL, os.path.expanduser(text)
    if (scheme := text.partition("://")[0]).lower() not in _SCHEMES:
        known = ", ".join(f"{name}://" for name in _SCHEMES)
        raise ValueError(f"{scheme}:// is not a kind of URL that prefetchd reads: {known}")
    from .remote.registry import locate_url

    return locate_url(text.strip(), storage_options)
