"""The dtype and shape of `tobytes()` data, as far as there is evidence for them."""

import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...codec.arrays import Array
from ...codec.specs import Raw
from ...storage.sources.base import spread_over
from .guess import Guess
from .stated_shapes import StatedShape

_MOST_OPENED = 64
_HEAD_BYTES = 1 << 16
_MOST_INFLATED_BYTES = 256 << 20  # of a feature's strings together
_MOST_INFLATED_STRING_BYTES = 64 << 20
_LEAST_SIDE = 16
_LEAST_FLOATS = 4
_MOST_CHANNELS = 4  # unless the sizes vary, and so rule out chance

_NO_SHAPE = (
    "Nothing in the records gives the shape, so the array is flat. Put in the dtype and shape "
    "that it was written with."
)


class _Contents(NamedTuple):
    sizes: Array  # of every string
    heads: list[bytes]  # the starts of some
    compression: str | None = None


def guess_raw(values: Sequence[bytes], shapes: Iterable[StatedShape]) -> Guess:
    heads = [value[:_HEAD_BYTES] for value in spread_over(values, _MOST_OPENED)]
    return _array(_Contents(np.array(list(map(len, values))), heads), shapes)


def is_zlib(value: bytes) -> bool:
    """Its header is two bytes, which other data has by chance, so some of it is inflated too."""
    inflater = zlib.decompressobj()
    try:
        return bool(inflater.decompress(value, 1024)) or inflater.eof
    except zlib.error:
        return False


def guess_zlib(values: Sequence[bytes], shapes: Iterable[StatedShape]) -> Guess:
    """Inflates every string, since only that gives its size."""
    opened = set(spread_over(range(len(values)), _MOST_OPENED))
    sizes, heads, room = [], [], _MOST_INFLATED_BYTES
    for at, value in enumerate(values):
        inflater, most = zlib.decompressobj(), min(room, _MOST_INFLATED_STRING_BYTES)
        try:
            content = inflater.decompress(value, most + 1)
        except zlib.error:
            content = b""
        if len(content) > most:
            remark = 'It is too large to look into. Raw with compression="zlib" inflates it.'
            return Guess("zlib data", None, (remark,))
        if not inflater.eof or inflater.unused_data:
            return Guess("zlib data, some of it damaged or something else")
        room -= len(content)
        sizes.append(len(content))
        if at in opened:
            heads.append(content[:_HEAD_BYTES])
    found = _array(_Contents(np.array(sizes), heads, "zlib"), shapes)
    return found._replace(seems=f"zlib data that holds {found.seems}")


def _array(contents: _Contents, shapes: Iterable[StatedShape]) -> Guess:
    def raw(dtype: str, shape: Any) -> Raw:
        return Raw(dtype, shape, compression=contents.compression)

    for stated in shapes:
        if fit := _fit(contents, stated):
            dtype, shape = fit
            names = [stated.names] if isinstance(stated.names, str) else stated.names
            seems = f"a raw array shaped by {', '.join(map(repr, names))}, perhaps of {dtype}"
            return Guess(seems, raw(dtype, shape))
    size, unit = int(contents.sizes.max()), int(np.gcd.reduce(contents.sizes))
    dtype = _evident_dtype(contents.heads, unit) or "uint8"
    if contents.sizes.min() < size:
        if dtype == "uint8" and not contents.compression:
            return Guess("binary data")
        seems = f"raw arrays of differing sizes, perhaps of {dtype}"
        return Guess(seems, raw(dtype, (None,)), (_NO_SHAPE,))
    count = size // np.dtype(dtype).itemsize
    if count == 1:
        return Guess(f"a raw number, perhaps {dtype}", raw(dtype, ()))
    if square := _square_picture(contents.heads, dtype, count):
        return Guess(f"raw pixels, perhaps {dtype} {square}", raw(dtype, square))
    seems = (
        "a raw array of unknown type" if dtype == "uint8" else f"a raw array, perhaps of {dtype}"
    )
    return Guess(seems, raw(dtype, (count,)), (_NO_SHAPE,))


def _fit(contents: _Contents, stated: StatedShape) -> tuple[str, Any] | None:
    """The dtype and shape, if the stated one accounts for the size of every string."""
    counts = stated.axes.prod(axis=1, dtype=np.float64)  # which cannot overflow
    if not counts.max() or stated.axes.max() >= 1 << 31:
        return None
    unit = int(contents.sizes.max() // counts.max())
    if not unit or (counts * unit != contents.sizes).any():
        return None
    dtype = _evident_dtype(contents.heads, unit)
    is_constant = bool((stated.axes == stated.axes[0]).all())
    shape = tuple(stated.axes[0].tolist()) if is_constant else stated.names
    # A feature with the whole shape leaves no place for channels, unless it can be written out.
    may_add_channels = not isinstance(stated.names, str) or (is_constant and unit == 3)
    if not (stated.lacks_channels and may_add_channels):
        if dtype is None or np.dtype(dtype).itemsize != unit:
            dtype = {1: "uint8", 2: "uint16", 4: "int32", 8: "int64"}.get(unit)
        return (dtype, shape) if dtype else None
    dtype = dtype or ("uint16" if unit in (2, 6) else "uint8")
    channels = unit // np.dtype(dtype).itemsize
    if channels > _MOST_CHANNELS and counts.min() == counts.max():
        return None
    return dtype, (*shape, channels)


def _evident_dtype(heads: Sequence[bytes], unit: int) -> str | None:
    """A type whose size divides `unit`, and as which the bytes are ordinary numbers."""
    stored = b"".join(heads)
    for dtype in ("float32", "float64", "int64", "int32"):
        if not unit or unit % np.dtype(dtype).itemsize:
            continue
        values = np.frombuffer(stored, dtype)
        if values.dtype.kind == "i":
            is_scalar = unit == values.itemsize == len(heads[0])
            if (is_scalar or values.any()) and ((values >= -1) & (values < 1 << 16)).all():
                return dtype
            continue
        # Other bytes, read as floats, are now and then huge, tiny or not numbers.
        with np.errstate(invalid="ignore"):
            sizes = np.abs(values[values != 0])
            if len(sizes) >= _LEAST_FLOATS and ((sizes > 2.0**-39) & (sizes < 2.0**30)).all():
                return dtype
    return None


def _square_picture(heads: Sequence[bytes], dtype: str, count: int) -> tuple[int, int, int] | None:
    """A size that suits a square is no evidence. Rows that are like the next in each string are."""
    for channels in (3, 1):
        side = math.isqrt(count // channels)
        if side >= _LEAST_SIDE and side * side * channels == count:
            rows = [np.frombuffer(head, dtype).astype(np.float32) for head in heads]
            if _has_rows_of(np.array(rows), side, channels, count):
                return side, side, channels
    return None


def _has_rows_of(values: Array, width: int, channels: int, count: int) -> bool:
    def change(distance: int) -> Array:
        """For each string, between values that are this far apart."""
        mean: Array = np.abs(values[:, distance:] - values[:, :-distance]).mean(axis=1)
        return mean

    row = width * channels
    if values.shape[1] < 4 * row:
        return False
    below, aslant = change(row), (change(row - 2 * channels) + change(row + 2 * channels)) / 2
    is_colour = change(3).mean() < change(2).mean()
    rivals = (
        n for n in range(row // 4, 2 * row) if n != row and n >= _LEAST_SIDE and not count % n
    )
    return bool(
        (below <= aslant).all()
        and below.mean() < 0.9 * aslant.mean()
        and (channels == 3 or not is_colour)
        and all(below.mean() < change(rival).mean() for rival in rivals)
    )
