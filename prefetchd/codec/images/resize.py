"""Bilinear resizing with half-pixel centres, as TensorFlow's. Native and portable twins.

Both work in whole numbers, so they give the same pixels on every CPU. Rows are blended first,
keeping 7 bits of fraction, and then columns, with weights of 14 bits. Pixels of more than
8 bits are blended in float32.
"""

from typing import NamedTuple

import numpy as np

from ... import native
from ..arrays import Array
from ..specs import EncodedImage

_WEIGHT_BITS = 14
_SPARE_BITS = 7


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Resizer:
    """Turns part of a decoded image into a row of a batch, with a spec's type and layout."""

    def __init__(self, spec: EncodedImage) -> None:
        self._spec = spec
        self._is_wide = spec.dtype == "uint16" or spec.bitcast
        self.is_native = native.enabled() and not self._is_wide
        self._levels = _levels(spec)

    def shape(self, height: int, width: int) -> tuple[int, int, int]:
        """Of a row that shows this many pixels."""
        channels = self._spec.channels
        return (channels, height, width) if self._spec.channels_first else (height, width, channels)

    def layout(self, height: int, width: int) -> tuple[int, int, int, bool, bool, bytes]:
        """The same, as the C extension takes it."""
        spec, levels = self._spec, self._levels.tobytes()
        return height, width, spec.channels, spec.antialias, spec.channels_first, levels

    def resize(
        self, pixels: Array, box: Box, flip: bool, out: Array, place: Box | None = None
    ) -> None:
        """`pixels` are as `ImageDecoder` gives them. Outside `place`, `out` gets zeros."""
        spec = self._spec
        height, width = out.shape[1:] if spec.channels_first else out.shape[:2]
        if place and place[2:] != (height, width):
            self.resize(pixels, box, flip, inner := np.empty(self.shape(*place[2:]), out.dtype))
            out.fill(0)
            out[(slice(None),) * spec.channels_first + place.slices] = inner
            return
        if self.is_native:
            native.ext.resize(pixels, pixels.shape, box, flip, out, self.layout(height, width))
            return
        if self._is_wide:
            values = _resized_wide(pixels[box.slices], height, width, spec.antialias)
            values = values[..., : spec.channels]
        else:
            values = pixels[box.slices][..., : spec.channels]
            values = _blend(values, height, spec.antialias, _WEIGHT_BITS - _SPARE_BITS)
            values = values.swapaxes(0, 1)
            values = _blend(values, width, spec.antialias, _WEIGHT_BITS + _SPARE_BITS)
            values = values.swapaxes(0, 1)
        values = values[:, ::-1] if flip else values
        if self._levels.size:
            values = self._levels[np.arange(spec.channels), values]
        out[...] = values.transpose(2, 0, 1) if spec.channels_first else values


def _levels(spec: EncodedImage) -> Array:
    """The float that each byte of each channel becomes."""
    if spec.dtype != "float32" or spec.bitcast:
        return np.empty(0, np.float32)
    # TensorFlow multiplies, and dividing by 255 gives other bits.
    unit = np.arange(256, dtype=np.float32) * np.float32(1 / 255)
    mean = np.array(spec.mean or 0, np.float32).reshape(-1, 1)
    std = np.array(spec.std or 1, np.float32).reshape(-1, 1)
    return (np.tile(unit, (spec.channels, 1)) - mean) / std


def _blend(values: Array, count: int, antialias: bool, dropped_bits: int) -> Array:
    """`values` with `count` places along the first axis."""
    places, heights = _taps(len(values), count, antialias)
    # Rounding the running sums makes the weights add up to exactly one.
    running = heights.cumsum(axis=1)
    rounded = ((running << _WEIGHT_BITS) + running[:, -1:] // 2) // running[:, -1:]
    weights = np.diff(rounded, prepend=0).astype(np.int32)
    sums = np.full((count, *values.shape[1:]), 1 << (dropped_bits - 1), np.int32)
    for tap in range(places.shape[1]):
        sums += values[places[:, tap]] * weights[:, tap, None, None]
    return sums >> dropped_bits


def _resized_wide(pixels: Array, height: int, width: int, antialias: bool) -> Array:
    _, source_width, depth = pixels.shape
    rows = _blend_wide(pixels.reshape(1, len(pixels), -1), height, antialias)
    values = _blend_wide(rows.reshape(height, source_width, depth), width, antialias)
    if values.dtype != pixels.dtype:
        np.rint(values, out=values).clip(0, 65_535, out=values)
    return values.astype(pixels.dtype, copy=False)


def _blend_wide(values: Array, count: int, antialias: bool) -> Array:
    """`values` with `count` places along the middle of its three axes."""
    outer, source, inner = values.shape
    if count == source:  # so that every bit is kept
        return values
    places, heights = _taps(source, count, antialias)
    weights = (heights / heights.sum(axis=1, keepdims=True)).astype(np.float32)
    sums = np.zeros((outer, count, inner), np.float32)
    if native.enabled():
        values = np.ascontiguousarray(values)
        native.ext.blend(values, values.shape, values.itemsize == 4, count, places, weights, sums)
        return sums
    with np.errstate(invalid="ignore", over="ignore"):
        for tap in range(places.shape[1]):
            weighted = values[:, places[:, tap]] * weights[:, tap, None]
            weighted[:, weights[:, tap] == 0] = 0  # a NaN or an infinity there must not spread
            sums += weighted
    return sums


def _taps(source: int, count: int, antialias: bool) -> tuple[Array, Array]:
    """For each of `count` places, the source places under a triangle there, and its heights."""
    # In 1 / (2 * count) of a source pixel, every centre is a whole number.
    radius = 2 * (max(source, count) if antialias else count)
    centres = (2 * np.arange(count)[:, None] + 1) * source
    first = np.maximum((centres - radius + count) // (2 * count), 0)
    places = first + np.arange(-(-radius // count))
    heights = np.maximum(radius - abs((2 * places + 1) * count - centres), 0) * (places < source)
    return np.minimum(places, source - 1), heights
