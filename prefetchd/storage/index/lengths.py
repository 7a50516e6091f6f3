"""Each record's length under one key: counted by one shared scan, and left in the cache."""

import contextlib
import json
import shlex
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...codec.arrays import Array
from ...errors import DataError, printable
from ...threads import parallel_map
from ..filesystems.base import File, threads_for
from ..tfrecord.shard import Shard
from . import length_file
from .index_file import BadIndex
from .length_file import LACKS_KEY, LengthFileHeader, crc_of
from .length_scan import LengthScanner
from .scan import announce_scan, scan_threads, share_out

# So many lengths are read and checked together when only a few are wanted.
PAGE = 1024
# An entry is missing, unreadable or damaged, or it was replaced just now.
UNUSABLE = (BadIndex, DataError, OSError)


class ShardLengths:
    """A file's lengths. It holds their totals, and reads the lengths when they are asked for."""

    __slots__ = ("_kept", "_memory", "_pages", "header", "is_cached", "key", "shard")
    header: LengthFileHeader  # once it is settled

    def __init__(self, shard: Shard, key: str, memory: int | None = None) -> None:
        self.shard = shard
        self.key = key
        self.is_cached = False
        self._memory = memory
        self._kept: Array | None = None
        # The entry, where its lengths start, and each page's CRC from when all were checked.
        self._pages: tuple[File, int, Array] | None = None

    @classmethod
    def of(cls, shard: Shard, key: str, memory: int | None = None) -> "ShardLengths":
        """One for all who ask, since a thousand Subsets may stand on one file."""
        shared: ShardLengths = shard.catalog.lengths.setdefault(
            (shard, key), cls(shard, key, memory)
        )
        return shared

    @property
    def is_settled(self) -> bool:
        return self.is_cached or self._kept is not None

    def look_up(self) -> bool:
        """Whether they are known, or the cache has them. It never scans."""
        if self.is_settled:
            return True
        shard, file = self.shard, self.shard.file
        if (known := shard.look_up()) is None:
            return False
        try:
            header = length_file.read_lengths_header(self._entry())[0]
        except UNUSABLE:
            return False
        found = header.key, header.name, header.size, header.totals.records
        if found != (self.key, file.basename, file.size, known.records):
            return False
        if not shard.catalog.cache.is_current(file, header.file_version):
            return False
        if shard.probe and not file.may_match(header.fingerprint):
            return False
        self.header, self.is_cached = header, True
        return True

    def settle(self, scanner: LengthScanner) -> None:
        """Scans, unless another process has done so meanwhile."""
        if self.shard.known is None:
            self.shard.learn(self.shard.catalog.cached(self.shard.file, self.shard.probe))
        if not self.look_up():
            self.header, lengths = scanner.scan(self.shard)
            self._save(lengths)

    def read(self, start: int = 0, stop: int | None = None, keep: bool = False) -> Array:
        """Checked, and read-only. With `keep`, all of them stay in memory from now on."""
        if (kept := self._kept) is not None:
            return kept[start:stop]
        count = self.header.totals.records
        stop = count if stop is None else stop
        if not keep and self._pages and stop - start < count:
            entry, position, crcs = self._pages
            first, last = start // PAGE, -(-stop // PAGE)
            with contextlib.suppress(*UNUSABLE):
                end = min(last * PAGE, count)
                pages = length_file.read_unchecked(entry, position, first * PAGE, end)
                if np.array_equal(_page_crcs(pages), crcs[first:last]):
                    return pages[start - first * PAGE : stop - first * PAGE]
        if (lengths := self._load()) is None:
            lengths = self._count_again()
        if keep:
            self._kept = lengths
        return lengths[start:stop]

    def fault(self, record: int, mark: int) -> DataError:
        """Why a record has a mark in place of a length."""
        cause, name = self.header.causes[-1 - mark], self.shard.file.name
        offset = self.shard.offset_of(record)
        if mark != LACKS_KEY:
            return DataError(cause, name, record, offset)
        # The keys that the header lists are those of the first such record.
        is_first = not (self.read(0, record) == LACKS_KEY).any()
        return lacking_key(cause if is_first else "", name, record, offset, self.key)

    def load_derived(self, name: str) -> Any:
        """Raises one of `UNUSABLE` if the cache has no such value of these lengths."""
        entry = self.shard.catalog.cache.entry(self.shard.file, self._topic(name))
        return length_file.read_derived(entry, name, self.header.totals)

    def save_derived(self, name: str, value: Any) -> None:
        parts = length_file.serialise_derived(name, self.header.totals, value)
        self.shard.catalog.cache.write(self.shard.file, parts, self._topic(name))

    def _topic(self, *derived: str) -> str:
        return json.dumps(["lengths", length_file.VERSION, self.key, *derived])

    def _entry(self) -> File:
        return self.shard.catalog.cache.entry(self.shard.file, self._topic())

    def _save(self, lengths: Array) -> None:
        parts = length_file.serialise(self.header, lengths)
        if self.shard.catalog.cache.write(self.shard.file, parts, self._topic()):
            self.is_cached = True
        else:
            lengths.flags.writeable = False
            self._kept = lengths

    def _load(self) -> Array | None:
        try:
            entry = self._entry()
            header, lengths = length_file.read_lengths(entry)
        except UNUSABLE:
            return None
        if header.totals != self.header.totals:
            return None
        self._pages = entry, entry.size - lengths.nbytes, _page_crcs(lengths)
        return lengths

    def _count_again(self) -> Array:
        """The entry was removed or spoilt after its totals went into the order."""
        cache, file = self.shard.catalog.cache, self.shard.file
        # It makes no claim, since a caller that derives a value holds one already.
        header, lengths = LengthScanner(self.key, self._memory, 1).scan(self.shard)
        if header.totals != self.header.totals:
            cache.write(file, length_file.serialise(header, lengths), self._topic())
            raise DataError(
                "the lengths of its records are no longer those that were cached, so the file "
                "or the cache has been altered; open it again",
                file.name,
                feature=self.key,
            )
        self.header = header
        self._save(lengths)
        return lengths


def lacking_key(
    listing: str, path: str, record: int | None, offset: int | None, key: str
) -> DataError:
    cause = "the record has no feature or feature list of this name, so it has no rows"
    return DataError(f"{cause}; {listing}" if listing else cause, path, record, offset, key)


def index_command(key: str) -> str:
    return f"`prefetchd index --lengths {printable(shlex.quote(key))}`"


def uncounted(files: Sequence[ShardLengths]) -> list[ShardLengths]:
    """Looks each one up, and gives those that need a scan."""
    threads = threads_for(each.shard.file for each in files)
    found = parallel_map(ShardLengths.look_up, files, threads)
    return [each for each, is_found in zip(files, found, strict=True) if not is_found]


def count_lengths(
    files: Sequence[ShardLengths],
    memory: int | None = None,
    on_shard: Callable[[Shard], None] = lambda _: None,
) -> None:
    """Settles files of one key. Their shards learn their counts and offsets by the same scan."""
    if not files:
        return
    key, shards = files[0].key, [each.shard for each in files]
    announce_scan(shards, f"the lengths of {key!r}", index_command(key))
    threads = scan_threads(shards, memory)
    scanner = LengthScanner(key, memory, threads)

    def settle(each: ShardLengths) -> None:
        each.settle(scanner)
        on_shard(each.shard)

    share_out(settle, files, shards, threads)


def _page_crcs(lengths: Array) -> Array:
    return np.array([crc_of(lengths[at : at + PAGE]) for at in range(0, len(lengths), PAGE)], "u4")
