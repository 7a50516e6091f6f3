"""Takes masks and boxes through what happens to their image."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..specs import EncodedImage
from .crops import Placement, Size, placement
from .decoding import TURNS, turned
from .filling import header_size
from .formats import orientation


class Geometry(NamedTuple):
    """An image is turned by an EXIF orientation, then has `size`, and is placed in its row."""

    turn: int
    size: Size
    placement: Placement


def geometry_of(spec: EncodedImage, data: bytes, key: int) -> Geometry | None:
    """From the file's header. None if that cannot be read."""
    if not (size := header_size(data)):
        return None
    turn = orientation(data) if spec.upright else 1
    if TURNS[turn][0]:
        size = size[1], size[0]
    return Geometry(turn, size, placement(spec, *size, key))


def nearest_values(values: Array, geometry: Geometry) -> Array:
    """The mask's value under the centre of each pixel in the image's place."""
    turn, (height, width), (part, flip, place) = geometry
    values = turned(values, turn)
    rows = _nearest(part.top, part.height, height, place.height, values.shape[0])
    columns = _nearest(part.left, part.width, width, place.width, values.shape[1])
    picked: Array = values.take(rows, 0).take(columns[::-1] if flip else columns, 1, mode="clip")
    return picked


def moved_boxes(
    boxes: Array, geometries: list[Geometry], counts: Array, row_size: Size | None
) -> Array:
    """`(n, 4)` boxes on stored images, `counts` on each, as they lie in the images' rows."""
    numbers = [
        (TURNS[turn][0], flip, *TURNS[turn][1:], *size, *part, *place, *(row_size or size))
        for turn, size, (part, flip, place) in geometries
    ]
    # Each of these is a pair, and all but the first are down and then across.
    pairs = np.repeat(np.array(numbers, np.float64), counts, axis=0).reshape(len(boxes), -1, 1, 2)
    switches, steps, size, start, length, offset, extent, whole = pairs.swapaxes(0, 1)
    corners = boxes.reshape(-1, 2, 2).astype(np.float64)
    corners = np.where(switches[..., :1], corners[..., ::-1], corners)
    corners = np.where(steps < 0, 1 - corners[:, ::-1], corners)
    corners = ((corners * size - start) / length).clip(0, 1)
    corners = np.where(switches * (0, 1), 1 - corners[:, ::-1], corners)
    moved: Array = (corners * extent + offset) / whole
    return moved.reshape(-1, 4)


def _nearest(start: int, length: int, whole: int, count: int, stored: int) -> Array:
    """`count` even places in a part of the image's side, on a mask's side of `stored` pixels."""
    first, step = (2 * start * count + length) * stored, 2 * length * stored
    return np.arange(first, first + count * step, step) // (2 * count * whole)
