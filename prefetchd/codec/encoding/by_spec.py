"""Arrays to what each spec reads them back from. Bytes are taken to be encoded already."""

import functools
import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import specs, tensors
from ..arrays import Array, array_of, byte_view, object_array
from ..example import BYTES, FLOAT, INT
from ..framing import Bytes
from ..images.encoding import as_bytes, in_file_order, png_of
from ..inflating import MAX_EXPANDED_BYTES, PAST_THE_LIMIT
from ..specs.checks import numpy_dtype
from .fitting import in_open_shape, in_shape, with_dtype
from .input_column import OBJECTS
from .values import field, is_nan, is_pandas_null

# Takes cells along the first axis. Gives the kind and the values of their `InputColumn`.
Rule = Callable[[Any, Array], tuple[int, Array]]

STRING_KINDS = "OSUT"
_BYTES_TYPES = frozenset({bytes, bytearray, memoryview, np.bytes_})
_STRING_TYPES = (str, *_BYTES_TYPES)
# Pillow's, whose arrays would pass for grey, RGB or RGBA.
_OTHER_IMAGE_MODES = ("P", "CMYK", "YCbCr", "HSV", "LAB", "RGBX", "RGBa")
# Every value of these types fits the dtype, or is refused by the encoder itself.
_SCALAR_TYPES: dict[Any, set[type]] = {
    "bytes": {str, np.str_},
    "int64": {int, bool, np.int32, np.int64},
    "float32": {float, np.float32, np.float64},
    "float64": {float, np.float32, np.float64},
}


def _fixed(spec: specs.Fixed, cells: Array) -> tuple[int, Array]:
    if not specs.is_fixed(spec.shape):
        return _ragged(spec, in_open_shape(cells, spec.shape))
    if spec.default is not None and math.prod(spec.shape) and not math.prod(cells.shape[1:]):
        # Only a feature with no kind reads as the default. An empty list of a kind is an error.
        return OBJECTS, np.full(len(cells), None, object)
    return _ragged(spec, in_shape(cells, spec.shape))


def _ragged(spec: Any, cells: Array) -> tuple[int, Array]:
    if spec.dtype == "bytes":
        return OBJECTS, _strings(cells)
    dtype = np.dtype(np.float32 if is_rounded(spec) else spec.dtype)
    fitting = with_dtype(cells, dtype)
    if spec.wrap:
        return INT, fitting.view(np.int64)
    if dtype.kind != "f":
        return INT, cells if cells.dtype.kind in "biu" else fitting
    return FLOAT, cells if cells.dtype.kind == "f" else fitting


def _padded(spec: specs.Padded, cells: Array) -> tuple[int, Array]:
    check_length(spec, math.prod(cells.shape[1:]))
    return _ragged(spec, cells)


def _text(spec: specs.Text, cells: Array) -> tuple[int, Array]:
    return OBJECTS, _strings(in_shape(cells, ()))


def _raw(spec: specs.Raw, cells: Array) -> tuple[int, Array]:
    rows = _bytes_of(with_dtype(in_open_shape(cells, spec.shape), numpy_dtype(spec.dtype)))
    if not spec.compression:
        return BYTES, rows
    if rows.shape[1] > MAX_EXPANDED_BYTES and not specs.is_fixed(spec.shape):
        raise ValueError(f"it would inflate {PAST_THE_LIMIT}")
    return OBJECTS, object_array(list(map(zlib.compress, rows)))


def _tensor(spec: specs.SerializedTensor, cells: Array) -> tuple[int, Array]:
    cells = in_open_shape(cells, spec.shape, may_be_flat=False)
    shape = spec.shape if specs.is_fixed(spec.shape) else cells.shape[1:]
    if spec.dtype == "bytes":
        rows = _strings(cells).reshape(len(cells), math.prod(shape)).tolist()
        return OBJECTS, object_array([_string_tensor(row, shape) for row in rows])
    content = _bytes_of(with_dtype(cells, np.dtype(spec.dtype)))
    prefix = np.frombuffer(tensors.usual_prefix(spec.dtype, shape), np.uint8)
    return BYTES, np.hstack([np.broadcast_to(prefix, (len(cells), len(prefix))), content])


