"""The length of each of a source's records under one key, for rows that are not records."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from ...codec.arrays import Array
from ...codec.records import SIZE
from ...errors import DataError
from ...machine import usable_cores
from ...order.numbers import Numbers, as_array, shifted, simplest, taken
from ...order.spans import Span
from ...threads import parallel_map
from ..index.cache import ADVICE_ON_REWRITE
from ..index.length_file import DAMAGED, LACKS_KEY, LengthTotals
from ..index.length_scan import LengthCounter
from ..index.lengths import (
    PAGE,
    UNUSABLE,
    ShardLengths,
    count_lengths,
    index_command,
    lacking_key,
    uncounted,
)
from ..index.scan import block_within, share_out
from ..tfrecord.reader import ReadOptions, is_skimmed
from ..tfrecord.shard import Shard
from .base import Opener, RecordSource, spread_over
from .selection import Selection
from .subset import Subset
from .tfrecords import TFRecords

logger = logging.getLogger("prefetchd")

# The lengths of a source with so few records stay in memory once they have been read.
_MOST_KEPT_RECORDS = 1 << 20
_FILES_GLANCED_AT = 4


class Lengths:
    """For each record, the steps of its feature list `key`, or else the values of that feature.

    A negative length marks a record that has no rows: when it was counted, it was damaged, or was
    no Example, or lacked the key. `fault` gives its error. Files and records are numbered as in
    `source`, which is TFRecord files or a selection of those. Any thread may use it.
    """

    def __init__(
        self,
        source: RecordSource,
        key: str,
        memory: int | None = None,
        on_shard: Callable[[Shard], None] = lambda _: None,
        always_scans: bool = False,
    ) -> None:
        """`always_scans` even if the first records suggest that `key` is misspelt."""
        self.source, self.key = source, key
        shards = _files_under(source).shards
        under = [_chosen_under(source, file) for file in range(source.file_count)]
        self._files = [ShardLengths.of(shards[file], key, memory) for file, _ in under]
        distinct = list(dict.fromkeys(self._files))
        unknown = uncounted(distinct)
        for each in distinct:
            if each.is_settled:
                on_shard(each.shard)
        if unknown:
            if error := _lacks_key(source, key, memory):
                if not always_scans:
                    cause = (
                        f"{error.cause}. No other record near the start of the files has it; if "
                        f"later ones do, run {index_command(key)} on the files first"
                    )
                    raise DataError(cause, error.path, error.record, error.offset, key)
                logger.warning("scanning for a key that the first records lack: %s", error)
            count_lengths(unknown, memory, on_shard)
        # None for a whole file.
        self._chosen = [
            None if _is_all(chosen, each.header.totals.records) else chosen
            for each, (_, chosen) in zip(self._files, under, strict=True)
        ]
        stored_records = sum(each.header.totals.records for each in distinct)
        self._keeps = stored_records <= _MOST_KEPT_RECORDS
        self._page_ends: dict[int, Array] = {}
        self._threads = 1 if memory else usable_cores()
        totals = parallel_map(self._totals_of, range(len(under)), self._threads)
        self._table = np.array(totals, np.int64).reshape(-1, len(LengthTotals._fields))
        # For each file: its records, the sum and the greatest of their lengths, and its marks.
        self.records, self.totals, self.longest, self.faults, self.lacking, _ = self._table.T
        # Whether any record holds `key` as a feature list.
        self.in_lists = any(each.header.in_lists for each in distinct)
        if self.lacking.any() and (self.faults == self.records).all():
            raise self.fault(*self.first_lacking())

    def first_lacking(self) -> tuple[int, int]:
        """The file and the number of the first record that lacks the key. There must be one."""
        file = int((self.lacking > 0).argmax())
        return file, int((self.of_file(file) == LACKS_KEY).argmax())

    def digest(self) -> bytes:
        """Of the key and all the lengths, for a fingerprint.

        Saved states hold it, so it leaves out the causes of damage, whose wording may change.
        """
        table = self._table.astype("<i8")
        for file in np.flatnonzero(self.faults > self.lacking).tolist():
            table[file] = LengthTotals.of(self.of_file(file).clip(DAMAGED))
        named = json.dumps(self.key).encode() + table.tobytes()
        return hashlib.blake2b(named, digest_size=16).digest()

    def of_file(self, file: int, start: int = 0, stop: int | None = None) -> Array:
        """The int32 lengths of some of a file's records, read-only. It reads the cache."""
        stored, chosen = self._files[file], self._chosen[file]
        if chosen is None:
            return stored.read(start, stop, self._keeps)
        if not len(chosen := chosen[start:stop]):
            return np.empty(0, np.int32)
        first = int(chosen[0])
        lengths = stored.read(first, int(chosen[-1]) + 1, self._keeps)
        return as_array(taken(lengths, shifted(chosen, -first)))

    def locate(self, file: int, positions: Array) -> tuple[Array, Array]:
        """The record that holds each of a file's values or steps, and its place in that record.

        After the first call for a file, it reads only a page of lengths for each position.
        """
        if (page_ends := self._page_ends.get(file)) is None:
            sizes = self.of_file(file).clip(0)
            sums = np.add.reduceat(sizes, np.arange(0, len(sizes), PAGE), dtype=np.int64)
            page_ends = self._page_ends[file] = np.concatenate([[0], sums.cumsum()])
        pages = page_ends.searchsorted(positions, "right") - 1
        records, places = np.empty((2, len(positions)), np.int64)
        for page in np.unique(pages).tolist():
            rows, stop = pages == page, min((page + 1) * PAGE, self.records.item(file))
            sizes = self.of_file(file, page * PAGE, stop).clip(0)
            ends = sizes.cumsum(dtype=np.int64) + page_ends[page]
            found = ends.searchsorted(positions[rows], "right")
            records[rows] = found + page * PAGE
            places[rows] = positions[rows] - (ends[found] - sizes[found])
        return records, places

    def origin(self, file: int, record: int) -> tuple[str, int]:
        """The path and the record number that an error should name."""
        chosen = self._chosen[file]
        return self._files[file].shard.file.name, record if chosen is None else int(chosen[record])

    def fault(self, file: int, record: int) -> DataError:
        """Why this record's length is negative."""
        mark = self.of_file(file, record, record + 1).item()
        return self._files[file].fault(self.origin(file, record)[1], mark)

    def raise_if_presumed(self, other_length: DataError) -> None:
        """Where only samples vouched for a file's lengths, none of them can now be trusted."""
        for each in self._files:
            file = each.shard.file
            if file.name == other_length.path and each.header.file_version != file.version:
                other_length.cause += f"; {ADVICE_ON_REWRITE}"
                raise other_length

    def derived(self, name: str, derive: Callable[[int, Array], Any]) -> list[Any]:
        """`derive(file, lengths)` for each file: a small value of plain JSON types, not None.

        It is cached beside the lengths, and ranks share the work. `name` must say all else that the
        value depends on, its version too. It must not depend on `file`, which is for errors.
        """
        files = range(len(self._files))
        values = [self._load_derived(file, name) for file in files]

        def settle(file: int) -> None:
            values[file] = self._derived(file, name, lambda: derive(file, self.of_file(file)))

        unknown = [file for file in files if values[file] is None]
        share_out(settle, unknown, [self._files[file].shard for file in unknown], self._threads)
        return values

    def _totals_of(self, file: int) -> LengthTotals:
        def add_up() -> LengthTotals:
            return LengthTotals.of(self.of_file(file))

        whole = self._files[file].header.totals
        if self._chosen[file] is None:
            return whole
        # Few lengths are as quick to read as their totals.
        return (
            add_up()
            if whole.records <= PAGE
            else LengthTotals(*self._derived(file, "totals", add_up))
        )

    def _derived(self, file: int, name: str, derive: Callable[[], Any]) -> Any:
        if (value := self._load_derived(file, name)) is None:
            value = derive()
            self._files[file].save_derived(self._full_name(file, name), value)
        return value

    def _load_derived(self, file: int, name: str) -> Any:
        with contextlib.suppress(*UNUSABLE):
            return self._files[file].load_derived(self._full_name(file, name))
        return None

    def _full_name(self, file: int, name: str) -> str:
        if (chosen := self._chosen[file]) is None:
            return name
        if isinstance(chosen, range):
            return f"{name} of {chosen}"
        return f"{name} of {hashlib.blake2b(chosen.astype('<i8').data, digest_size=16).hexdigest()}"


