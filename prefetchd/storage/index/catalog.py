"""Finds what is already known about a file's records, and decides whether to trust it."""

import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from ...codec.arrays import Array
from ...codec.framing import FRAME_BYTES, HEADER_BYTES
from ...errors import DataError, printable
from ..filesystems.base import File
from ..tfds.info import INFO_NAME, read_info
from ..tfrecord.compression import Compression
from ..tfrecord.metadata_names import metadata_name, metadata_names
from ..tfrecord.names import parse_shard
from . import dali_idx
from . import index_file as index
from .cache import IndexCache
from .index_file import BadIndex, IndexEntry, ShardFacts, StoredOffsets

T = TypeVar("T")

logger = logging.getLogger("prefetchd")

# The last two: it was replaced or removed just now.
_UNREADABLE = (BadIndex, PermissionError, DataError, FileNotFoundError)
_MOST_CHANGES_LOGGED = 100
# Of a count that only TFDS vouches for. Each missing record takes a place.
MOST_CUT_RECORDS = 1 << 24
ADVICE_ON_TFDS_COUNT = "restore the file, or correct its count in shardLengths"


class KnownCount(NamedTuple):
    """A file's record count, who says so, and the offsets if they say that too."""

    records: int
    authority: str
    offsets: StoredOffsets | Array | None = None
    compression: Compression = None  # known only along with the offsets
    header: dict[str, Any] | None = None  # of a Writer's metadata
    is_cut: bool = False  # the file ends before some of the records
    is_presumed: bool = False  # see `IndexEntry`


class FileChange(NamedTuple):
    """A file is not what a Writer's metadata describes."""

    metadata: str
    records: int  # that were written
    is_cut: bool  # it is shorter, and what is left is where it was

    @property
    def advice(self) -> str:
        return advice_on_change(self.metadata)


def advice_on_change(metadata: str) -> str:
    return f"if the change was meant, remove {printable(metadata)}; if not, restore the file"


class MetadataEntry(NamedTuple):
    """What a Writer's metadata says of a file, which may have changed since."""

    metadata: str
    entry: IndexEntry
    header: dict[str, Any]

    def as_known(self, is_cut: bool = False) -> KnownCount:
        entry = self.entry
        return KnownCount(
            entry.records, self.metadata, entry.offsets, entry.compression, self.header, is_cut
        )