def _image(spec: specs.EncodedImage, cells: Array) -> tuple[int, Array]:
    def file_of(image: Array) -> bytes:
        pixels = in_file_order(image, spec)
        if spec.bitcast:
            floats = with_dtype(pixels, np.dtype("<f4"))
            return png_of(np.ascontiguousarray(floats).view(np.uint8))
        if spec.dtype == "uint16":
            return png_of(with_dtype(pixels, np.dtype(np.uint16)))
        return png_of(as_bytes(pixels, spec))

    return OBJECTS, object_array([file_of(np.asarray(cell)) for cell in cells])


def _mask(spec: specs.EncodedMask, cells: Array) -> tuple[int, Array]:
    def file_of(mask: Array) -> bytes:
        if mask.ndim < 2 or mask.shape[2:] not in ((), (1,)) or not mask.size:
            raise ValueError(f"its shape is {mask.shape}, not (height, width)")
        specs.check_pixel_limit(mask.shape[0], mask.shape[1], "the mask")
        values = with_dtype(np.atleast_3d(mask), np.dtype(np.uint16))
        with_dtype(values, np.dtype(spec.dtype))  # or it could not be read back
        return png_of(values if values.max() > 255 else values.astype(np.uint8))

    return OBJECTS, object_array([file_of(np.asarray(cell)) for cell in cells])


def _boxes(spec: specs.Boxes, cells: Array) -> tuple[int, Array]:
    count = math.prod(shape := cells.shape[1:])
    if count % 4 or (count and len(shape) > 1 and shape[1:] != (4,)):
        raise ValueError(f"its shape is {shape}, not (boxes, 4)")
    return FLOAT, with_dtype(cells, np.dtype(np.float32))


_RULES: dict[type[specs.Spec], Rule] = {
    specs.Fixed: _fixed,
    specs.Ragged: _ragged,
    specs.Padded: _padded,
    specs.Text: _text,
    specs.Raw: _raw,
    specs.SerializedTensor: _tensor,
    specs.EncodedImage: _image,
    specs.EncodedMask: _mask,
    specs.Boxes: _boxes,
}


