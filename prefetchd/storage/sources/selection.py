"""Some of a source's records, unchanged: a `Subset`, or ranges of its files."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ...codec.arrays import Allocator, Array
from ...codec.example import StoredName
from ...codec.records import Records
from ...order.numbers import Numbers, as_array, counts_below, shifted, simplest, taken
from ...order.spans import Span
from ..tfrecord.reader import ReadOptions
from .base import BlockReader, RecordSource
from .mapped import MappedSource


class Selection(MappedSource):
    """Row `n`, if it is in file `f`, is record `numbers[n] + shifts[f]` of the file under that."""

    def __init__(
        self,
        inner: RecordSource,
        inner_files: Array,
        counts: Array,
        numbers: Numbers,
        shifts: Array,
    ) -> None:
        has_rows = counts > 0
        super().__init__(inner, inner_files[has_rows], counts[has_rows])
        self._numbers = simplest(numbers)
        self._shifts = shifts[has_rows]

    @classmethod
    def of_numbers(cls, inner: RecordSource, numbers: Numbers) -> Self:
        """They count through the whole of `inner`, which must have them all."""
        numbers = simplest(numbers)
        counts = inner.leading_counts(int(numbers[-1]) + 1 if len(numbers) else 0)
        ends = np.cumsum(counts)
        chosen = np.diff(counts_below(numbers, ends), prepend=0)
        return cls(inner, np.arange(len(counts)), chosen, numbers, counts - ends)

    @classmethod
    def of_spans(cls, inner: RecordSource, spans: Sequence[Span]) -> Self:
        """Each becomes a file, in this order. They may overlap, and must lie within their files."""
        inner_counts = inner.counts().tolist()
        table = [(span.file, span.start, span.length(inner_counts)) for span in spans]
        files, starts, counts = np.array(table, np.int64).reshape(-1, 3).T
        shifts = starts - (np.cumsum(counts) - counts)
        return cls(inner, files, counts, range(int(counts.sum())), shifts)

    def describe(self) -> tuple[str, bytes]:
        numbers = self._numbers
        which = repr(numbers).encode() if isinstance(numbers, range) else numbers.astype("<i8").data
        return f"{len(numbers)} chosen records", self._shifts.astype("<i8").tobytes() + which

    def read_rows(
        self, file: int, rows: Numbers, options: ReadOptions, ahead_bytes: int
    ) -> BlockReader:
        records = self.records_under(file, rows)
        return self.inner.read_rows(self.inner_files.item(file), records, options, ahead_bytes)

    def read_numbers(self, numbers: Array, allocator: Allocator) -> Records:
        return self.inner.read_numbers(self._numbers_under(numbers), allocator)

    def locate(self, numbers: Array) -> tuple[RecordSource, Array]:
        return self.inner.locate(self._numbers_under(numbers))

    def read_outlines(
        self, numbers: Array, allocator: Allocator
    ) -> tuple[Records, dict[StoredName, Array]]:
        return self.inner.read_outlines(self._numbers_under(numbers), allocator)

    def list_numbers(self, numbers: Array) -> Records | None:
        return self.inner.list_numbers(self._numbers_under(numbers))

    def stored_offsets(self, file: int) -> Array | None:
        """As if the chosen records lay end to end."""
        if (offsets := self.inner.stored_offsets(self.inner_files.item(file))) is None:
            return None
        records = as_array(self.records_under(file, range(self._counts[file])))
        return np.concatenate([[0], np.cumsum(offsets[records + 1] - offsets[records])])

    def records_under(self, file: int, rows: Numbers) -> Numbers:
        numbers = taken(self._numbers, shifted(rows, self.first_rows.item(file)))
        return shifted(numbers, self._shifts.item(file))

    def _numbers_under(self, numbers: Array) -> Array:
        files = self.places(numbers)[0]
        records = as_array(taken(self._numbers, numbers)) + self._shifts[files]
        return self.inner_numbers(files, records)
