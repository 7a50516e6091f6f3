"""What `Steps` and `Packed` share: rows that are cut from records, by each record's length."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...codec.arrays import Allocator, Array
from ...codec.decoder import Decoder
from ...codec.records import Records
from ...codec.specs import Features
from ...errors import DataError
from ...order.numbers import Numbers, as_array, runs
from ...order.pieces import Pieces
from ..index.length_scan import LengthCounter
from ..tfrecord.reader import ReadOptions
from .base import BlockReader, RecordSource, RowMaker, Sample, SourceRecipe
from .files import Files
from .image_folder import ImageFolder
from .lengths import Lengths
from .mapped import MappedSource
from .mix import Mix, Source, checked_source
from .row_reader import RowReader, whole_records
from .slices import Slices
from .subset import Subset

logger = logging.getLogger("prefetchd")

# About so many pieces are worked out at a time.
_PIECES_AT_ONCE = 1 << 15
# Rows that are read by number hold about this much of their records at a time.
_NUMBERED_BYTES = 4 << 20


class RowRecipe(SourceRecipe):
    """Such a source as a user gives it."""

    def __init__(self, source: Source, key: str) -> None:
        self.source = under = checked_source(source)
        while isinstance(under, Subset):
            under = under.source
        if isinstance(under, Mix | Slices | Files | ImageFolder | RowRecipe):
            name = type(self).__name__
            advice = f"; make a Mix of several {name}" if isinstance(under, Mix) else ""
            raise TypeError(
                f"the source of {name} must be TFRecord files, a TFDS, or a Subset of those, "
                f"not {type(under).__name__}{advice}"
            )
        if not isinstance(key, str):
            raise TypeError(f"key must be the stored name of a feature, not {key!r:.80}")
        self.key = key


class RowSource(MappedSource):
    """A subclass says which pieces of records make each row, and makes rows of them.

    A row reaches the decoder as a record of a block that the subclass has made on the producer's
    thread. Its SIZE is its share of that block's memory, and `decoder` knows how to read it.

    A record's fault is reported by every row that has a piece of it, and a run counts it once in
    an epoch. A record that was marked when it was counted has no rows, so the next row reports it.
    """

    # The last record that a run of rows needs is in one of its last so many rows.
    open_rows = 1

    def __init__(self, lengths: Lengths, counts: Array) -> None:
        """`counts` has the rows of each file of `lengths`."""
        has_rows = counts > 0
        super().__init__(lengths.source, np.flatnonzero(has_rows), counts[has_rows])
        self.lengths = lengths
        self._marks: dict[int, Array] = {}
        self._reports_marks = bool(lengths.faults.any())
        self._sample: Sample | None = None  # the latest, so that reading never waits for one
        if not self.file_count and (fault := self._first_mark()):
            raise fault

    @abstractmethod
    def pieces_of(self, inner_file: int, rows: Array) -> Pieces:
        """Of these rows of a file of `lengths`. They ascend, and do not repeat.

        Every row has a piece, and no row's first record is before that of an earlier row.
        """

    @abstractmethod
    def make_rows(
        self, records: Records, pieces: Pieces, allocator: Allocator
    ) -> tuple[Records, dict[int, DataError]]:
        """The rows, in one new block and with ROW counting from 0, and the faults by record.

        `pieces.records` counts in `records`, each of which has a piece. They are in memory, and
        may be damaged; see `faults_among`.
        """

    @abstractmethod
    def default_features(self, find: Callable[[], tuple[Features, bool]]) -> tuple[Features, bool]:
        """See `RowMaker`."""

    @abstractmethod
    def decoder(
        self,
        sources: Sequence[RecordSource],
        features: Features,
        pad_to: int | None,
        inferred: bool,
    ) -> Decoder:
        """See `RowMaker`."""

    def faults_among(
        self, records: Records, pieces: Pieces, found: Array | None = None
    ) -> dict[int, DataError]:
        """Of those that are damaged, or whose length is no longer the one that was counted.

        `found` saves a parse. It has each record's length, and may be negative in case of doubt.
        """
        key, counted = self.lengths.key, pieces.lengths_of_records(len(records))
        doubted = np.arange(len(records)) if found is None else np.flatnonzero(found != counted)
        if not len(doubted):
            return {}
        counter, faults = LengthCounter(key), records.faults()
        lengths = counter.count(records[doubted])
        is_changed = lengths != counted[doubted]
        for row, length in zip(doubted[is_changed].tolist(), lengths[is_changed], strict=True):
            cause = (
                counter.causes[-1 - length]
                if length < -1
                else f"its length was {counted[row]} when it was counted, and is now "
                f"{max(0, length)}, so the file has been altered"
            )
            if row not in faults:
                faults[row] = records.error(row, cause, key if length >= -1 else None)
                if length >= -1:
                    self.lengths.raise_if_presumed(faults[row])
        return faults

    def warn_of_rowless_faults(self) -> None:
        self._reports_marks = False
        if fault := self._first_mark():
            count = sum(map(len, map(self._marked, np.flatnonzero(self.lengths.faults).tolist())))
            logger.warning(
                "leaving out damaged records, which have no rows (%d in all). The first is %s",
                count,
                fault,
            )

    def row_maker(self) -> RowMaker:
        return self

    def sample(self, with_keys: bool = False) -> Sample:
        """A row weighs its share of the records. The default shuffle buffer follows from that."""
        sample, rows = self.inner.sample(with_keys), self.total()
        stored = sample.payload_bytes * int(self.lengths.records.sum())
        self._sample = sample._replace(
            payload_bytes=stored // max(1, rows),
            least_records=rows,
            stored_bytes=stored,
            whole_record_bytes=sample.payload_bytes,
        )
        return self._sample

    def read_rows(
        self, file: int, rows: Numbers, options: ReadOptions, ahead_bytes: int
    ) -> BlockReader:
        inner_file = self.inner_files.item(file)
        pieces_a_row = 1 + self.lengths.records.item(inner_file) // self._counts.item(file)
        at_once = max(1, _PIECES_AT_ONCE // pieces_a_row)

        def open_records() -> tuple[Numbers, BlockReader]:
            numbers = self._records_under(file, rows, at_once)
            plain = whole_records(options)
            return numbers, self.inner.read_rows(inner_file, numbers, plain, ahead_bytes)

        def make(some: Array, records: Records, pieces: Pieces) -> Records:
            return self._made(self.first_rows[file] + some, records, pieces, options.allocator)

        def pieces_of(some: Array) -> Pieces:
            return self.pieces_of(inner_file, some)

        expected_bytes = len(rows) * (self._sample or self.sample()).payload_bytes
        return RowReader(rows, at_once, expected_bytes, open_records, pieces_of, make)

    def read_numbers(self, numbers: Array, allocator: Allocator) -> Records:
        if not len(numbers):
            return self.inner.read_numbers(numbers, allocator)
        distinct, order = np.unique(numbers, return_inverse=True)
        files, rows = self.places(distinct)
        parts = []
        for run in runs(files):
            file = files.item(run.start)
            found = self.pieces_of(self.inner_files.item(file), rows[run])
            parts.append(found._replace(records=self.inner_numbers(file, found.records)))
        pieces = Pieces.join(parts)
        record_bytes = (self._sample or self.sample()).whole_record_bytes
        most = max(1, _NUMBERED_BYTES // max(1, record_bytes))
        earlier_records = np.cumsum(np.diff(pieces.records, prepend=pieces.records[0]) != 0)
        made = []
        for run in runs(earlier_records[pieces.edges[:-1]] // most):
            wanted, some = pieces.of_rows(run.start, run.stop).renumbered()
            records = self.inner.read_numbers(wanted, allocator)
            made.append(self._made(distinct[run], records, some, allocator))
        return Records.join(made)[order]

    def _records_under(self, file: int, rows: Numbers, at_once: int) -> Numbers:
        inner_file = self.inner_files.item(file)

        def under(some: Numbers) -> Array:
            return self.pieces_of(inner_file, np.unique(as_array(some))).records

        if not isinstance(rows, range) or rows.step > 1:
            starts = range(0, len(rows), at_once)
            parts = [np.unique(under(rows[at : at + at_once])) for at in starts]
            return np.unique(np.concatenate(parts))
        # Reading to the file's end checks the count against it.
        stop = self.lengths.records.item(inner_file)
        if rows.stop < self._counts[file]:
            stop = int(under(rows[-self.open_rows :]).max()) + 1
        return range(int(under(rows[:1]).min()), stop)

    def _made(
        self, numbers: Array, records: Records, pieces: Pieces, allocator: Allocator
    ) -> Records:
        """The rows that have these numbers, with their reports."""
        rows, faults = self.make_rows(records, pieces, allocator)
        reports = self._marks_before(numbers) if self._reports_marks else {}
        if faults:
            damaged = np.flatnonzero(np.isin(pieces.records, list(faults)))
            owners = pieces.edges.searchsorted(damaged, "right") - 1
            for row, record in zip(owners.tolist(), pieces.records[damaged].tolist(), strict=True):
                reports.setdefault(row, []).append(faults[record])
        rows.blocks[0].reports = reports
        return rows

    def _marks_before(self, numbers: Array) -> dict[int, list[DataError]]:
        """The faults of the records with no rows that these rows report, by place in `numbers`."""
        reports: dict[int, list[DataError]] = {}
        for file in np.unique(self.places(numbers)[0]).tolist():
            if (marks := self._marks.get(file)) is None:
                marks = self._marks[file] = self._marks_of(file)
            for number, *marked in marks[np.isin(marks[:, 0], numbers)].tolist():
                row = int(numbers.searchsorted(number))
                reports.setdefault(row, []).append(self.lengths.fault(*marked))
        return reports

    def _marks_of(self, file: int) -> Array:
        """For each mark that a file's rows report: the row's number, the inner file, the record.

        They are its own, and those of the inner files next to it that have no rows.
        """
        own, count = self.inner_files.item(file), self._counts.item(file)
        start = self.inner_files.item(file - 1) + 1 if file else 0
        stop = own + 1 if file + 1 < self.file_count else len(self.lengths.faults)
        table = [np.empty((0, 3), np.int64)]
        for inner_file in (start + np.flatnonzero(self.lengths.faults[start:stop])).tolist():
            records = self._marked(inner_file)
            rows: Any = 0 if inner_file < own else count - 1
            if inner_file == own:
                rows = self._rows_after(own, count, records)
            columns = np.broadcast_arrays(self.first_rows[file] + rows, inner_file, records)
            table.append(np.stack(columns, axis=1))
        return np.concatenate(table)

    def _first_mark(self) -> DataError | None:
        for file in np.flatnonzero(self.lengths.faults).tolist():
            if len(marked := self._marked(file)):
                return self.lengths.fault(file, marked.item(0))
        return None

    def _marked(self, inner_file: int) -> Array:
        return np.flatnonzero(self.lengths.of_file(inner_file) < 0)

    def _rows_after(self, inner_file: int, count: int, records: Array) -> Array:
        """By bisection, the first row that starts after each record, or else the last."""
        low, high = np.zeros_like(records), np.full_like(records, count - 1)
        while (low < high).any():
            middle = (low + high) // 2
            distinct, places = np.unique(middle, return_inverse=True)
            is_after = self.pieces_of(inner_file, distinct).first_records()[places] > records
            low, high = np.where(is_after, low, middle + 1), np.where(is_after, middle, high)
            low = np.minimum(low, high)
        return low
