"""The column for `EncodedImage`."""

import math
from typing import Any

import numpy as np

from ..arrays import ARRAY_BYTES, Array, Batch
from ..example import StoredName
from ..images.crops import row_keys
from ..images.filling import ImageFiller, header_size
from ..images.resize import Resizer
from ..specs import STORED, EncodedImage
from .base import (
    POINTER_BYTES,
    Column,
    ColumnWeight,
    FeatureSizes,
    Rows,
    UnfitRows,
    check_one_string,
)
from .cells import Cells


class PixelColumn(Column):
    """Decodes one file a row, to `size` pixels of `pixel_bytes` each."""

    is_slow = True

    def lay_out(self, size: Any, pixel_bytes: int, empty: Array) -> None:
        """`empty` is a row with no pixels."""
        self._size, self._pixel_bytes = size, pixel_bytes
        if size == STORED:
            self.blanks[self.name] = empty
        elif size:
            self.row_bytes = math.prod(size) * pixel_bytes

    def weigh(self, sizes: FeatureSizes) -> ColumnWeight:
        return self.weigh_like(sizes, [sizes])

    def weigh_like(self, sizes: FeatureSizes, images: list[FeatureSizes]) -> ColumnWeight:
        """Rows have the size of `images`. The files are copied out of their records."""
        if self._size != STORED:
            pixels = 0 if self._size else max(_pixels(each.first_string()) for each in images)
            return ColumnWeight(sizes.nbytes, (self.row_bytes or pixels * self._pixel_bytes,))
        in_all = sum(each.sum_over_headers(_pixels) for each in images)
        in_one = -(-in_all // np.maximum(sum(each.values for each in images), 1))
        own = sizes.nbytes + sizes.values * in_one * self._pixel_bytes
        return ColumnWeight(own, (POINTER_BYTES + ARRAY_BYTES,))


class ImageColumn(PixelColumn):
    def __init__(self, name: str, stored_name: StoredName, spec: EncodedImage) -> None:
        super().__init__(name, stored_name)
        self.spec = spec
        self._filler = ImageFiller(spec, f"The column {name!r}")
        empty = np.empty(Resizer(spec).shape(0, 0), spec.dtype)
        self.lay_out(spec.size, spec.channels * empty.itemsize, empty)

    def build(self, cells: Cells, rows: Rows) -> Batch:
        check_one_string(cells)
        keys = row_keys(self.spec, rows.key, rows.places)
        images, causes = self._filler.fill(cells.strings(), keys, rows.allocator, rows.mapper)
        if causes:
            raise UnfitRows(causes)
        return {self.name: images}


def _pixels(head: bytes | memoryview) -> int:
    return math.prod(header_size(bytes(head)) or [0])
