"""Checks of the dtypes, shapes and values that specs are given."""

import importlib
import math
import operator
import os
from typing import Any

import numpy as np

from ..arrays import Array
from ..framing import MAX_RECORD_BYTES

MAX_AXES = 30

# An axis is a size, None if it follows from the data, or the key of the feature that holds it.
Shape = tuple[int | str | None, ...]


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
    if isinstance(dtype, str) and dtype == "bfloat16":
        try:
            dtype = importlib.import_module("ml_dtypes").bfloat16
        except ImportError:
            raise ValueError('NumPy has no "bfloat16" without pip install ml_dtypes') from None
    try:
        if dtype is not None:
            parsed: np.dtype[Any] = np.dtype(dtype)
            return parsed
    except (TypeError, ValueError, SyntaxError):
        pass
    raise ValueError(f'{dtype!r} is not a NumPy dtype such as "int64" or "float32"')


def value_dtype(dtype: Any) -> str:
    if means_bytes(dtype):
        return "bytes"
    parsed = numpy_dtype(dtype)
    if parsed.kind not in "biuf":
        raise ValueError(
            f'dtype must be an integer or float type, "bool" or "bytes", not {dtype!r}'
        )
    return parsed.name


def checked_wrap(wrap: Any, dtype: str) -> bool:
    if wrap not in (True, False):
        raise TypeError(f"wrap must be True or False, not {wrap!r}")
    if wrap and dtype != "uint64":
        raise ValueError(f'wrap=True needs the dtype "uint64", not {dtype!r}')
    return bool(wrap)


def is_fixed(shape: Shape | str | None) -> bool:
    """Whether a spec's shape is the same in every record."""
    return isinstance(shape, tuple) and all(isinstance(size, int) for size in shape)


def checked_axes(shape: Any, item_bytes: int = 1, named: bool = False) -> Shape:
    """Like `checked_shape`, but an axis may be None, or if `named`, a feature's key."""
    if not isinstance(shape, tuple | list):
        return checked_shape(shape, item_bytes=item_bytes)
    is_open = [size is None or (named and isinstance(size, str)) for size in shape]
    if not any(is_open):
        return checked_shape(shape, item_bytes=item_bytes)
    known = [1 if skip else size for size, skip in zip(shape, is_open, strict=True)]
    sizes = checked_shape(known, item_bytes=item_bytes, shown=shape)
    return tuple(shape[axis] if is_open[axis] else size for axis, size in enumerate(sizes))


def check_inferable(shape: Shape) -> None:
    """That a None axis follows from the number of values."""
    if shape.count(None) > 1:
        raise ValueError(
            f"only one axis of {shape} can follow from the size; Raw can read the others from "
            'features, as in ("height", "width", 3)'
        )
    if None in shape and 0 in shape:
        raise ValueError(f"the None of {shape} cannot follow from the size, which is always 0")


def checked_shape(
    shape: Any, what: str = "shape", item_bytes: int = 1, shown: Any = None
) -> tuple[int, ...]:
    what = f"{what} {shown or shape!r}"
    try:
        sizes = tuple(map(operator.index, shape if np.ndim(shape) else [shape]))
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be made of whole numbers") from None
    if any(size < 0 for size in sizes):
        raise ValueError(
            f"{what} has a negative size; a None axis, Ragged and Padded allow any length"
        )
    if (
        len(sizes) > MAX_AXES
        or math.prod(size or 1 for size in sizes) * item_bytes > MAX_RECORD_BYTES
    ):
        raise ValueError(f"{what} is more than a record of under 2 GiB can hold")
    return sizes
