"""Gives arrays a spec's dtype and shape, or refuses where that would change their values."""

import itertools
import math
import numbers
import operator
import typing
from typing import Any

import numpy as np

from ..arrays import Array
from ..shapes import check_sizes, is_like
from ..specs.checks import Shape, is_fixed


def in_shape(cells: Array, shape: tuple[int, ...]) -> Array:
    """`cells`, if each has this shape, or one of the two only joins axes of the other."""
    found = cells.shape[1:]
    if found != shape:
        ours, theirs = ({1, *itertools.accumulate(axes, operator.mul)} for axes in (found, shape))
        is_alike = ours <= theirs or theirs <= ours
        if math.prod(found) != math.prod(shape) or not is_alike:
            raise ValueError(f"its shape is {found}, not {shape}")
    return cells


def in_open_shape(cells: Array, shape: Shape | str | None, may_be_flat: bool = True) -> Array:
    """As `in_shape`, for a spec's shape, which may leave sizes to the data."""
    if is_fixed(shape):
        return in_shape(cells, typing.cast(tuple[int, ...], shape))
    if not is_like(found := cells.shape[1:], shape):
        unit = math.prod(size for size in shape or () if isinstance(size, int))
        if not may_be_flat or len(found) > 1 or math.prod(found) % (unit or 1):
            raise ValueError(f"its shape is {found}, not {shape}")
    check_sizes(found, np.dtype(np.uint8))
    return cells


def with_dtype(values: Array, dtype: np.dtype[Any]) -> Array:
    """Only a float may change, by rounding to a narrower float."""
    if values.dtype == dtype:
        return values
    if not values.size:
        return np.empty(values.shape, dtype)
    if values.dtype.kind in "OT":
        values = _unboxed(values, dtype)
    given, wanted = values.dtype.kind, dtype.kind
    if given != wanted and not (given in "biuf" and wanted in "biufc"):
        raise TypeError(f"it holds {values.dtype}, not {dtype}")
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if given in "fc" and wanted in "fc":
            lost = np.isfinite(values) & ~np.isfinite(cast)
        elif given in "biu" and wanted in "biu":
            lost = (cast != values) | ((cast < 0) != (values < 0))
        else:
            lost = _changed(values, cast)
    if lost.any():
        raise ValueError(f"{values[lost][0].item()!r} does not fit {dtype}")
    # NumPy and pandas make floats of integers, to suit a NaN or another column.
    if given == "f" and wanted in "iu" and (rounded := abs(values) >= np.float64(2**53)).any():
        raise ValueError(f"{values[rounded][0]} is a float, which may have lost digits; give ints")
    return cast


def _changed(values: Array, cast: Array) -> Array:
    back = cast.real if cast.dtype.kind == "c" else cast
    lost: Array = back.astype(values.dtype) != values
    if values.dtype.kind in "fmM" and cast.dtype.kind == values.dtype.kind:
        lost &= values == values  # NaN and NaT stay what they are
    # A float past the range of an integer type may be cast to its end, and so come back equal.
    for floats, integers in ((values, cast), (back, values)):
        if floats.dtype.kind == "f" and integers.dtype.kind in "iu":
            limits = np.iinfo(integers.dtype)
            lost |= (floats >= np.float64(limits.max + 1)) | (floats < np.float64(limits.min))
    return lost


def _unboxed(values: Array, dtype: np.dtype[Any]) -> Array:
    """Python objects, in a dtype that holds them."""
    items = values.reshape(-1).tolist()
    items = [np.asarray(item)[()] if hasattr(item, "__array__") else item for item in items]
    if all(isinstance(item, numbers.Integral | np.bool_) for item in items):
        items = list(map(int, items))
        wide = np.iinfo(np.int64 if min(items) < 0 else np.uint64)
        if misfits := [item for item in items if not wide.min <= item <= wide.max]:
            raise ValueError(f"{misfits[0]} does not fit {dtype}")
        return np.array(items, wide.dtype).reshape(values.shape)
    for kind in (numbers.Number, str, bytes):
        if all(isinstance(item, kind) for item in items):
            array = np.array(items)
            if array.dtype.hasobject and all(isinstance(item, int | float) for item in items):
                array = array.astype(np.float64)  # an integer past 64 bits, among floats
            if dtype.kind in "iu" and array.tolist() != items:
                break
            return array.reshape(values.shape)
    raise TypeError(f"its values are not all of a type that {dtype} holds")
