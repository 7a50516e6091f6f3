"""Finds what is already known about a file's records, and decides whether to trust it."""

import logging
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ...codec.arrays import Array
from ...codec.framing import FRAME_BYTES
from ...errors import DataError, printable
from ..filesystems.base import File
from ..tfrecord.compression import Compression
from ..tfrecord.metadata_names import metadata_names
from ..tfrecord.names import parse_shard, split_extension
from . import index_file as index
from . import other_tools
from .cache import IndexCache
from .index_file import BadIndex, Entry, ShardFacts, StoredOffsets

T = TypeVar("T")

logger = logging.getLogger("prefetchd")

# The last two: it was replaced or removed just now.
_UNREADABLE = (BadIndex, PermissionError, DataError, FileNotFoundError)


class Known(NamedTuple):
    """A file's record count, who says so, and the offsets if they say that too."""

    records: int
    authority: str
    offsets: StoredOffsets | Array | None = None
    compression: Compression = None  # known only along with the offsets
    header: dict[str, Any] | None = None  # of a Writer's metadata


class Catalog:
    def __init__(self) -> None:
        self.cache = IndexCache()
        self._shared: dict[tuple[str, str], Any] = {}
        self._locks: dict[tuple[str, str], threading.Lock] = {}
        self._doubted: set[str] = set()

    def look_up(self, file: File, probe: bool) -> Known | None:
        """Without `probe`, an entry is matched by size and version, with no read of the file."""
        if file.is_pipe:
            return None
        if written := self.written(file, probe):
            return written
        cached, counted = self.cached(file, probe), self.from_tfds(file)
        # A scan cannot see records that are gone, so it must not overrule a stored count.
        if cached and (not counted or counted.records == cached.records):
            return cached
        return self._from_idx(file) or counted

    def written(self, file: File, probe: bool) -> Known | None:
        for name in metadata_names(file.basename):
            metadata = self._beside(file, name, index.read_index)
            if not metadata or not (entry := metadata.entries.get(file.basename)):
                continue
            # It has no version to go by, so a local file is always probed.
            if _matches(entry, file, probe or not file.is_remote):
                return Known(entry.records, name, entry.offsets, entry.compression, metadata.header)
            self.doubt(name, f"{printable(file.name)} has changed since")
        return None

    def cached(self, file: File, probe: bool) -> Known | None:
        entry = self.cache.load(file)
        return self._of_cache(entry) if entry and _matches(entry, file, probe) else None

    def remember(self, file: File, compression: Compression, offsets: Array) -> Known:
        facts = ShardFacts(file.basename, file.size, file.fingerprint(), compression, offsets)
        if entry := self.cache.save(file, facts):
            return self._of_cache(entry)
        return Known(len(offsets) - 1, "an earlier scan", offsets, compression)

    def doubt(self, name: str, reason: object) -> None:
        if name not in self._doubted:
            self._doubted.add(name)
            logger.warning("not using %s: %s", printable(name), reason)

    def _of_cache(self, entry: Entry) -> Known:
        authority = f"the index cached in {self.cache.folder}"
        return Known(entry.records, authority, entry.offsets, entry.compression)

    def _from_idx(self, file: File) -> Known | None:
        folder = file.store.split(file.path)[0]
        for name in other_tools.idx_names(file.basename):
            if idx := file.store.find(file.store.join(folder, name)):
                try:
                    offsets = other_tools.read_idx(idx, file)
                except _UNREADABLE as reason:
                    self.doubt(idx.name, reason)
                    continue
                if len(offsets) < 1 << 16 and not file.is_remote:
                    return Known(len(offsets) - 1, idx.name, offsets)
                # Text is slow to fetch and parse, and a large table should be mapped.
                return self.remember(file, None, offsets)
        return None

    def from_tfds(self, file: File) -> Known | None:
        if file.is_pipe or not (shard := parse_shard(file.basename)):
            return None
        shards, number = shard
        splits = self._beside(file, other_tools.TFDS_INFO, other_tools.read_tfds) or {}
        split = splits.get(split_extension(shards.prefix)[0])
        if not split or len(split.counts) != shards.total or number >= shards.total:
            return None
        folder = file.store.split(file.path)[0]

        def fits() -> bool:
            try:
                beside = file.store.files_starting(folder, shards.prefix)
            except PermissionError:
                beside = []
            parsed = ((parse_shard(f.basename), f) for f in beside)
            files = [f for found, f in parsed if found and found[0] == shards]
            return len(files) < shards.total or split.fits(files)

        # A file counted as empty would never be opened, and so never checked.
        is_possible = min(1, file.size) <= FRAME_BYTES * split.counts[number] <= file.size
        if not is_possible or not self._once((folder, str(shards)), fits):
            self.doubt(
                other_tools.TFDS_INFO, f"it does not match the size of {printable(str(shards))}"
            )
            return None
        return Known(split.counts[number], other_tools.TFDS_INFO)

    def _beside(self, file: File, name: str, read: Callable[[File], T]) -> T | None:
        folder = file.store.split(file.path)[0]

        def load() -> T | None:
            if not (found := file.store.find(file.store.join(folder, name))):
                return None
            try:
                return read(found)
            except _UNREADABLE as reason:
                self.doubt(found.name, reason)
                return None

        return self._once((folder, name), load)

    def _once(self, key: tuple[str, str], load: Callable[[], T]) -> T:
        # A lock for each key, so that slow requests for different files overlap.
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._shared:
                self._shared[key] = load()
            result: T = self._shared[key]
            return result


def _matches(entry: Entry, file: File, probe: bool) -> bool:
    if entry.size != file.size:
        return False
    return not probe or file.has_far_tail or entry.fingerprint == file.fingerprint()
