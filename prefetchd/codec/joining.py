"""Joins batches into the one batch that their records would have made."""

import numpy as np

from .arrays import Array, Batch, BufferPool
from .columns.base import Column, filled
from .decoder import Decoder
from .records import NO_RECORDS

_GROWTH = 1.25
# For each of a column's arrays, those that can mark parts of it as blank, the innermost first.
_MARKERS = {"": ("_step_length", "_length", "_valid"), "_step_length": ("_length",)}


class ShapesDiffer(Exception):
    """Two `rows` cannot be in one batch, as with images that keep their sizes."""

    def __init__(self, name: str, rows: tuple[int, int], shapes: tuple[object, object]) -> None:
        super().__init__(
            f"{name!r} has the shape {shapes[0]} at first, but {shapes[1]} after {rows[1]} records"
        )
        self.rows = rows


class _Stack:
    """An array that grows as batches come, so that each one's memory can be used again."""

    def __init__(self, name: str, expected_rows: int) -> None:
        self._name = name
        self._expected_rows = expected_rows
        self._array: Array | None = None
        self._rows = 0

    def add(self, part: Array) -> None:
        stop, shape = self._rows + len(part), part.shape[1:]
        if self._array is None:
            self._array = np.empty((max(stop, self._expected_rows), *shape), part.dtype)
        elif shape != self._array.shape[1:]:
            raise ShapesDiffer(self._name, (0, self._rows), (self._array.shape[1:], shape))
        elif stop > len(self._array):
            self._array.resize((int(stop * _GROWTH), *shape), refcheck=False)
        self._array[self._rows : stop] = part
        self._rows = stop

    def joined(self) -> Array:
        assert self._array is not None
        self._array.resize((self._rows, *self._array.shape[1:]), refcheck=False)
        return self._array


class _Offsets(_Stack):
    _end: int | None = None

    def add(self, part: Array) -> None:
        super().add(part if self._end is None else part[1:] + self._end)
        self._end = (self._end or 0) + int(part[-1])


class _PaddedStack:
    """An array whose first `axes` after the rows are as long as each batch needs."""

    def __init__(self, name: str, axes: int, blank: object) -> None:
        self._name = name
        self._axes = axes
        self._blank = blank
        self._parts: list[Array] = []
        self._rows = 0
        self._first: tuple[int, tuple[int, ...]] | None = None  # with items: its row, their shape

    def add(self, part: Array) -> None:
        if part.size:
            shape = part.shape[1 + self._axes :]
            row, first_shape = self._first = self._first or (self._rows, shape)
            if shape != first_shape:
                raise ShapesDiffer(self._name, (row, self._rows), (first_shape, shape))
        self._parts.append(part)
        self._rows += len(part)

    def joined(self) -> Array:
        parts, stop = self._parts, self._rows
        shape = (stop, *map(max, zip(*(part.shape[1:] for part in parts), strict=True)))
        whole = np.empty(shape, parts[0].dtype)
        blank = filled(BufferPool(), (), whole.dtype, self._blank)
        while parts:  # each is let go as soon as it is copied
            part = parts.pop()
            rows, stop = whole[stop - len(part) : stop], stop - len(part)
            if part.shape != rows.shape:
                rows[...] = blank
            rows[tuple(map(slice, part.shape))] = part
        return whole


class BatchJoiner:
    """`expected_rows` saves growing the arrays, and may be wrong."""

    def __init__(self, decoder: Decoder, expected_rows: int) -> None:
        self._decoder = decoder
        self._expected_rows = expected_rows
        self._joiners: dict[str, _Stack | _PaddedStack] = {}

    def add(self, batch: Batch) -> None:
        if not self._joiners:
            columns = {name: column for column in self._decoder.columns for name in column.blanks}
            self._joiners = {name: self._joiner_of(columns[name], name, batch) for name in batch}
        for name, part in batch.items():
            self._joiners[name].add(part)

    def joined(self) -> Batch:
        if not self._joiners:
            return next(self._decoder.decode(NO_RECORDS, [0], BufferPool())).batch
        return {name: joiner.joined() for name, joiner in self._joiners.items()}

    def _joiner_of(self, column: Column, name: str, batch: Batch) -> _Stack | _PaddedStack:
        """The names of a column's arrays tell how it is laid out."""
        role = name.removeprefix(column.name)
        if role == "_offsets":
            return _Offsets(name, self._expected_rows + 1)
        for marker in _MARKERS.get(role, ()):
            if (marks := column.name + marker) in column.blanks:
                # Lengths tell of the axis after their own, and validity of no further axis.
                axes = batch[marks].ndim - (marker == "_valid")
                return _PaddedStack(name, axes, column.blanks[name])
        return _Stack(name, self._expected_rows)
