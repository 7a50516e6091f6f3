"""Checks of the dtypes, shapes and values that specs are given."""

import math
import operator
import os
from typing import Any

import numpy as np

from ..arrays import Array
from ..framing import MAX_RECORD_BYTES


def fitted(value: Any, dtype: str, what: str) -> Array:
    """`value` as an array of `dtype`, if that loses no more than a float's precision."""
    if dtype == "bytes":
        given = np.array(value, object)
        items = [os.fsencode(item) if isinstance(item, str) else item for item in given.flat]
        if all(isinstance(item, bytes) for item in items):
            given.flat[:] = items
            return given
    elif (given := np.asarray(value)).dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = given.astype(dtype)
        if (
            np.isfinite(cast) == np.isfinite(given) if cast.dtype.kind == "f" else cast == given
        ).all():
            return cast
    raise ValueError(f"{what} {value!r} does not fit {dtype}")


def means_bytes(dtype: Any) -> bool:
    return dtype is bytes or (isinstance(dtype, str) and dtype in ("bytes", "string"))


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        if dtype is not None:
            parsed: np.dtype[Any] = np.dtype(dtype)
            return parsed
    except (TypeError, ValueError, SyntaxError):
        pass
    raise ValueError(f'{dtype!r} is not a NumPy dtype such as "int64" or "float32"')


def value_dtype(dtype: Any, kinds: str = "iuf") -> str:
    if means_bytes(dtype):
        return "bytes"
    parsed = numpy_dtype(dtype)
    if parsed.kind not in kinds:
        raise ValueError(f'dtype must be an integer or float type, or "bytes", not {dtype!r}')
    return parsed.name


def checked_shape(shape: Any, what: str = "shape", item_bytes: int = 1) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if np.ndim(shape) else [shape]))
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be made of whole numbers, not {shape!r}") from None
    if any(size < 0 for size in sizes):
        raise ValueError(
            f"{what} {shape!r} has a negative size; Ragged and Padded allow any length"
        )
    if len(sizes) > 30 or math.prod(size or 1 for size in sizes) * item_bytes > MAX_RECORD_BYTES:
        raise ValueError(f"{what} {shape!r} is more than a record of under 2 GiB can hold")
    return sizes
