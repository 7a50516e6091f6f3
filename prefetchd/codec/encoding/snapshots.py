"""Copies of values that the caller's own code could change before they are encoded.

That code runs inside an iterator or a mapping. It may refill one buffer for every value, as a
video's decoder does.
"""

import collections
import contextlib
import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..framing import Bytes

_UNCHANGING = (int, float, str, bytes, np.generic, type(None))
_WHOLE = (list, tuple, np.ndarray, str, bytes, bytearray, memoryview)
_PLAIN_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)


def snapshot(value: Any) -> Any:
    if isinstance(value, _UNCHANGING):
        return value
    if isinstance(value, Bytes):
        return bytes(value)
    if isinstance(value, list | tuple):
        is_flat = all(issubclass(each, _UNCHANGING) for each in set(map(type, value)))
        return list(value if is_flat else map(snapshot, value))
    with contextlib.suppress(TypeError, ValueError):  # the encoder refuses it, under its name
        is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
        if is_array and not hasattr(value, "getbands"):  # a Pillow image keeps its mode
            return np.asanyarray(value).copy()
        return copy.copy(value)
    return value


def is_lazy(steps: Any) -> bool:
    """Whether its steps may be made as they are asked for, and so only once."""
    if isinstance(steps, _WHOLE):
        return False
    return isinstance(steps, Iterable) and not hasattr(steps, "__array__")


def steps_snapshot(steps: Any) -> Any:
    is_whole = isinstance(steps, _WHOLE) or not isinstance(steps, Iterable)
    return snapshot(steps) if is_whole or not getattr(steps, "ndim", 1) else [*map(snapshot, steps)]


def is_plain(values: Mapping[str, Any]) -> bool:
    """Whether reading it runs none of the caller's code."""
    return type(values) in _PLAIN_MAPPINGS


def as_dict(values: Mapping[str, Any]) -> dict[str, Any]:
    if is_plain(values):
        return dict(values)
    return {key: snapshot(value) for key, value in values.items()}
