"""Arrays that cross an Example with their dtype, which is how `Slices` keeps its values exact.

An Example's numbers are int64 or float32, and a feature cannot be both numbers and raw bytes. A
typed array is three strings: a mark, the dtype and the bytes. It reads as either.
"""

import re

import numpy as np

from ..arrays import Array
from ..example import BYTES, DTYPE_OF_KIND, FLOAT, INT, STEPS, StoredFeature
from .cells import Cells, PortableCells

_MARK = b"\0prefetchd typed array\0"
_STRINGS = 3
_DTYPE = re.compile(rb"\|b1|[<>|][iu][1248]|[<>]f(?:[248]|%d)" % np.dtype(np.longdouble).itemsize)


class ExactCells(PortableCells):
    """Cells whose numbers may be of any dtype."""

    def values(self) -> Array:
        """All of them end to end, in a dtype that holds them."""
        return np.concatenate([cell.values for cell in self.stored if len(cell.values)] or [[]])


def typed_array(array: Array) -> list[bytes]:
    return [_MARK, array.dtype.str.encode(), array.tobytes()]


def as_numbers(cells: Cells) -> Cells:
    """`cells` with each typed array as its numbers."""
    if not (arrays := _typed_arrays(cells)):
        return cells
    stored = {
        row: StoredFeature(FLOAT if a.dtype.kind == "f" else INT, a) for row, a in arrays.items()
    }
    return _with_rows(cells, stored)


def as_raw_bytes(cells: Cells) -> Cells:
    """`cells` with each typed array as one string."""
    if not (arrays := _typed_arrays(cells)):
        return cells
    return _with_rows(
        cells, {row: StoredFeature(BYTES, [a.tobytes()]) for row, a in arrays.items()}
    )


def _typed_arrays(cells: Cells) -> dict[int, Array]:
    if not (is_string := cells.kinds == BYTES).any():
        return {}
    rows = np.flatnonzero(is_string & (cells.counts == _STRINGS)).tolist()
    strings, arrays = iter(cells.take(rows).strings() if rows else ()), {}
    for row, mark, name, data in zip(rows, strings, strings, strings, strict=True):
        if mark == _MARK and _DTYPE.fullmatch(name):
            dtype = np.dtype(name.decode())
            if len(data) % dtype.itemsize == 0:
                arrays[row] = np.frombuffer(data, dtype)
    return arrays


def _with_rows(cells: Cells, rows: dict[int, StoredFeature]) -> ExactCells:
    return ExactCells([rows.get(row) or stored_cell(cells, row) for row in range(len(cells.kinds))])


def stored_cell(cells: Cells, row: int) -> StoredFeature:
    """One cell, parsed. In a `Mix`, a batch may have cells of either path."""
    if isinstance(cells, PortableCells):
        return cells.stored[row]
    kind, cell = int(cells.kinds[row]), cells.take([row])
    if kind == STEPS:
        steps = cell.steps()
        return StoredFeature(kind, [stored_cell(steps, step) for step in range(len(steps.kinds))])
    if kind not in (INT, FLOAT):
        return StoredFeature(kind, cell.strings() if kind == BYTES else [])
    values = np.empty(int(cell.counts[0]), DTYPE_OF_KIND[kind])
    cell.numbers(values, None)
    return StoredFeature(kind, values)