class Catalog:
    # For a file that belies its count, where removing the metadata is no way out.
    advice_on_count: str | None = None

    def __init__(self) -> None:
        self.cache = IndexCache()
        self.changes: dict[str, FileChange] = {}  # those noticed so far, by path
        self.lengths: dict[tuple[object, str], Any] = {}  # see `ShardLengths.of`
        self._shared: dict[tuple[str, str], Any] = {}
        self._locks: dict[tuple[str, str], threading.Lock] = {}
        self._doubted: set[str] = set()
        self._first_descriptions: dict[str, MetadataEntry | None] = {}

    def __reduce__(self) -> tuple[type["Catalog"], tuple[()]]:
        return Catalog, ()  # another machine has a cache of its own

    def look_up(self, file: File, probe: bool) -> KnownCount | None:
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

    def written(self, file: File, probe: bool) -> KnownCount | None:
        """What its Writer knew, unless the file has changed in another way than by a cut."""
        stale = None
        for description in self.descriptions(file):
            if _matches(description.entry, file, probe):
                return description.as_known()
            stale = stale or description
        if stale is None:
            return None
        change = self._once((file.path, "change"), lambda: self._judge_change(file, stale))
        return stale.as_known(is_cut=True) if change.is_cut else None

    def header(self, file: File, probe: bool) -> dict[str, Any]:
        """Of the metadata that `written` trusts, or else empty."""
        known = self.written(file, probe)
        return (known and known.header) or {}

    def classes(self, file: File, probe: bool) -> list[str] | None:
        """The class names that `pack` stored."""
        about = self.header(file, probe).get("about")
        names = about.get("classes") if isinstance(about, dict) else None
        is_valid = isinstance(names, list) and all(isinstance(name, str) for name in names)
        return names if is_valid else None

    def descriptions(self, file: File) -> Iterator[MetadataEntry]:
        """Lazily, since the first is nearly always the one, and each other may take a request."""
        if file.is_pipe:
            return
        if file.path not in self._first_descriptions:
            self._first_descriptions[file.path] = self._described_in(
                file, metadata_name(file.basename)
            )
        if first := self._first_descriptions[file.path]:
            yield first
        others = (self._described_in(file, name) for name in metadata_names(file.basename)[1:])
        yield from filter(None, others)

    def _described_in(self, file: File, name: str) -> MetadataEntry | None:
        metadata = self._beside(file, name, index.read_index)
        entry = metadata.entries.get(file.basename) if metadata else None
        return MetadataEntry(name, entry, metadata.header) if metadata and entry else None

    def may_be_written(self, file: File, probe: bool) -> bool:
        """Whether to look for its metadata when no count is needed. That must not take a request
        for each remote file, so without a listing one file speaks for those like it."""
        folder, names = file.store.split(file.path)[0], file.neighbours
        if names is not None:
            if not self._once((folder, "/"), lambda: any(n.endswith(index.SUFFIX) for n in names)):
                return False
            return not file.is_remote or any(n in names for n in metadata_names(file.basename))
        if not file.is_remote:
            return True
        if file.store.is_signed_alone(file.path):
            return False
        if shard := parse_shard(file.basename):
            group = (folder, f"{shard[0]} is written")
        else:
            group = (file.path if probe else "", "is written")

        def ask() -> bool:
            try:
                return any(self.descriptions(file))
            except OSError as reason:  # some servers answer so for whatever they lack
                self.doubt("a Writer's metadata", reason)
                return False

        return self._once(group, ask)

    def _judge_change(self, file: File, stale: MetadataEntry) -> FileChange:
        change = FileChange(stale.metadata, stale.entry.records, _is_cut(file, stale.entry))
        self.changes[file.path] = change
        # A cut is an error where its records are missed.
        if not change.is_cut and len(self.changes) <= _MOST_CHANGES_LOGGED:
            logger.warning(
                "%s has changed since it was written, and is read as it is now; %s",
                printable(file.name),
                change.advice,
            )
        elif not change.is_cut:
            self.doubt(stale.metadata, "more files have changed; `prefetchd verify` lists them")
        elif twin := self._twin(file, stale.metadata):
            logger.warning(
                "%s has changed since it was written: it seems to be a copy of %s, whose records "
                "then come twice; %s",
                printable(file.name),
                printable(twin),
                change.advice,
            )
        return change

    def _twin(self, file: File, metadata: str) -> str | None:
        """Another shard with its size and fingerprint. If records are of one size, a shorter shard
        that was copied over it looks like a cut."""

        def by_size() -> dict[int, dict[str, str]]:
            names: dict[int, dict[str, str]] = {}
            described = self._beside(file, metadata, index.read_index)
            for name, entry in described.entries.items() if described else ():
                names.setdefault(entry.size, {})[entry.fingerprint] = name
            return names

        key = file.store.split(file.path)[0], f"{metadata} by size"
        alike = self._once(key, by_size).get(file.size)
        return alike.get(file.fingerprint()) if alike and file.size else None

    def cached(self, file: File, probe: bool) -> KnownCount | None:
        entry = self.cache.load(file)
        return self._of_cache(entry) if entry and _matches(entry, file, probe) else None

    def remember(self, file: File, compression: Compression, offsets: Array) -> KnownCount:
        facts = ShardFacts(file.basename, file.size, file.fingerprint(), compression, offsets)
        if entry := self.cache.save(file, facts):
            return self._of_cache(entry)
        return KnownCount(len(offsets) - 1, "an earlier scan", offsets, compression)

    def doubt(self, name: str, reason: object) -> None:
        if name not in self._doubted:
            self._doubted.add(name)
            logger.warning("not using %s: %s", printable(name), reason)

    def _of_cache(self, entry: IndexEntry) -> KnownCount:
        authority = f"the index cached in {self.cache.folder}"
        known = KnownCount(entry.records, authority, entry.offsets, entry.compression)
        return known._replace(is_presumed=entry.is_presumed)

    def _from_idx(self, file: File) -> KnownCount | None:
        folder = file.store.split(file.path)[0]
        for name in dali_idx.idx_names(file.basename):
            if idx := file.store.find(file.store.join(folder, name)):
                try:
                    offsets = dali_idx.read_idx(idx, file)
                except _UNREADABLE as reason:
                    self.doubt(idx.name, reason)
                    continue
                if len(offsets) < 1 << 16 and not file.is_remote:
                    return KnownCount(len(offsets) - 1, idx.name, offsets)
                # Text is slow to fetch and parse, and a large table should be mapped.
                return self.remember(file, None, offsets)
        return None

    def from_tfds(self, file: File) -> KnownCount | None:
        # A template can give a shard any name, but an odd name alone is not worth a request.
        is_shard = bool(parse_shard(file.basename))
        is_likely = is_shard or INFO_NAME in (file.neighbours or ())
        if file.is_pipe or (file.is_remote and not is_likely):
            return None
        # Other libraries write a file of that name too, beside files that are not shards.
        info = self._beside(file, INFO_NAME, read_info, warns=is_shard)
        if not info or not (found := info.shard_named(file.basename)):
            return None
        (split, number), folder = found, file.store.split(file.path)[0]

        def spare_bytes() -> int:
            try:
                beside = file.store.files_starting(folder, split.name_parts[0])
            except PermissionError:
                beside = []
            files = [other for other in beside if split.number_of(other.basename) is not None]
            return 0 if len(files) < len(split.counts) else split.spare_bytes(files)

        # A set that is too short may have been cut, which only its counts can show.
        first = split.shard_name(0)
        spare, count = self._once((folder, f"{first} spare"), spare_bytes), split.counts[number]
        most = max(file.size // FRAME_BYTES, MOST_CUT_RECORDS if spare < 0 else 0)
        # A file counted as empty would never be opened, and so never checked.
        if spare > 0 or not min(1, file.size) <= count <= most:
            self.doubt(INFO_NAME, f"it does not match the size of the split {split.name!r}")
            return None
        return KnownCount(count, INFO_NAME)

    def _beside(
        self, file: File, name: str, read: Callable[[File], T], warns: bool = True
    ) -> T | None:
        folder = file.store.split(file.path)[0]

        def load() -> T | None:
            if not (found := file.store.find(file.store.join(folder, name))):
                return None
            try:
                return read(found)
            except _UNREADABLE as reason:
                if warns:
                    self.doubt(found.name, getattr(reason, "cause", reason))
                return None

        return self._once((folder, name), load)

    def _once(self, key: tuple[str, str], load: Callable[[], T]) -> T:
        # A lock for each key, so that slow requests for different files overlap.
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._shared:
                self._shared[key] = load()
            result: T = self._shared[key]
            return result


def _matches(entry: IndexEntry, file: File, probe: bool) -> bool:
    if entry.size != file.size:
        return False
    return not probe or file.may_match(entry.fingerprint)


def _is_cut(file: File, entry: IndexEntry) -> bool:
    if file.size >= entry.size:
        return False
    if file.size < HEADER_BYTES:
        return True
    try:  # a compressed stream that is cut says so itself
        return not entry.compression and dali_idx.starts_agree(file, entry.offsets.load())
    except BadIndex:
        return False
