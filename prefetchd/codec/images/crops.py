"""Which part of an image is shown, and whether it is mirrored."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ..hashing import derive, draw
from ..specs import STORED, EncodedImage
from .resize import Box

Size = tuple[int, int]

_CROP_ATTEMPTS = 10
# The counters in an image's stream of random numbers. Attempts at a crop take two each.
_FLIP, _TOP, _LEFT, _FIRST_ATTEMPT = 1, 2, 3, 4


class Placement(NamedTuple):
    """`part` of an image is resized to `place` in its row, and mirrored there if `flip`."""

    part: Box
    flip: bool
    place: Box


def row_keys(spec: EncodedImage, key: int, places: Iterable[int]) -> list[int]:
    """What decides the crop and flip at each of these places in the batch with this key."""
    if not spec.flip and spec.crop != "random":
        return [0 for _ in places]
    view = (spec.view,) if spec.view else ()
    return [derive(key, int(place), *view) for place in places]


def placement(spec: EncodedImage, height: int, width: int, key: int) -> Placement:
    high, wide = (height, width) if spec.size in (None, STORED) else spec.size
    place = _middle(high, wide, width / height, 1) if spec.crop == "pad" else Box(0, 0, high, wide)
    flip = spec.flip and draw(key, _FLIP) >> 63 == 1
    return Placement(crop_box(spec, height, width, key), flip, place)


def crop_box(spec: EncodedImage, height: int, width: int, key: int) -> Box:
    """The part of an image that is resized. `key` decides a random crop."""
    if spec.crop in (None, "pad"):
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
