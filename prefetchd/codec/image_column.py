"""The column for `EncodedImage`, and its crops and flips."""

import dataclasses
import math

import numpy as np

from .arrays import Batch
from .cells import Cells
from .column import Column, Rows, Unfit, check_one_string
from .example import Slot
from .hashing import derive, draw
from .image_resize import Box, Resizer
from .images import BadImage, ImageDecoder
from .specs import EncodedImage

_CROP_ATTEMPTS = 10
# The counters in an image's stream of random numbers. Attempts at a crop take two each.
_FLIP, _TOP, _LEFT, _FIRST_ATTEMPT = 1, 2, 3, 4


class ImageColumn(Column):
    is_slow = True

    def __init__(self, name: str, slot: Slot, spec: EncodedImage) -> None:
        super().__init__(name, slot)
        self._spec = spec
        self._dtype = np.dtype(spec.dtype)
        self._resizer = Resizer(spec)
        self._is_random = spec.flip or spec.crop == "random"
        self.row_bytes = math.prod(spec.size or [0]) * spec.channels * self._dtype.itemsize

    def build(self, cells: Cells, rows: Rows) -> Batch:
        check_one_string(cells)
        spec, decoder, files = self._spec, ImageDecoder(self._spec), cells.strings()
        size, out, causes = spec.size, None, {}
        for row, data in enumerate(files):
            try:
                pixels = decoder.decode(data)
            except BadImage as error:
                causes[row] = str(error)
                continue
            height, width, _ = pixels.shape
            size = size or (height, width)
            if not spec.size and size != (height, width):
                causes[row] = self._differing((height, width), size)
            if causes:
                continue
            if out is None:
                out = rows.allocator.empty((len(files), *self._resizer.shape(*size)), self._dtype)
            key = derive(rows.key, int(rows.places[row])) if self._is_random else 0
            flip = spec.flip and draw(key, _FLIP) >> 63 == 1
            self._resizer.resize(pixels, crop_box(spec, height, width, key), flip, out[row])
        if causes:
            raise Unfit(causes)
        if out is None:
            out = rows.allocator.empty((0, *self._resizer.shape(*size or (0, 0))), self._dtype)
        return {self.name: out}

    def _differing(self, size: tuple[int, int], first: tuple[int, int]) -> str:
        return (
            f"the image's (height, width) is {size}, but the first in its batch has {first}; "
            f"resize them with {dataclasses.replace(self._spec, size=first)!r}"
        )


def crop_box(spec: EncodedImage, height: int, width: int, key: int = 0) -> Box:
    """The part of an image that is resized. `key` decides a random crop."""
    if spec.crop is None:
        return Box(0, 0, height, width)
    if spec.crop == "center":
        return _middle(height, width, spec.size[1] / spec.size[0], spec.crop_fraction)

    def uniform(counter: int, low: float, high: float) -> float:
        return low + (high - low) * (draw(key, counter) >> 11) / 2**53

    narrowest, widest = spec.crop_ratio
    for counter in range(_FIRST_ATTEMPT, _FIRST_ATTEMPT + 2 * _CROP_ATTEMPTS, 2):
        area = height * width * uniform(counter, *spec.crop_area)
        ratio = narrowest * (widest / narrowest) ** uniform(counter + 1, 0, 1)
        high, wide = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < high <= height and 0 < wide <= width:
            top, left = draw(key, _TOP) % (height - high + 1), draw(key, _LEFT) % (width - wide + 1)
            return Box(top, left, high, wide)
    return _middle(height, width, min(max(width / height, narrowest), widest), 1)


def _middle(height: int, width: int, ratio: float, fraction: float) -> Box:
    high = max(1, round(min(height, width / ratio) * fraction))
    wide = max(1, round(min(width, height * ratio) * fraction))
    return Box((height - high) // 2, (width - wide) // 2, high, wide)
