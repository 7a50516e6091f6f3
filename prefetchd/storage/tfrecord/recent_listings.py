"""Which names had shards when a large folder was last listed.

Shards with no metadata show only in a listing. With a file for each sample, a listing for each
Writer would take quadratic time, so one serves the Writers of single files that follow it closely.
They can therefore miss such shards if another process has only just added them.
"""

import time
from collections.abc import Iterable
from typing import NamedTuple

from ..filesystems.base import Store
from .names import unnumbered

LARGE_FOLDER_NAMES = 256
# A listing serves for this many times as long as it took, which bounds its share of the time.
LIFE_FACTOR = 20.0


class _ShardedNames(NamedTuple):
    expiry: float
    sharded: set[str]


_listings: dict[str, _ShardedNames] = {}


def list_folder(store: Store, folder: str) -> list[str]:
    started = time.monotonic()
    names = store.names_in(folder)
    now = time.monotonic()
    for old, listing in _listings.copy().items():
        if listing.expiry < now or old == folder:
            _listings.pop(old, None)
    if len(names) >= LARGE_FOLDER_NAMES and not store.is_remote:
        _listings[folder] = _ShardedNames(now + (now - started) * LIFE_FACTOR, _sharded(names))
    return names


def note_files(folder: str, names: Iterable[str]) -> None:
    if listing := _listings.get(folder):
        listing.sharded.update(_sharded(names))


def rules_out_shards(folder: str, name: str) -> bool:
    listing = _listings.get(folder)
    return listing is not None and time.monotonic() < listing.expiry and name not in listing.sharded


def _sharded(names: Iterable[str]) -> set[str]:
    return {whole for name in names if "-of-" in name and (whole := unnumbered(name))}
