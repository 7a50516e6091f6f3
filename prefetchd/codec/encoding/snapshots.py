"""Copies of values that the caller's own code could change before they are encoded.

That code runs inside an iterator or a mapping. It may refill one buffer for every value, as a
video's decoder does.
"""

import collections
import contextlib
import copy
from collections.abc import Iterable, Mapping, ValuesView
from typing import Any

import numpy as np

from ..arrays import Array, array_of
from .values import checked_steps, extension_array

_UNCHANGING = (int, float, str, bytes, np.generic, type(None))
_WHOLE = (list, tuple, np.ndarray, str, bytes, bytearray, memoryview)
_PLAIN_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)


def snapshot(value: Any) -> Any:
    """A copy that is stored just as `value` would be now."""
    if isinstance(value, _UNCHANGING):
        return value
    if isinstance(value, list | tuple | collections.deque | ValuesView):
        is_flat = all(issubclass(each, _UNCHANGING) for each in set(map(type, value)))
        return list(value if is_flat else map(snapshot, value))
    with contextlib.suppress(TypeError, ValueError):  # the encoder refuses it, under its name
        if isinstance(value, memoryview):
            return np.array(value).data
        if (nullable := _nullable_array(value)) is not None:
            return _copy_of_nullable(nullable)
        is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
        if is_array and not hasattr(value, "getbands"):  # a Pillow image keeps its mode
            return _copy_of_array(value if isinstance(value, np.ndarray) else array_of(value))
        return copy.copy(value)
    return value


def column_snapshot(values: Any) -> Any:
    """It leaves read-only memory maps on disk, since a whole column may not fit in memory."""

    def unless_on_disk(value: Any) -> Any:
        return value if isinstance(value, np.memmap) and value.mode == "r" else snapshot(value)

    is_list = isinstance(values, list | tuple)
    return list(map(unless_on_disk, values)) if is_list else unless_on_disk(values)


def _nullable_array(value: Any) -> Any:
    """One of pandas or Arrow, whose nulls NumPy would turn into NaN."""
    return value if hasattr(value, "to_pylist") else extension_array(value)


def _copy_of_nullable(values: Any) -> Any:
    with contextlib.suppress(NotImplementedError):
        values = values.take(np.arange(len(values)))  # or a slice would bring its whole buffer
    return copy.deepcopy(values)


def _copy_of_array(values: Array) -> Array:
    copied = values.copy()
    if copied.dtype == object:
        items = np.asarray(copied)  # leaves a mask as it is
        np.frompyfunc(snapshot, 1, 1)(items, out=items)
    return copied


def is_lazy(steps: Any) -> bool:
    """Whether its steps may be made as they are asked for, and so only once."""
    if isinstance(steps, _WHOLE):
        return False
    return isinstance(steps, Iterable) and not hasattr(steps, "__array__")


def steps_snapshot(steps: Any) -> Any:
    is_whole = isinstance(steps, _WHOLE) or not isinstance(steps, Iterable)
    if is_whole or not getattr(steps, "ndim", 1):
        return snapshot(steps)
    return list(map(snapshot, checked_steps(steps)))


def is_plain(values: Mapping[str, Any]) -> bool:
    """Whether reading it runs none of the caller's code."""
    return type(values) in _PLAIN_MAPPINGS


def as_dict(values: Mapping[str, Any]) -> dict[str, Any]:
    if is_plain(values):
        return dict(values)
    return {key: snapshot(value) for key, value in values.items()}