class CellEncoder:
    """For the value of one feature in one record, or for one step of a feature list."""

    def __init__(self, spec: specs.Spec) -> None:
        self.spec = spec
        self.encode_many = functools.partial(_RULES.get(type(spec), _only_bytes), spec)
        self._dtype = "bytes" if isinstance(spec, specs.Text) else getattr(spec, "dtype", None)
        self._shape = getattr(spec, "shape", None)
        self._is_list = isinstance(spec, specs.Fixed | specs.Ragged | specs.Padded | specs.Text)
        self.is_string_tensor = isinstance(spec, specs.SerializedTensor) and spec.dtype == "bytes"
        has_axes = isinstance(spec, specs.EncodedImage | specs.EncodedMask | specs.Boxes)
        shape: Any = getattr(spec, "shape", ())
        takes_one = specs.is_fixed(shape) and math.prod(shape) == 1 and not has_axes
        self._nan_is_missing = self._dtype == "bytes" or not (self._is_list or takes_one)
        # A value of one of these types is stored as it is, with no look at it.
        self.ready_types: frozenset[type] = _BYTES_TYPES | {type(None)}
        if self._is_list and takes_one and _most_values(spec):
            self.ready_types |= _SCALAR_TYPES.get(self._dtype, set())

    def encode(self, value: Any) -> Any:
        """What to give the encoder in place of `value`."""
        if type(value) in self.ready_types:
            return value
        if is_pandas_null(value) or (self._nan_is_missing and is_nan(value)):
            return None
        if isinstance(value, list | tuple | range) and not self.is_string_tensor:
            if value and all(isinstance(item, Bytes) for item in value):
                return value
            if not value and isinstance(self.spec, specs.Ragged | specs.Padded):
                return None  # an empty list has no kind, as without a spec
        if isinstance(value, Bytes):
            return value
        cells = self._as_array(value)[None]
        if cells.size == 1 and cells.dtype.kind in STRING_KINDS and self._is_raw_text(cells.item()):
            return value
        is_encoded = self._dtype != "bytes" and cells.size == 1 and isinstance(cells.item(), bytes)
        if is_encoded and not self.takes_whole(cells.dtype, cells.shape[1:]):
            return value
        kind, (cell,) = self.encode_many(cells)
        return cell.tobytes() if kind == BYTES else cell

    def takes_whole(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> bool:
        """Whether an array of such cells holds only values, and none encoded or missing."""
        if dtype.kind not in STRING_KINDS:
            return bool(shape) or dtype.kind != "f" or not self._nan_is_missing
        if self.is_string_tensor:
            return shape == self._shape
        return isinstance(self.spec, specs.Raw) and dtype.kind == numpy_dtype(self._dtype).kind

    def _is_raw_text(self, item: Any) -> bool:
        """Whether it is a str whose UTF-8 is of the size that a `Raw` of single bytes reads."""
        spec = self.spec
        if not isinstance(item, str) or not isinstance(spec, specs.Raw) or spec.compression:
            return False
        dtype = numpy_dtype(spec.dtype)
        shape: Any = spec.shape
        if (dtype.kind != "S" and dtype.itemsize > 1) or not specs.is_fixed(shape):
            return False
        size: int = dtype.itemsize * math.prod(shape)
        return len(item.encode("utf-8", "surrogateescape")) == size

    def _as_array(self, value: Any) -> Array:
        is_image = isinstance(self.spec, specs.EncodedImage) and hasattr(value, "getbands")
        if is_image and value.mode in _OTHER_IMAGE_MODES:
            raise ValueError(f'its mode is {value.mode}; convert() it to "L", "RGB" or "RGBA"')
        if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
            return array_of(value)
        if isinstance(value, list | tuple) and value and all(map(_is_string, value)):
            return object_array(list(value))
        try:
            array = np.asarray(value)
        except ValueError:
            raise ValueError("its rows differ in length") from None
        # NumPy would turn numbers into text, drop trailing NULs, and make floats of huge integers.
        kind = array.dtype.kind
        if kind in "SU" or (kind == "f" and (abs(array) >= np.float64(2**53)).any()):
            return np.array(value, object)
        return array


cell_encoder = functools.lru_cache(256)(CellEncoder)


def is_rounded(spec: specs.Spec) -> bool:
    """Whether it promises wider floats than an Example holds."""
    is_list = isinstance(spec, specs.Fixed | specs.Ragged | specs.Padded)
    return is_list and getattr(spec, "dtype", None) in ("float64", "float128")


def check_length(spec: specs.Spec, length: int) -> None:
    if length > (limit := _most_values(spec)):
        raise ValueError(f"it holds {length} values, more than the length of {limit}")


def _most_values(spec: specs.Spec) -> float:
    if not isinstance(spec, specs.Padded) or spec.length is None or spec.truncate:
        return math.inf
    return int(max(np.ravel(spec.length)))


def _only_bytes(spec: specs.Spec, cells: Array) -> tuple[int, Array]:
    raise TypeError("an array cannot be encoded for this spec; give the stored bytes")


def _is_string(item: Any) -> bool:
    return isinstance(item, _STRING_TYPES)


def _strings(cells: Array) -> Array:
    if not cells.size:
        return np.empty(cells.shape, object)
    if cells.dtype.kind not in STRING_KINDS or not all(map(_is_string, cells.flat)):
        raise TypeError("the values must all be text or bytes")
    return cells


def _bytes_of(cells: Array) -> Array:
    flat = byte_view(np.ascontiguousarray(cells))
    return flat.reshape(len(cells), math.prod(cells.shape[1:]) * cells.itemsize)


def _string_tensor(items: list[Any], shape: tuple[int, ...]) -> bytes:
    strings = (i.encode("utf-8", "surrogateescape") if isinstance(i, str) else i for i in items)
    return tensors.description("bytes", shape) + b"".join(field(8, bytes(s)) for s in strings)
