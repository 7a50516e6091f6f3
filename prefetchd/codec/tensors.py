"""The TensorProto that `tf.io.serialize_tensor` writes."""

import functools
import math

import numpy as np

from . import protos
from .arrays import Array, object_array
from .encoding import field, varint
from .inflating import PAST_THE_LIMIT
from .shapes import check_sizes, is_like
from .specs.checks import MAX_AXES

# dtype: its code, and the field that holds values when there is no raw content.
_DTYPES = {
    "float32": (1, "float_val"),
    "float64": (2, "double_val"),
    "int32": (3, "int_val"),
    "uint8": (4, "int_val"),
    "int16": (5, "int_val"),
    "int8": (6, "int_val"),
    "bytes": (7, "string_val"),
    "complex64": (8, "scomplex_val"),
    "int64": (9, "int64_val"),
    "bool": (10, "bool_val"),
    "uint16": (17, "int_val"),
    "complex128": (18, "dcomplex_val"),
    "float16": (19, "half_val"),
    "uint32": (22, "uint32_val"),
    "uint64": (23, "uint64_val"),
}
_DTYPE_OF_CODE = {code: name for name, (code, _) in _DTYPES.items()}


def description(dtype: str, shape: tuple[int, ...]) -> bytes:
    """The fields before a tensor's values."""
    dims = b"".join(field(2, b"\x08" + varint(size) if size else b"") for size in shape)
    return b"\x08" + varint(_DTYPES[dtype][0]) + field(2, dims)


def usual_prefix(dtype: str, shape: tuple[int, ...]) -> bytes:
    """What TensorFlow writes before the raw content of a numeric tensor."""
    content_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    content = b"\x22" + varint(content_bytes) if content_bytes else b""
    return description(dtype, shape) + content


def describe_tensor(data: bytes | memoryview) -> tuple[str, tuple[int, ...]] | None:
    """The dtype and shape that `data` claims, if it reads as a tensor."""
    tensor = protos.parse("Tensor", bytes(data))
    if tensor is None or tensor.dtype not in _DTYPE_OF_CODE or not tensor.HasField("shape"):
        return None
    return _DTYPE_OF_CODE[tensor.dtype], tuple(dim.size for dim in tensor.shape.dim)


def parse_tensor(
    data: bytes | memoryview,
    dtype: str,
    wanted: tuple[int | None, ...] | None,
    most_bytes: float = math.inf,
) -> Array:
    """The tensor, which must have this dtype and shape, or `ValueError`. None is any size."""
    # Protobuf would copy the values twice, so the usual layout is known by its first bytes.
    usual = _usual_layout(bytes(data[: 4 + data[3]])) if len(data) > 3 and data[3] < 128 else None
    if usual and usual[0] == dtype and is_like(usual[1], wanted):
        _, shape, prefix, size = usual
        if len(data) == size and data[: len(prefix)] == prefix:
            return np.frombuffer(data[len(prefix) :], dtype).reshape(shape)
    tensor = protos.parse("Tensor", bytes(data))
    if tensor is None or not tensor.dtype:
        raise ValueError("it is not a serialized tensor; Raw reads tobytes() data")
    found_dtype = _DTYPE_OF_CODE.get(tensor.dtype, f"TensorFlow's type {tensor.dtype}")
    shape = tuple(dim.size for dim in tensor.shape.dim)
    if found_dtype != dtype or not is_like(shape, wanted):
        said = dtype if wanted is None else f"{dtype} {wanted}"
        advice = "; a shape of None reads any" * (found_dtype == dtype)
        raise ValueError(
            f"it is a tensor of {found_dtype} {shape[:32]}, but its spec says {said}{advice}"
        )
    check_sizes(shape, np.dtype("u1" if dtype == "bytes" else dtype))
    count, item_bytes = math.prod(shape), np.dtype("O" if dtype == "bytes" else dtype).itemsize
    if content := tensor.content:
        if dtype == "bytes" or len(content) != count * item_bytes:
            raise ValueError(f"{len(content)} bytes are not a tensor of {dtype} {shape}")
        return np.frombuffer(content, dtype).reshape(shape)
    if count * item_bytes > most_bytes:
        raise ValueError(f"its shape {shape} would expand it {PAST_THE_LIMIT}")
    values = _listed_values(list(getattr(tensor, _DTYPES[dtype][1])), dtype)
    if len(values) > count:
        raise ValueError(f"{len(values)} values are too many for a tensor of shape {shape}")
    # As in TensorFlow, the last value fills the rest.
    out = np.empty(count, values.dtype)
    out.fill(values[-1] if len(values) else b"" if dtype == "bytes" else 0)
    out[: len(values)] = values
    return out.reshape(shape)


@functools.lru_cache(1024)
def _usual_layout(head: bytes) -> tuple[str, tuple[int, ...], bytes, int] | None:
    """The dtype, shape, prefix and size of a tensor of numbers whose description is `head`."""
    dtype, shape = describe_tensor(head) or ("bytes", ())
    if dtype == "bytes" or min(shape, default=1) < 1 or len(shape) > MAX_AXES:
        return None
    prefix = usual_prefix(dtype, shape)
    return dtype, shape, prefix, len(prefix) + math.prod(shape) * np.dtype(dtype).itemsize


def _listed_values(values: list[object], dtype: str) -> Array:
    if dtype == "bytes":
        return object_array(values)
    if dtype == "float16":
        return np.array(values, np.int64).astype(np.uint16).view(np.float16)
    if dtype.startswith("complex"):
        if len(values) % 2:
            raise ValueError("a complex tensor needs an even number of values")
        return np.array(values, np.float64).view(np.complex128).astype(dtype)
    return np.array(values, np.uint64 if dtype == "uint64" else None).astype(dtype)
