"""`Subset`: some of another source's records."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, SupportsIndex

import numpy as np

from ...codec.arrays import Array
from ...order.numbers import Numbers
from ...order.slices import SliceBounds, parse_bounds
from .base import Opener, RecordSource, SourceRecipe
from .mix import Mix, Source, checked_source
from .reprs import as_call
from .selection import Selection

_FORMS = 'records must be a slice, a string such as ":90%", record numbers or a bool mask'


class Subset(SourceRecipe):
    """Some of the records of any source but a `Mix`, in that source's order.

    `records` is a slice, a string such as ":90%" or "100:200", record numbers, or a bool mask with
    an entry for each record. A number that is given twice comes twice.
    """

    def __init__(self, source: Source, records: slice | str | Iterable[int] | Array) -> None:
        if isinstance(source, Mix):
            raise TypeError("a Subset cannot be taken of a Mix; make a Mix of Subsets")
        self.source = checked_source(source)
        self._mask_length: int | None = None
        self._records: slice | SliceBounds | Numbers
        if isinstance(records, str):
            self._records = parse_bounds(records)
        elif isinstance(records, slice):
            self._records = _checked_slice(records)
        elif isinstance(records, range):
            self._records = records if records.step > 0 else records[::-1]
        elif (given := _checked_array(records)).dtype == bool:
            self._records, self._mask_length = np.flatnonzero(given), len(given)
        else:
            self._records = np.sort(given)

    def __repr__(self) -> str:
        records = self._records
        return as_call(
            self, self.source, records.text if isinstance(records, SliceBounds) else records
        )

    def _open(self, opener: Opener) -> RecordSource:
        inner = opener.shared(self.source)
        return Selection.of_numbers(inner, self._numbers_in(inner))

    def _numbers_in(self, inner: RecordSource) -> Numbers:
        records = self._records
        if isinstance(records, SliceBounds):
            # The first records can be found without counting the files after them.
            ends = [int(records.start or 0), -1 if records.stop is None else int(records.stop)]
            is_early = not records.unit and min(ends) >= 0
            counts = inner.leading_counts(max(ends)) if is_early else inner.counts()
            return records.within([int(counts.sum())])
        if isinstance(records, slice):
            start, stop, step = records.start or 0, records.stop, records.step or 1
            is_early = stop is not None and min(start, stop, step) >= 0
            counts = inner.leading_counts(stop) if is_early else inner.counts()
            numbers = range(int(counts.sum()))[records]
            return numbers if step > 0 else numbers[::-1]
        total = inner.total()
        if self._mask_length not in (None, total):
            raise ValueError(
                f"the Subset's mask has {self._mask_length} entries, "
                f"but its source has {total} records"
            )
        for number in [*records[:1], *records[-1:]]:
            if not 0 <= number < total:
                raise ValueError(
                    f"the Subset names record {number}, "
                    f"but its source has {total} records, numbered from 0"
                )
        return records if isinstance(records, range) else records.astype(np.int64, copy=False)


def _checked_slice(records: slice) -> slice:
    parts = (records.start, records.stop, records.step)
    if any(isinstance(part, bool) or not isinstance(part, SupportsIndex | None) for part in parts):
        raise TypeError(
            f"a slice needs whole numbers, not {records!r:.80}; "
            'for a share of the records, use a string such as ":90%"'
        )
    start, stop, step = (None if part is None else operator.index(part) for part in parts)
    if step == 0:
        raise ValueError("a slice's step cannot be 0")
    return slice(start, stop, step)


def _checked_array(records: Any) -> Array:
    if isinstance(records, bytes | bytearray | Mapping) or not isinstance(records, Iterable):
        advice = f"; for the first {records}, use slice({records})" if type(records) is int else ""
        raise TypeError(f"{_FORMS}, not {records!r:.80}{advice}")
    if isinstance(records, Set | Iterator):
        records = list(records)
    if np.ma.is_masked(records):
        raise TypeError(f"{_FORMS}, and none of its entries may be masked")
    array = np.asarray(records.cpu() if hasattr(records, "cpu") else records)
    if array.dtype.hasobject:  # as pandas gives its nullable types
        records = array.tolist()
        array = np.array(records)
    if array.ndim != 1:
        raise ValueError(f"{_FORMS}, with one axis, not an array of shape {array.shape}")
    if not len(array) and array.dtype != bool:
        return np.empty(0, np.int64)
    if array.dtype.kind not in "biu":
        if array.dtype.kind in "fO" and all(type(each) is int for each in records):
            raise ValueError(f"the Subset names record {max(records, key=abs)}, which cannot exist")
        raise TypeError(f"{_FORMS}, not values of type {array.dtype}")
    is_list_of_numbers = isinstance(records, list | tuple) and array.dtype != bool
    if is_list_of_numbers and {bool, np.bool_} & set(map(type, records)):
        raise TypeError(f"{_FORMS}, not both numbers and bools")
    return array
