"""The column for `EncodedImage`."""

import math

import numpy as np

from ..arrays import Batch
from ..example import StoredName
from ..images.crops import row_keys
from ..images.decoding import stated_pixels
from ..images.filling import ImageFiller
from ..specs import STORED, EncodedImage
from .base import Column, Rows, Sizes, Unfit, Weight, check_one_string
from .cells import Cells


class ImageColumn(Column):
    is_slow = True

    def __init__(self, name: str, stored_name: StoredName, spec: EncodedImage) -> None:
        super().__init__(name, stored_name)
        self.spec = spec
        self._filler = ImageFiller(spec, f"The column {name!r}")
        self._pixel_bytes = spec.channels * np.dtype(spec.dtype).itemsize
        if spec.size not in (None, STORED):
            self.row_bytes = math.prod(spec.size) * self._pixel_bytes

    def build(self, cells: Cells, rows: Rows) -> Batch:
        check_one_string(cells)
        keys = row_keys(self.spec, rows.key, rows.places)
        images, causes = self._filler.fill(cells.strings(), keys, rows.allocator, rows.mapper)
        if causes:
            raise Unfit(causes)
        return {self.name: images}

    def weigh(self, sizes: Sizes) -> Weight:
        """The files are copied out of their records to be decoded."""
        row_bytes = self.row_bytes or stated_pixels(sizes.first_string()) * self._pixel_bytes
        return Weight(sizes.nbytes, (row_bytes,))
