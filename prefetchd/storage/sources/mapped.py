"""A source over a source. It maps its rows to the other's records, and the order sees only rows."""

import functools
import hashlib
from abc import abstractmethod

import numpy as np

from ...codec.arrays import Array
from ...codec.specs import Features
from ...order.numbers import Numbers
from ...order.spans import Span
from ..tfrecord.reader import ReadOptions
from .base import BlockReader, ReadCosts, RecordSource, RowMaker, Sample


class MappedSource(RecordSource):
    """Its file `n` has `counts[n]` rows, made from the file `inner_files[n]` of `inner`.

    A subclass works out which records lie under the rows that it is asked for, and gets them with
    `inner.read_rows` or `inner.read_numbers`. Both give a record once for each time that it is
    named, and hold its bytes once. Any mapped source can therefore be the `inner` of another.

    Files with no rows are the subclass's to leave out, and that choice is part of the order.
    """

    # A bookmark holds a record's place in its file, which does not tell the row.
    has_bookmarks = False

    def __init__(self, inner: RecordSource, inner_files: Array, counts: Array) -> None:
        self.inner = inner
        self.inner_files = inner_files
        self.file_count = len(counts) if inner.file_count else 0
        self._counts = counts if len(counts) else np.zeros(1, np.int64)
        self._ends = np.cumsum(self._counts)
        self.first_rows = self._ends - self._counts  # the number of each file's first

    @abstractmethod
    def describe(self) -> tuple[str, bytes]:
        """What the rows are in a few words, and whatever else tells this map from another."""

    @abstractmethod
    def read_rows(
        self, file: int, rows: Numbers, options: ReadOptions, ahead_bytes: int
    ) -> BlockReader: ...

    def places(self, numbers: Array) -> tuple[Array, Array]:
        """Each row's file, and its number in that."""
        files = self._ends.searchsorted(numbers, "right")
        return files, numbers - self.first_rows[files]

    def inner_numbers(self, files: Array, records: Array) -> Array:
        """What `inner.read_numbers` calls these records of the files that lie under ours."""
        numbers: Array = self._first_inner_numbers[files] + records
        return numbers

    def fingerprint(self) -> str:
        words, details = self.describe()
        digest = hashlib.blake2b(details, digest_size=8)
        for table in (self.inner_files, self._counts):
            digest.update(table.astype("<i8").tobytes())
        return f"{words} ({digest.hexdigest()}) of {self.inner.kept_fingerprint}"

    def counts(self) -> Array:
        return self._counts

    def costs(self) -> ReadCosts:
        return self.inner.costs()

    def read_span(self, span: Span, options: ReadOptions, ahead_bytes: int) -> BlockReader:
        stop = int(self._counts[span.file]) if span.stop is None else span.stop
        return self.read_rows(span.file, range(span.start, stop), options, ahead_bytes)

    def prepare_numbers(self) -> None:
        self.inner.prepare_numbers()

    def sample(self, with_keys: bool = False) -> Sample:
        """That of `inner`, for rows that weigh what its records do."""
        sample, rows = self.inner.sample(with_keys), self.total()
        return sample._replace(least_records=rows, stored_bytes=rows * sample.payload_bytes)

    def row_maker(self) -> RowMaker | None:
        return self.inner.row_maker()

    def feature_source(self) -> RecordSource:
        return self.inner.feature_source()

    def stored_features(self) -> Features | None:
        return self.inner.stored_features()

    def provide(self, features: Features) -> None:
        self.inner.provide_once(features)

    @functools.cached_property
    def _first_inner_numbers(self) -> Array:
        counts = self.inner.counts()
        firsts: Array = (np.cumsum(counts) - counts)[self.inner_files]
        return firsts
