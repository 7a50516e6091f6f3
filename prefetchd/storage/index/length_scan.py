"""Counts the values or steps that each record of a file has under one key."""

import sys
import threading

import numpy as np

from ...codec import example
from ...codec.arrays import Array
from ...codec.columns.cells import CellFinder
from ...codec.decoder import list_keys
from ...codec.example import ABSENT, StoredName
from ...codec.records import SIZE, Records
from ...errors import printable
from ..tfrecord.reader import ReadOptions
from ..tfrecord.shard import Shard
from .length_file import DAMAGED, LACKS_KEY, LENGTH, LengthFileHeader, LengthTotals
from .scan import block_within, find_offsets, whole_reader

_MOST_CAUSES = 16
_USUAL_MEMORY = 1 << 30


class LengthCounter:
    """Gives each record its length or a mark, and collects the marks' causes."""

    def __init__(self, key: str) -> None:
        self.in_lists = False
        self.causes = ["", "the record was damaged when its file was counted"]
        self._names = [StoredName(key), StoredName(key, in_lists=True)]
        self._finder = CellFinder(self._names)

    def count(self, records: Records) -> Array:
        lengths = np.empty(len(records), LENGTH)
        causes = {row: fault.cause for row, fault in records.faults().items()}
        if len(sound := np.flatnonzero(records.refs[:, SIZE] >= 0)):
            broken = self._count_sound(records, sound, lengths)
            causes |= dict.fromkeys(broken, example.NOT_AN_EXAMPLE)
        # In the file's order, so that the marks do not depend on where blocks end.
        for row in sorted(causes):
            lengths[row] = self._mark(causes[row])
        if not self.causes[0] and len(lacking := np.flatnonzero(lengths == LACKS_KEY)):
            payload = next(records[lacking[:1]].payloads())
            present = example.parse_all(payload) or {}
            self.causes[0] = list_keys(self._names[0], present)
        return lengths

    def _count_sound(self, records: Records, sound: Array, lengths: Array) -> list[int]:
        """Fills in the lengths of these rows, and gives those of them that are no Examples."""
        cells, broken = self._finder.find(records if len(sound) == len(records) else records[sound])
        feature, steps = (cells[name] for name in self._names)
        has_steps = steps.kinds != ABSENT
        self.in_lists |= bool(has_steps.any())
        otherwise = np.where(feature.kinds == ABSENT, LACKS_KEY, feature.counts)
        lengths[sound] = np.where(has_steps, steps.counts, otherwise)
        return [sound.item(row) for row in broken]

    def _mark(self, cause: str) -> int:
        if cause not in self.causes:
            if len(self.causes) == _MOST_CAUSES:
                return DAMAGED
            self.causes.append(cause)
        return -1 - self.causes.index(cause)


class LengthScanner:
    """Scans files on up to `threads` threads, which take turns with records that are large."""

    def __init__(self, key: str, memory: int | None, threads: int) -> None:
        self._key = key
        self._memory = memory
        # A record may be held three times: as it is fetched, whole, and by protobuf.
        self._large_bytes = (memory or _USUAL_MEMORY) // (3 * threads)
        self._turn = threading.Lock()

    def scan(self, shard: Shard) -> tuple[LengthFileHeader, Array]:
        """Also teaches the shard its count and offsets."""
        counter, table, file = LengthCounter(self._key), bytearray(), shard.file
        has_turn = False

        def admit(size: int) -> None:
            nonlocal has_turn
            if size > (self._memory or sys.maxsize):
                raise ValueError(
                    f"record {reader.record} of {printable(file.name)} has {size} bytes, so it "
                    f"cannot be counted within memory={self._memory}; give at least {3 * size}"
                )
            if size > self._large_bytes and not has_turn:
                has_turn = self._turn.acquire()

        def on_block(records: Records) -> None:
            table.extend(counter.count(records).data)

        # With a count, records are numbered after damage just as a run will number them.
        is_counted = shard.known is not None
        blank = Shard(file, shard.compression, shard.catalog, shard.probe, look=False)
        scanned = shard if is_counted else blank
        reader = whole_reader(scanned, ReadOptions(block_within(self._memory), admit=admit))
        try:
            offsets = find_offsets(reader, on_block)
        finally:
            # Not sooner, since the reader keeps the buffer, and more such records tend to follow.
            if has_turn:
                self._turn.release()
        lengths = np.frombuffer(table, LENGTH)
        totals = LengthTotals.of(lengths)
        is_sound = totals.faults == totals.lacking
        if shard.known is None or (shard.known.offsets is None and is_sound):
            shard.learn(shard.catalog.remember(file, scanned.judge_compression(), offsets))
        version = shard.catalog.cache.version_to_store(file)
        identity = file.basename, file.size, file.fingerprint(), version
        return LengthFileHeader(
            self._key, *identity, counter.in_lists, counter.causes, totals
        ), lengths
