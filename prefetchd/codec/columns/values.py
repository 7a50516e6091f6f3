"""Columns made of a feature's list of values: `Fixed`, `Ragged` and `Padded`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Allocator, Array, Batch, object_array
from ..example import BYTES, FLOAT, INT, StoredName
from ..specs import Fixed, Padded, Ragged, fitted
from .base import Column, ColumnWeight, DirectFill, FeatureSizes, Rows, check_kinds, filled, refuse
from .cells import Cells, native_field
from .typed_arrays import ExactCells, as_numbers

INT64 = np.dtype(np.int64)


class ValueColumn(Column):
    def __init__(self, name: str, stored_name: StoredName, spec: Fixed | Ragged | Padded) -> None:
        super().__init__(name, stored_name)
        dtype, self._wraps = spec.dtype, spec.wrap
        self.dtype: np.dtype[Any] = np.dtype(object if dtype == "bytes" else dtype)
        self.kind = {"O": BYTES, "f": FLOAT}.get(self.dtype.kind, INT)
        self.blanks[name] = b"" if self.kind == BYTES else 0

    def checked(self, cells: Cells, may_lack: bool = False) -> tuple[Cells, Array | None]:
        """The cells to store, and the mask of those with no values if there are any."""
        if self.kind != BYTES and (cells.kinds != self.kind).any():
            cells = as_numbers(cells)
        return cells, check_kinds(cells, self.kind, self.is_optional or may_lack)

    def store(self, cells: Cells, out: Array, width: int | None) -> None:
        """Like `Cells.numbers`, for every dtype."""
        if self.kind == INT:
            self._store_integers(cells, out, width)
            return
        if self.dtype == np.float32 and not isinstance(cells, ExactCells):
            cells.numbers(out, width)
            return
        counts = cells.counts
        if self.kind == BYTES:
            values = object_array(cells.strings())
        elif isinstance(cells, ExactCells):
            values = cells.values()
        else:
            values = np.empty(int(counts.sum()), np.float32)
            cells.numbers(values, None)
        if width is not None and (counts > width).any():
            values = values[
                np.arange(len(values)) - (counts.cumsum() - counts).repeat(counts) < width
            ]
            counts = np.minimum(counts, width)
        if self.kind == FLOAT:
            values = self._narrowed(values, counts)
        if len(values) == out.size:
            out.reshape(-1)[:] = values
        else:
            assert width is not None
            out.reshape(len(counts), width)[np.arange(width) < counts[:, None]] = values

    def _narrowed(self, values: Array, counts: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            cast = values.astype(self.dtype)
        lost = np.flatnonzero(np.isinf(cast) & np.isfinite(values))
        rows = np.searchsorted(counts.cumsum(), lost, "right").tolist()
        examples = dict(zip(rows, values[lost], strict=True))
        refuse(examples, lambda row: f"the value {examples[row]} does not fit {self.dtype}")
        return cast

    def _store_integers(self, cells: Cells, out: Array, width: int | None) -> None:
        if self._wraps:
            cells.numbers(out.view(INT64), width)  # every value's bits fit
            return
        is_bool = self.dtype.kind == "b"
        stored = out.view(np.uint8) if is_bool else out
        suspects: Sequence[int] = cells.numbers(stored, width)
        if is_bool and stored.max(initial=0) > 1:
            suspects = range(len(cells.counts))
        if suspects:
            advice = "; wrap=True keeps its bits" * (self.dtype == np.uint64)
            misfits = {row: self._misfits(cells.take([row]), width) for row in suspects}
            refuse(
                filter(misfits.get, misfits),
                lambda row: f"the value {misfits[row][0]} does not fit {self.dtype}{advice}",
            )

    def _misfits(self, cell: Cells, width: int | None) -> list[int]:
        if isinstance(cell, ExactCells):
            values = cell.values()
        else:
            cell.numbers(values := np.empty(int(cell.counts[0]), np.int64), None)
        limits = None if self.dtype.kind == "b" else np.iinfo(self.dtype)
        low, high = (limits.min, limits.max) if limits else (0, 1)
        return [value for value in values[:width].tolist() if not low <= value <= high]


class FixedColumn(ValueColumn):
    def __init__(self, name: str, stored_name: StoredName, spec: Fixed) -> None:
        super().__init__(name, stored_name, spec)
        self._shape, self._count = spec.shape, math.prod(spec.shape)
        self.values_a_step = self._count
        self.row_bytes = self._count * self.dtype.itemsize
        self.varies = self.kind == BYTES
        self.is_optional = spec.default is not None
        self._default = None
        if self.is_optional:
            # Left to broadcast: a whole row may be more than `memory`, which has yet to refuse it.
            given = fitted(spec.default, spec.dtype, "default")
            self._default = given.reshape(spec.shape) if given.size == self._count else given
        if self.dtype.kind in "iu" or self.dtype == np.float32:
            default = None if self._default is None else _period(self._default, spec.shape)
            is_signed = self.dtype.kind == "i" or spec.wrap
            layout = (self.kind, self._count, self.dtype.itemsize, is_signed)
            field = native_field(stored_name, *layout, default=default)
            self.direct = DirectFill(field, spec.shape, self.dtype)

    def build(self, cells: Cells, rows: Rows) -> Batch:
        cells, empty = self.checked(cells)
        miscounted = cells.counts != self._count
        refuse(
            miscounted if empty is None else miscounted & ~empty,
            lambda row: (
                f"it holds {cells.counts[row]} values, but shape {self._shape} needs "
                f"{self._count}; a None axis, Ragged and Padded allow any number"
            ),
        )
        out = rows.allocator.empty((len(cells.counts), *self._shape), self.dtype)
        self.store(cells, out, self._count)
        if empty is not None:
            out[empty] = self._default
        return {self.name: out}


class RaggedColumn(ValueColumn):
    is_optional = True

    def __init__(self, name: str, stored_name: StoredName, spec: Ragged) -> None:
        super().__init__(name, stored_name, spec)
        self._offsets = f"{name}_offsets"
        self.blanks[self._offsets] = 0

    def build(self, cells: Cells, rows: Rows) -> Batch:
        cells, _ = self.checked(cells)
        offsets = _offsets_of(cells.counts, rows.allocator)
        out = rows.allocator.empty((int(offsets[-1]),), self.dtype)
        self.store(cells, out, None)
        return {self.name: out, self._offsets: offsets}

    def weigh(self, sizes: FeatureSizes) -> ColumnWeight:
        strings = sizes.nbytes if self.kind == BYTES else 0
        return ColumnWeight(sizes.counts * self.dtype.itemsize + strings, (INT64.itemsize,))

    def only_row(self, batch: Batch) -> dict[str, Any]:
        return {self.name: batch[self.name]}

    def spread(self, batch: Batch, places: Array, size: int, allocator: Allocator) -> None:
        counts = np.zeros(size, np.int64)
        counts[places] = np.diff(batch[self._offsets])
        batch[self._offsets] = _offsets_of(counts, allocator)


class PaddedColumn(ValueColumn):
    is_optional = True
    values_a_step = 0

    def __init__(self, name: str, stored_name: StoredName, spec: Padded, lengths: str) -> None:
        super().__init__(name, stored_name, spec)
        self._sizes: list[int] = [] if spec.length is None else np.ravel(spec.length).tolist()
        self._truncate = spec.truncate
        self._lengths = lengths
        self.row_bytes = min(self._sizes, default=0) * self.dtype.itemsize
        self.blanks = {name: spec.value or self.blanks[name], lengths: 0}

    def build(self, cells: Cells, rows: Rows) -> Batch:
        cells, _ = self.checked(cells)
        width = int(cells.counts.max(initial=0))
        if self._sizes:
            limit = self._sizes[-1]
            if width > limit and not self._truncate:
                refuse(
                    cells.counts > limit,
                    lambda row: (
                        f"it holds {cells.counts[row]} values, more than the length of {limit}; "
                        "raise the length or pass truncate=True"
                    ),
                )
        width = self._width_for(width)
        count = len(cells.counts)
        out = filled(rows.allocator, (count, width), self.dtype, self.blanks[self.name])
        self.store(cells, out, width)
        lengths = np.minimum(cells.counts, width, out=rows.allocator.empty((count,), INT64))
        return {self.name: out, self._lengths: lengths}

    def weigh(self, sizes: FeatureSizes) -> ColumnWeight:
        row_bytes = self._width_for(sizes.most_values) * self.dtype.itemsize + INT64.itemsize
        return ColumnWeight(sizes.nbytes if self.kind == BYTES else 0, (row_bytes,))

    def _width_for(self, longest: int) -> int:
        limit = self._sizes[-1] if self._sizes else longest
        return next((size for size in self._sizes if size >= longest), limit)


def _period(default: Array, shape: tuple[int, ...]) -> bytes | None:
    """The bytes that the C repeats to fill a row, if repeating them does."""
    axes = tuple(itertools.dropwhile(lambda size: size == 1, default.shape))
    repeats = math.prod(shape) and axes == shape[len(shape) - len(axes) :]
    return default.tobytes() if repeats else None


def _offsets_of(counts: Array, allocator: Allocator) -> Array:
    offsets = allocator.empty((len(counts) + 1,), INT64)
    offsets[0] = 0
    np.cumsum(counts, out=offsets[1:])
    return offsets
