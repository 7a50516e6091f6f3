"""Pickles that leave large arrays and tensors where they are, for the caller to copy."""

import importlib
import io
import pickle
import sys
import types
from typing import Any

import numpy as np

from ..codec.arrays import Array

# Less than this is copied faster than it is given a place of its own.
LARGE_BYTES = 32 << 10


def dumps(value: object) -> tuple[memoryview, list[memoryview]]:
    """The pickle, and the `buffers` for `pickle.loads`."""
    buffers: list[memoryview] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes >= LARGE_BYTES:
            buffers.append(raw)
        return raw.nbytes < LARGE_BYTES

    _ArrayPickler(file := io.BytesIO(), protocol=5, buffer_callback=is_in_band).dump(value)
    return file.getbuffer(), buffers


class _ArrayPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray and not (value.flags.forc or value.dtype.hasobject):
            return np.ascontiguousarray(value).__reduce_ex__(5)
        if kind is types.MappingProxyType:
            return _read_only, (dict(value),)
        # torch's own pickle copies a view's whole storage, several times.
        if kind is getattr(sys.modules.get("torch"), "Tensor", None) and not vars(value):
            try:
                return _tensor, (value.numpy(),)
            except (TypeError, RuntimeError):  # bfloat16, sparse, on a device, or with a gradient
                pass
        return NotImplemented


def _read_only(items: dict[Any, Any]) -> "types.MappingProxyType[Any, Any]":
    return types.MappingProxyType(items)


def _tensor(array: Array) -> Any:
    return importlib.import_module("torch").from_numpy(array)
