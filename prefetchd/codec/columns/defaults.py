"""The column for a `Raw` with a default."""

import numpy as np

from ..arrays import Batch
from ..example import ABSENT, UNSET
from .base import Column, ColumnWeight, FeatureSizes, Rows, UnfitRows, filled
from .cells import Cells


class DefaultedColumn(Column):
    """Builds `inner` from the rows that have its feature, and gives `default` to the others."""

    is_optional = True

    def __init__(self, inner: Column, default: object) -> None:
        super().__init__(inner.name, inner.stored_name)
        self._inner = inner
        # Where the shape varies, the default is the same empty array as a blank.
        self._default = inner.blanks[inner.name] if default == () else default
        self.blanks, self.companions = inner.blanks, inner.companions
        self.is_slow, self.expands = inner.is_slow, inner.expands
        self.row_bytes, self.varies = inner.row_bytes, inner.varies

    def build(self, cells: Cells, rows: Rows) -> Batch:
        present = np.flatnonzero((cells.kinds != ABSENT) & (cells.kinds != UNSET))
        if len(present) == len(cells.kinds):
            return self._inner.build(cells, rows)
        some = rows._replace(
            places=np.asarray(rows.places)[present],
            cells={name: rows.cells[name].take(present) for name in self.companions},
        )
        try:
            values = self._inner.build(cells.take(present), some)[self.name]
        except UnfitRows as unfit:
            raise UnfitRows({int(present[row]): why for row, why in unfit.causes.items()}) from None
        shape = (len(cells.kinds), *values.shape[1:])
        out = filled(rows.allocator, shape, values.dtype, self._default)
        out[present] = values
        return {self.name: out}

    def weigh(self, sizes: FeatureSizes) -> ColumnWeight:
        return self._inner.weigh(sizes)
