"""What a feature's strings seem to be, and the spec that would read them."""

import collections
import contextlib
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from ...codec import tensors
from ...codec.images.formats import image_format
from ...codec.sizes import format_bytes
from ...codec.sniffing import recognise
from ...codec.specs import SerializedTensor
from ...storage.sources.base import spread_over
from .guess import Guess
from .images import guess_images, image_header
from .raw_arrays import guess_raw, guess_zlib, is_zlib
from .stated_shapes import StatedShape

_MOST_SNIFFED = 2048
_MOST_FILLED_VALUES = 1 << 16  # of a tensor that stores fewer than its shape holds
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f]")
_BASE64 = re.compile(rb"[A-Za-z0-9+/_-]{256,}={0,2}")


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
        header = image_header(value)
        what = f"{kind} image" + (f", {header[0]} high and {header[1]} wide" if header else "")
    elif tensor := tensors.describe_tensor(value):
        what = f"tensor of {tensor[0]} {tensor[1][:8]}"
    elif is_zlib(value):
        what = "zlib data"
    elif what in (None, "text"):
        what = value[:8].hex(" ") + " ..." * (len(value) > 8)
    return f"{format_bytes(len(value))}: {what}"


def guess(values: Sequence[bytes], key: str = "", shapes: Iterable[StatedShape] = ()) -> Guess:
    """`key` is their feature's name, and `shapes` those that other features state."""
    if not (filled := [value for value in values if value]):
        return Guess("empty")
    some = spread_over(filled, _MOST_SNIFFED)
    if 2 * sum(image_format(value) is not None for value in some) >= len(some):
        return guess_images(values, key)
    if tensor := _tensors(filled, has_blanks=len(filled) < len(values)):
        return tensor
    if all(as_text(value[:1024].rstrip(bytes(range(128, 256)))) is not None for value in some):
        if all(_BASE64.fullmatch(value[:4096]) for value in some):
            return Guess("base64 text")
        if all(as_text(value) is not None for value in some):
            return Guess("text")
    kinds = collections.Counter(map(recognise, some))
    unknown = kinds.pop(None, 0) + kinds.pop("text", 0)
    if 2 * unknown < len(some):
        named = " or ".join(str(kind) for kind, _ in kinds.most_common())
        return Guess(f"{'mostly' if unknown else 'each'} {named}")
    if 2 * sum(map(is_zlib, some)) > len(some):
        return guess_zlib(values, shapes)
    return guess_raw(values, shapes)


def _tensors(values: Sequence[bytes], has_blanks: bool) -> Guess | None:
    found, are_sound = set(), not has_blanks
    usual: dict[int, bytes] = {}  # for a size, the start of a sound tensor that has it
    for value in values:
        if (start := usual.get(len(value))) and value.startswith(start):
            continue
        # Checking the first byte spares protobuf nearly all that are not tensors.
        if not value.startswith(b"\x08") or not (tensor := tensors.describe_tensor(value)):
            return None
        found.add(tensor)
        are_sound = are_sound and _is_sound_tensor(value, *tensor)
        if are_sound and tensor[0] != "bytes":
            start = tensors.usual_prefix(*tensor)
            if len(start) + math.prod(tensor[1]) * np.dtype(tensor[0]).itemsize == len(value):
                usual[len(value)] = start
    dtypes, shapes = zip(*found, strict=True)
    if len(set(dtypes)) > 1:
        return Guess("serialized tensors of differing types")
    shape, shown = None, "with differing numbers of axes"
    if len(set(map(len, shapes))) == 1:
        shape = tuple(a[0] if len(set(a)) == 1 else None for a in zip(*shapes, strict=True))
        shown = str(shape[:8])
    seems = f"serialized tensors of {dtypes[0]} {shown}"
    with contextlib.suppress(ValueError):
        if are_sound:
            return Guess(seems, SerializedTensor(dtypes[0], shape))
    return Guess(f"{seems}, some of them empty, damaged or too large")


def _is_sound_tensor(value: bytes, dtype: str, shape: tuple[int, ...]) -> bool:
    count = math.prod(shape)
    if min(shape, default=0) < 0 or count > max(len(value), _MOST_FILLED_VALUES):
        return False
    try:
        tensors.parse_tensor(value, dtype, shape)
    except ValueError:
        return False
    return True
