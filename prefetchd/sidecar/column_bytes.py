"""A batch as flat parts that can lie in shared memory, and back.

A column of a fixed-size dtype is one part. An object column is one part too, of bytes: where each
item ends, each item's kind, and the items end to end.
"""

import io
import itertools
import json
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..codec.arrays import (
    Allocator,
    Array,
    Batch,
    BufferPool,
    array_of,
    byte_view,
    holds_arrays,
    is_bfloat16,
)
from ..codec.specs.checks import numpy_dtype

# Where a column lies: its segment, offset and size. An empty column lies nowhere.
Part = tuple[int, int, int] | None
# Each column's name, dtype and shape.
ColumnTypes = list[tuple[str, np.dtype[Any], tuple[int, ...]]]

_BYTES, _TEXT, _ARRAY, _JSON = range(4)
# A scalar and an array with no axes have the same .npy. The first clients ignore what follows it.
_NOT_A_SCALAR = b"\x01"
_END = np.dtype("<i8")
_UINT8 = np.dtype(np.uint8)
_QUICK_BYTES, _QUICK_ITEMS, _QUICK_ARRAYS = 256 << 10, 4096, 16


def as_arrays(batch: object) -> Batch:
    """What a transform returned, as the arrays that can cross."""
    if not isinstance(batch, Mapping) or not all(isinstance(name, str) for name in batch):
        raise TypeError(
            "a transform in the sidecar must return a dict of column names to arrays, "
            f"not {type(batch).__name__}"
        )
    return {name: _as_array(name, column) for name, column in batch.items()}


def _as_array(name: str, column: Any) -> Array:
    # Strings arrive as objects, whether or not one ends in a NUL.
    first = column[0] if isinstance(column, list | tuple) and column else column
    array = np.array(column, object) if isinstance(first, bytes | str) else array_of(column)
    if array.dtype.kind == "V" and not is_bfloat16(array.dtype):
        raise TypeError(f"column {name!r} has dtype {array.dtype}, which the sidecar cannot send")
    return array.astype(object) if array.dtype.kind == "T" else array


def dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name if is_bfloat16(dtype) else dtype.str


def is_quick_to_write(column: Array) -> bool:
    """Whether `write_column` would take about as long as starting a thread for it, or less."""
    if not column.dtype.hasobject:
        return column.nbytes <= _QUICK_BYTES
    if holds_arrays(column):  # which may be views, whose own size says nothing
        arrays = (item for item in column.flat if isinstance(item, np.ndarray))
        return column.size <= _QUICK_ARRAYS and sum(each.nbytes for each in arrays) <= _QUICK_BYTES
    return column.size <= _QUICK_ITEMS and sum(map(sys.getsizeof, column.flat)) <= _QUICK_BYTES


def write_column(name: str, column: Array, allocator: Allocator) -> Array:
    """The column's bytes, copied once into memory from `allocator`."""
    if not column.dtype.hasobject:
        part = allocator.empty(column.shape, column.dtype)
        part[...] = column
        return byte_view(part)
    items, kinds = column.reshape(-1).tolist(), bytearray(column.size)
    for at, item in enumerate(items):
        if type(item) is not bytes:
            kinds[at], items[at] = _encoded(name, item)
    ends = np.cumsum([len(item) for item in items], dtype=_END)
    chunks: list[Any] = [ends.tobytes(), kinds, *items]
    part = allocator.empty((sum(map(len, chunks)),), _UINT8)
    target, start = part.data, 0
    for chunk in chunks:
        target[start : start + len(chunk)] = chunk
        start += len(chunk)
    return part


def read_objects(part: memoryview, shape: tuple[int, ...]) -> Array:
    """The object column that `write_column` put at the start of `part`. It shares no memory."""
    count = math.prod(shape)
    kinds_at = count * _END.itemsize
    ends = np.frombuffer(part[:kinds_at], _END).tolist()
    kinds, data = bytes(part[kinds_at : kinds_at + count]), part[kinds_at + count :]
    items: list[Any] = [data[start:end].tobytes() for start, end in itertools.pairwise([0, *ends])]
    if any(kinds):
        items = list(map(_decoded, kinds, items))
    return np.fromiter(items, object, count).reshape(shape)


def _encoded(name: str, item: Any) -> tuple[int, bytes]:
    if isinstance(item, bytes | bytearray):
        return _BYTES, bytes(item)
    if isinstance(item, str):
        return _TEXT, item.encode("utf-8", "surrogatepass")
    try:
        if not isinstance(item, np.ndarray | np.generic):
            return _JSON, json.dumps(item).encode()
        if item.dtype.hasobject or is_bfloat16(item.dtype):
            return _ARRAY, _nested(name, np.asarray(item))
        np.save(file := io.BytesIO(), item, allow_pickle=False)
        has_no_axes = isinstance(item, np.ndarray) and not item.ndim
        return _ARRAY, file.getvalue() + _NOT_A_SCALAR * has_no_axes
    except (TypeError, ValueError):
        raise TypeError(
            f"column {name!r} holds a {type(item).__name__}, which the sidecar cannot send; "
            "an object column may hold bytes, str, numeric arrays and what JSON can"
        ) from None


def _nested(name: str, array: Array) -> bytes:
    """For an array that .npy cannot hold: a line with its dtype and shape, and it as a column."""
    line = json.dumps([dtype_name(array.dtype), array.shape]).encode()
    return b"\n".join((line, write_column(name, array, BufferPool()).data))


def _read_nested(data: bytes) -> Array:
    line, _, body = data.partition(b"\n")
    name, shape = json.loads(line)
    if (dtype := numpy_dtype(name)).hasobject:
        return read_objects(memoryview(body), tuple(shape))
    return np.frombuffer(body, dtype).reshape(shape).copy()


def _decoded(kind: int, data: bytes) -> Any:
    if kind == _TEXT:
        return data.decode("utf-8", "surrogatepass")
    if kind == _ARRAY and data.startswith(b"["):
        return _read_nested(data)
    if kind == _ARRAY:
        array = np.load(file := io.BytesIO(data), allow_pickle=False)
        return array if array.ndim or file.read() == _NOT_A_SCALAR else array[()]
    return json.loads(data) if kind == _JSON else data
