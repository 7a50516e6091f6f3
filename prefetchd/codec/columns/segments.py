"""The columns of `Packed`. They read the Examples that `codec/packed_rows.py` makes of its rows."""

import numpy as np

from ..arrays import Batch
from ..example import StoredName
from ..specs import Features, Fixed, Ragged
from .base import Column, DirectFill, Rows
from .cells import Cells, native_field
from .values import FixedColumn

# Each has its kind of field in `native/example.h`.
SEGMENT_COLUMNS = {"segment_ids": 8, "positions": 9}

_INT32 = np.dtype(np.int32)


def packed_columns(features: Features, row_length: int) -> list[Column]:
    """A row holds each column under the column's own name."""
    columns: list[Column] = []
    for name, spec in features.items():
        assert isinstance(spec, Ragged)
        row = Fixed(spec.dtype, (row_length,), wrap=spec.wrap)
        columns.append(FixedColumn(name, StoredName(name), row))
    return columns + [PackedSegmentColumn(name, row_length) for name in SEGMENT_COLUMNS]


class PackedSegmentColumn(Column):
    """A row stores a number for each run of values: twice their count, and 1 more for padding."""

    varies = False

    def __init__(self, name: str, row_length: int) -> None:
        super().__init__(name, stored_name := StoredName(name))
        self._row_length = row_length
        self.row_bytes = row_length * _INT32.itemsize
        field = native_field(stored_name, SEGMENT_COLUMNS[name], row_length, _INT32.itemsize, True)
        self.direct = DirectFill(field, (row_length,), _INT32)

    def build(self, cells: Cells, rows: Rows) -> Batch:
        cells.numbers(runs := np.empty(int(cells.counts.sum()), np.int64), None)
        counts, is_real = runs // 2, runs % 2 == 0
        if self.name == "positions":
            values = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        else:
            before = np.concatenate([[0], is_real.cumsum()])
            firsts = cells.counts.cumsum() - cells.counts
            values = np.repeat(before[1:] - np.repeat(before[firsts], cells.counts), counts)
        out = rows.allocator.empty((len(cells.counts), self._row_length), _INT32)
        out.reshape(-1)[:] = values * np.repeat(is_real, counts)
        return {self.name: out}
