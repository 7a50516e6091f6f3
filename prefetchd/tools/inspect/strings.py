"""What a feature's strings seem to be, and the spec that would read them."""

import collections
import contextlib
import io
import math
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...codec import tensors
from ...codec.images.formats import image_format
from ...codec.sizes import format_bytes
from ...codec.sniffing import recognise
from ...codec.specs import EncodedImage, Raw, SerializedTensor, Spec
from ...storage.sources.base import spread_over

_MOST_OPENED = 64
_MOST_SNIFFED = 2048
_USUAL_SIDE = 224
_LEAST_SIDE = 16
_LEAST_FLOATS = 4
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f]")
_BASE64 = re.compile(rb"[A-Za-z0-9+/_-]{256,}={0,2}")


class Guess(NamedTuple):
    seems: str
    spec: Spec | None = None  # that reads any one of the strings
    are_images: bool = False  # most of them


def as_text(value: bytes) -> str | None:
    """The text, unless the bytes are plainly something else."""
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return None
    return None if _CONTROL.search(text) else text


def describe(value: bytes) -> str:
    """One string that is not text, in a few words."""
    what = recognise(value)
    if kind := image_format(value):
        header = _image_header(value)
        what = f"{kind} image" + (f", {header[0]} high and {header[1]} wide" if header else "")
    elif tensor := tensors.describe_tensor(value):
        what = f"tensor of {tensor[0]} {tensor[1][:8]}"
    elif what in (None, "text"):
        what = value[:8].hex(" ") + " ..." * (len(value) > 8)
    return f"{format_bytes(len(value))}: {what}"


def guess(values: Sequence[bytes], sides: Sequence[tuple[int, int]] = ()) -> Guess:
    """`sides` are the heights and widths that other features state."""
    if not (filled := [value for value in values if value]):
        return Guess("empty")
    some = spread_over(filled, _MOST_SNIFFED)
    if 2 * sum(image_format(value) is not None for value in some) >= len(some):
        return _images(values)
    sizes = set(map(len, values))
    if tensor := _tensors(spread_over(filled, _MOST_OPENED), is_even=len(sizes) == 1):
        return tensor
    if all(as_text(value[:1024].rstrip(bytes(range(128, 256)))) is not None for value in some):
        if all(_BASE64.fullmatch(value[:4096]) for value in some):
            return Guess("base64 text")
        if all(as_text(value) is not None for value in some):
            return Guess("text")
    if len(kinds := {recognise(value) for value in some}) == 1 and not kinds & {None, "text"}:
        return Guess(f"each {kinds.pop()}")
    if len(sizes) > 1:
        return Guess("binary data")
    return _raw(some, sides)


def _images(values: Sequence[bytes]) -> Guess:
    kinds = collections.Counter(map(image_format, values))
    others = kinds.pop(None, 0)
    seems = f"{', '.join(str(kind) for kind, _ in kinds.most_common())} images"
    images = [value for value in values if not others or image_format(value)]
    headers = [_image_header(value) for value in spread_over(images, _MOST_OPENED)]
    if not (found := [header for header in headers if header]):
        return Guess(f"{seems}, damaged", None, True)
    heights, widths, greys = zip(*found, strict=True)
    high, wide = (format_range(min(sides), max(sides)) for sides in (heights, widths))
    seems += f", {high} high and {wide} wide"
    if others:
        return Guess(f"{seems}, and {others:,} other", None, True)
    is_even = len(set(zip(heights, widths, strict=True))) == 1
    size = (heights[0], widths[0]) if is_even else _USUAL_SIDE
    with contextlib.suppress(ValueError):  # past the limit on pixels
        return Guess(seems, EncodedImage(size, 1 if all(greys) else 3), True)
    return Guess(seems, None, True)


def _image_header(value: bytes) -> tuple[int, int, bool] | None:
    """The height and the width, and whether it is grey."""
    from PIL import Image

    # Pillow's parsers raise whatever a bad byte leads them to.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        image = Image.open(io.BytesIO(value), formats=[str(image_format(value))])
        return image.height, image.width, image.mode in ("1", "L", "I", "I;16")
    return None


def _tensors(values: Sequence[bytes], is_even: bool) -> Guess | None:
    found = []
    for value in values:
        # Checking the first byte spares protobuf nearly all that are not tensors.
        if not value.startswith(b"\x08") or not (tensor := tensors.describe_tensor(value)):
            return None
        found.append(tensor)
    dtype, shape = found[0]
    if len(set(found)) > 1:
        return Guess("serialized tensors of differing shapes or types")
    seems = f"serialized tensors of {dtype} {shape[:8]}"
    with contextlib.suppress(ValueError):
        if is_even or dtype == "bytes":
            return Guess(seems, SerializedTensor(dtype, shape))
    return Guess(seems)


def _raw(values: Sequence[bytes], sides: Sequence[tuple[int, int]]) -> Guess:
    """Strings of one size are most likely `tobytes()` of an array."""
    size = len(values[0])
    head = b"".join(value[: 1 << 16] for value in spread_over(values, _MOST_OPENED))
    dtype = "float32" if size % 4 == 0 and _could_be_floats(head) else "uint8"
    if size in (4, 8) and np.frombuffer(head, f"<i{size}").max() < 1 << 16:
        dtype = f"int{8 * size}" if np.frombuffer(head, f"<i{size}").min() >= -1 else dtype
    count = size // np.dtype(dtype).itemsize
    if count == 1:
        return Guess(f"a raw number, perhaps {dtype}", Raw(dtype, ()))
    squares = [
        (side, side) for depth in (3, 1) if (side := math.isqrt(count // depth)) >= _LEAST_SIDE
    ]
    for at, (height, width) in enumerate([*sides, *squares]):
        for channels in (3, 1, 4) if at < len(sides) else (3, 1):
            if height * width * channels == count:
                shape = (height, width, channels)
                return Guess(f"raw pixels, perhaps {dtype} {shape}", Raw(dtype, shape))
    return Guess(f"a raw array, perhaps of {dtype}", Raw(dtype, (count,)))


def _could_be_floats(stored: bytes) -> bool:
    """Other bytes, read as floats, are now and then huge, tiny or not numbers."""
    exponents = np.frombuffer(stored, "<u4") << 1
    exponents = exponents[exponents != 0] >> 24
    return len(exponents) >= _LEAST_FLOATS and bool(((exponents > 87) & (exponents < 157)).all())


def format_range(low: float, high: float) -> str:
    """Such as "3" or "1 to 512"."""
    ends = [f"{end:,}" if isinstance(end, int) else f"{end:.6g}" for end in (low, high)]
    return ends[0] if low == high else " to ".join(ends)
