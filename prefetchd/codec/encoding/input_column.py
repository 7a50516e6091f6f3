"""One feature over the rows of a batch."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, byte_view
from ..example import BYTES, INT, StoredName

# A kind of column, beside INT, FLOAT and BYTES: each row is encoded by what it turns out to hold.
OBJECTS = -1


class InputColumn(NamedTuple):
    """A run of cells. Each is a row's value, or with `steps` one step of a row's feature list.

    Cell i is `values[i]`, or with `offsets` it is `values[offsets[i]:offsets[i + 1]]`. Under INT
    and FLOAT it is an array of numbers, of any dtype and strides. Under BYTES it is an array too,
    which is stored as one string: its bytes as `raw_dtype`, if that is given. Under OBJECTS it is
    anything that `write` takes; in a feature list without `steps`, that is a whole row's steps.
    A `missing` row's place in `values` is checked like any other, so it needs a harmless filler.
    """

    name: StoredName
    kind: int
    values: Any  # an array, a list under OBJECTS, or what gives one of those for each slice
    offsets: Array | None = None
    steps: Array | None = None  # row r has the cells from steps[r] up to steps[r + 1]
    missing: Array | None = None  # true for each row that has no values; not in a feature list
    raw_dtype: np.dtype[Any] | None = None
    numbers: Array | None = None  # of the rows, if they are only some of those that were given

    @property
    def rows(self) -> int:
        edges = self.offsets if self.steps is None else self.steps
        return len(self.values) if edges is None else len(edges) - 1

    @property
    def width(self) -> int:
        """The numbers in one of `values`."""
        return math.prod(self.values.shape[1:])

    def number_of(self, row: int) -> int:
        """What a refusal calls the row."""
        return row if self.numbers is None else int(self.numbers[row])

    def part(self, start: int, stop: int) -> "InputColumn":
        """Those rows, with real values, and edges that are int64 and start at 0."""
        missing = None if self.missing is None else self.missing[start:stop]
        steps, start, stop = _rebased(self.steps, start, stop)
        offsets, start, stop = _rebased(self.offsets, start, stop)
        values = self.values[start:stop]
        return InputColumn(self.name, self.kind, values, offsets, steps, missing, self.raw_dtype)

    def as_stored(self) -> "InputColumn":
        """A part whose values are contiguous, and are int64, float32 or the strings' bytes."""
        if self.kind != BYTES:
            dtype = np.int64 if self.kind == INT else np.float32
            return self._replace(values=np.ascontiguousarray(self.values, dtype))
        values = np.ascontiguousarray(self.values, self.raw_dtype)
        rows = byte_view(values).reshape(len(values), self.width * values.itemsize)
        return self._replace(values=rows, raw_dtype=None)

    def row_values(self) -> list[Any]:
        """What `write` would be given for each row of a part."""
        values = self.values
        if self.kind == OBJECTS and isinstance(values, np.ndarray) and values.ndim == 1:
            cells = values.tolist() if self.offsets is None else _cut(values, self.offsets)
        else:
            cells = list(values) if self.offsets is None else _cut(values, self.offsets)
        if self.steps is not None:
            return _cut(cells, self.steps)
        for row in () if self.missing is None else np.flatnonzero(self.missing).tolist():
            cells[row] = None
        return list(cells)


def _rebased(edges: Array | None, start: int, stop: int) -> tuple[Array | None, int, int]:
    if edges is None:
        return None, start, stop
    some = edges[start : stop + 1].astype(np.int64)
    return some - some[0], int(some[0]), int(some[-1])


def _cut(values: Any, edges: Array) -> list[Any]:
    return [values[start:stop] for start, stop in itertools.pairwise(edges.tolist())]
