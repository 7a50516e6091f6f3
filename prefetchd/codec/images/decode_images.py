"""`decode_images`: the Loader's image decoder, for use in a `transform`."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...errors import DataError
from ..arrays import Array
from ..specs import EncodedImage, EncodedMask
from .crops import row_keys
from .filling import ImageFiller
from .masks import fill_masks


def decode_images(
    values: Iterable[Any], spec: EncodedImage | EncodedMask, rng: Any = None
) -> Array:
    """The column that `spec` makes of these image files' bytes.

    `rng` is a NumPy `Generator` or a seed, and decides random crops and flips. Without it they
    differ in every call. A bad image is a `DataError`.
    """
    if not isinstance(spec, EncodedImage | EncodedMask):
        raise TypeError(f"spec must be an EncodedImage or an EncodedMask, not {spec!r:.80}")
    if isinstance(values, bytes | bytearray | memoryview | str):
        raise TypeError("values must hold several image files; put a single one in a list")
    files = list(values)
    for row, data in enumerate(files):
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"values[{row}] must be a file's bytes, not {type(data).__name__}")
    files = list(map(bytes, files))
    if isinstance(spec, EncodedImage):
        is_random = spec.flip or spec.crop == "random"
        key = int.from_bytes(np.random.default_rng(rng).bytes(8)) if is_random else 0
        images, causes = _filler(spec).fill(files, row_keys(spec, key, range(len(files))), np)
    elif spec.like is None:
        images, causes = fill_masks(spec, files, None, np)
    else:
        raise ValueError("like names another column, so it works only in features=")
    if causes:
        raise DataError(f"values[{min(causes)}]: {causes[min(causes)]}")
    return images


@functools.lru_cache(64)
def _filler(spec: EncodedImage) -> ImageFiller:
    """Kept, so that it warns only once."""
    return ImageFiller(spec, "decode_images")
