"""Shapes that the data states, or that follow from its size. A misfit is a `ValueError`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Array
from .framing import MAX_RECORD_BYTES
from .specs.checks import MAX_AXES, Shape


def check_sizes(shape: Sequence[int | None], dtype: np.dtype[Any]) -> None:
    """Even an array with no values has to have axes that NumPy accepts."""
    if len(shape) > MAX_AXES:
        raise ValueError(f"its shape has {len(shape)} axes, past the limit of {MAX_AXES}")
    sizes = [size for size in shape if size]
    if min(sizes, default=0) < 0:
        raise ValueError(f"its shape {tuple(shape)} has a negative size")
    if math.prod(sizes) * dtype.itemsize > MAX_RECORD_BYTES:
        raise ValueError(f"its shape {tuple(shape)} is past the limit of 2 GiB for an array")


def shape_for(shape: Sequence[int | None], nbytes: int, dtype: np.dtype[Any]) -> tuple[int, ...]:
    """`shape` with a size for its None axis, if it has one, such that it takes `nbytes`."""
    check_sizes(shape, dtype)
    unit = math.prod(size for size in shape if size is not None) * dtype.itemsize
    count = nbytes // (unit or 1) if None in shape else 1
    if count * unit != nbytes:
        needs = f"a multiple of {unit}" if None in shape and unit else unit
        raise ValueError(f"it holds {nbytes} bytes, but {dtype.name} {tuple(shape)} needs {needs}")
    return tuple(count if size is None else size for size in shape)


def is_like(shape: tuple[int, ...], wanted: Shape | str | None) -> bool:
    """Whether `shape` has the axes of a spec's, and its sizes where those are fixed."""
    if not isinstance(wanted, tuple):
        return True
    return len(shape) == len(wanted) and all(
        ours == theirs
        for ours, theirs in zip(shape, wanted, strict=True)
        if isinstance(theirs, int)
    )


def empty_array(shape: Shape | str | None, dtype: np.dtype[Any]) -> Array:
    """What stands where there is no record or step: each axis that varies is 0."""
    axes = shape if isinstance(shape, tuple) else (None,)
    return np.empty([size if isinstance(size, int) else 0 for size in axes], dtype)