def open_lengths(opener: Opener, source: Any, key: str) -> Lengths:
    """Opens a source as a user gives it. A Subset's files are scanned once, and not first for
    their counts."""
    innermost = None
    stored = source
    while isinstance(stored, Subset):
        innermost, stored = stored, stored.source
    if innermost and isinstance(files := opener.shared(stored), TFRecords):
        records = innermost._records
        # Such a slice may leave most of the files alone.
        if not (isinstance(records, slice) and (records.stop or -1) >= 0):
            every = [ShardLengths.of(shard, key, opener.memory) for shard in files.shards]
            unknown = [each for each in uncounted(every) if each.shard.known is None]
            if unknown and not _lacks_key(files, key, opener.memory):
                count_lengths(unknown, opener.memory)
    return Lengths(opener.shared(source), key, opener.memory)


def _files_under(source: RecordSource) -> TFRecords:
    while isinstance(source, Selection):
        source = source.inner
    if not isinstance(source, TFRecords):
        raise TypeError("the source must be TFRecord files, a TFDS, or a Subset of those")
    return source


def _chosen_under(source: RecordSource, file: int) -> tuple[int, Numbers | None]:
    """The stored file under one of a source's, and its chosen records if there is a choice."""
    chosen: Numbers | None = None
    while isinstance(source, Selection):
        rows = range(source.counts().item(file)) if chosen is None else chosen
        chosen, file = simplest(source.records_under(file, rows)), source.inner_files.item(file)
        source = source.inner
    return file, chosen


def _is_all(chosen: Numbers | None, records: int) -> bool:
    return chosen is None or (isinstance(chosen, range) and len(chosen) == records)


def _lacks_key(source: RecordSource, key: str, memory: int | None) -> DataError | None:
    """An error if a few files start with sound records, none of which has `key`. A misspelt key is
    then refused before a long scan."""
    if source.costs().reads_once:
        return None
    block_bytes, counter, error = min(block_within(memory), 64 << 10), LengthCounter(key), None
    options = ReadOptions(block_bytes, most_held_bytes=(memory or 1 << 30) // 3)
    for file in spread_over(range(source.file_count), _FILES_GLANCED_AT):
        with contextlib.closing(source.read_span(Span(file, 0, None), options, 0)) as reader:
            while not len(records := reader.read()) and not reader.is_done:
                pass
        if not len(records) or (records.refs[:, SIZE] < 0).all():
            continue
        if is_skimmed(records[:1]) or ((lengths := counter.count(records)) >= 0).any():
            return None
        if not error and (lengths == LACKS_KEY).any():
            origin = records.origin(int((lengths == LACKS_KEY).argmax()))
            error = lacking_key(counter.causes[0], *origin, key)
    return error
