"""One store for each bucket or server in use, so that its files share connections."""

import copyreg
import os
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from ..base import StorageOptions
from . import bucket, web
from .store import RemoteStore

_VARIABLES = (
    *("AWS_", "AZURE_", "AZURITE_", "GOOGLE_", "CLOUDSDK_", "STORAGE_EMULATOR_", "SERVICE_ACCOUNT"),
    *("PREFETCHD_", "HOME"),
)

_lock = threading.Lock()
# Weak, so that the connections close with the last file.
_stores: weakref.WeakValueDictionary[str, RemoteStore] = weakref.WeakValueDictionary()


def locate_url(url: str, options: StorageOptions) -> tuple[RemoteStore, str]:
    if not isinstance(options, Mapping | None):
        raise TypeError(f"storage_options must be a dict, not {type(options).__name__}")
    is_web = url.lower().startswith("http")
    root, path = (web.parse if is_web else bucket.parse)(url)
    variables = [(name, os.environ[name]) for name in os.environ if name.startswith(_VARIABLES)]
    key = repr((root, dict(options or {}), variables))
    with _lock:
        if (store := _stores.get(key)) is None:
            store = _stores[key] = (web.WebStore if is_web else bucket.BucketStore)(root, options)
    return store, path


def _store_at(root: str, options: StorageOptions) -> RemoteStore:
    return locate_url(root, options)[0]


def _pickled(store: RemoteStore) -> tuple[Any, ...]:
    """Connections do not travel, so the other process finds a store of its own."""
    return _store_at, (store.root, store.options)


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


copyreg.pickle(bucket.BucketStore, _pickled)
copyreg.pickle(web.WebStore, _pickled)
os.register_at_fork(after_in_child=_after_fork)
