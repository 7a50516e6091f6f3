"""Columns made of a feature's list of values: `Fixed`, `Ragged` and `Padded`."""

import math
from typing import Any

import numpy as np

from ..arrays import Allocator, Array, Batch, object_array
from ..example import BYTES, FLOAT, INT, Slot
from ..specs import Fixed, Padded, Ragged, fitted
from .base import Column, Direct, Rows, check_kinds, filled, refuse
from .cells import Cells, cell_field

INT64 = np.dtype(np.int64)


class ValueColumn(Column):
    def __init__(self, name: str, slot: Slot, dtype: str) -> None:
        super().__init__(name, slot)
        self.dtype: np.dtype[Any] = np.dtype(object if dtype == "bytes" else dtype)
        self.kind = {"O": BYTES, "f": FLOAT}.get(self.dtype.kind, INT)
        self.blanks[name] = b"" if self.kind == BYTES else 0

    def store(self, cells: Cells, out: Array, width: int | None) -> None:
        """Like `Cells.numbers`, for every dtype."""
        if self.kind == INT:
            refuse(cells.numbers(out, width), lambda row: self._misfit(cells.take([row]), width))
            return
        if self.dtype == np.float32:
            cells.numbers(out, width)
            return
        counts = cells.counts
        if self.kind == BYTES:
            values = object_array(cells.strings())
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

    def _misfit(self, cell: Cells, width: int | None) -> str:
        values, limits = np.empty(int(cell.counts[0]), np.int64), np.iinfo(self.dtype)
        cell.numbers(values, None)
        value = next(v for v in values[:width].tolist() if not limits.min <= v <= limits.max)
        return f"the value {value} does not fit {self.dtype}"


class FixedColumn(ValueColumn):
    def __init__(self, name: str, slot: Slot, spec: Fixed) -> None:
        super().__init__(name, slot, spec.dtype)
        self._shape, self._count = spec.shape, math.prod(spec.shape)
        self.row_bytes = self._count * self.dtype.itemsize
        self.is_optional = spec.default is not None
        self._default = None
        if self.is_optional:
            self._default = np.resize(fitted(spec.default, spec.dtype, "default"), spec.shape)
        if self.kind == INT or self.dtype == np.float32:
            default = None if self._default is None else self._default.tobytes()
            layout = (self.kind, self._count, self.dtype.itemsize, self.dtype.kind == "i")
            self.direct = Direct(
                (*cell_field(slot)[:2], *layout, b"", default), spec.shape, self.dtype
            )

    def build(self, cells: Cells, rows: Rows) -> Batch:
        empty = check_kinds(cells, self.kind, self.is_optional)
        miscounted = cells.counts != self._count
        refuse(
            miscounted if empty is None else miscounted & ~empty,
            lambda row: (
                f"it holds {cells.counts[row]} values, but shape {self._shape} needs "
                f"{self._count}; Ragged and Padded allow any number"
            ),
        )
        out = rows.allocator.empty((len(cells.counts), *self._shape), self.dtype)
        self.store(cells, out, self._count)
        if empty is not None:
            out[empty] = self._default
        return {self.name: out}


class RaggedColumn(ValueColumn):
    is_optional = True

    def __init__(self, name: str, slot: Slot, spec: Ragged) -> None:
        super().__init__(name, slot, spec.dtype)
        self._offsets = f"{name}_offsets"
        self.blanks[self._offsets] = 0

    def build(self, cells: Cells, rows: Rows) -> Batch:
        check_kinds(cells, self.kind, optional=True)
        offsets = _offsets_of(cells.counts, rows.allocator)
        out = rows.allocator.empty((int(offsets[-1]),), self.dtype)
        self.store(cells, out, None)
        return {self.name: out, self._offsets: offsets}

    def only_row(self, batch: Batch) -> dict[str, Any]:
        return {self.name: batch[self.name]}

    def spread(self, batch: Batch, places: Array, size: int, allocator: Allocator) -> None:
        counts = np.zeros(size, np.int64)
        counts[places] = np.diff(batch[self._offsets])
        batch[self._offsets] = _offsets_of(counts, allocator)


class PaddedColumn(ValueColumn):
    is_optional = True

    def __init__(self, name: str, slot: Slot, spec: Padded, lengths: str) -> None:
        super().__init__(name, slot, spec.dtype)
        self._sizes: list[int] = [] if spec.length is None else np.ravel(spec.length).tolist()
        self._truncate = spec.truncate
        self._lengths = lengths
        self.row_bytes = min(self._sizes, default=0) * self.dtype.itemsize
        self.blanks = {name: spec.value or self.blanks[name], lengths: 0}

    def build(self, cells: Cells, rows: Rows) -> Batch:
        check_kinds(cells, self.kind, optional=True)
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
            width = next((size for size in self._sizes if size >= width), limit)
        count = len(cells.counts)
        out = filled(rows.allocator, (count, width), self.dtype, self.blanks[self.name])
        self.store(cells, out, width)
        lengths = np.minimum(cells.counts, width, out=rows.allocator.empty((count,), INT64))
        return {self.name: out, self._lengths: lengths}


def _offsets_of(counts: Array, allocator: Allocator) -> Array:
    offsets = allocator.empty((len(counts) + 1,), INT64)
    offsets[0] = 0
    np.cumsum(counts, out=offsets[1:])
    return offsets
