"""Columns made of one string a record: `Raw`, `SerializedTensor` and text."""

import math
import os

import numpy as np

from .. import tensors
from ..arrays import Array, Batch, byte_view, object_array
from ..example import BYTES, StoredName
from ..inflating import BEST_RATIO, inflated, is_zlib
from ..sniffing import recognise
from ..specs import Raw, SerializedTensor
from ..specs.checks import numpy_dtype
from .base import Column, DirectFill, Rows, check_one_string, for_each_row, refuse
from .cells import Cells, native_field
from .typed_arrays import as_raw_bytes

_LIKELY_DTYPES = {1: "uint8", 2: "float16", 4: "float32", 8: "float64"}


class RawColumn(Column):
    varies = False

    def __init__(self, name: str, stored_name: StoredName, spec: Raw) -> None:
        super().__init__(name, stored_name)
        self._spec = spec
        self._stored = numpy_dtype(spec.dtype)
        self._dtype = self._stored if self._stored.isnative else self._stored.newbyteorder("=")
        self.is_slow = self.expands = spec.compression is not None
        self.row_bytes = math.prod(spec.shape) * self._stored.itemsize
        if self._stored.isnative and self._stored.kind in "biufc" and not spec.compression:
            field = native_field(stored_name, BYTES, self.row_bytes)
            self.direct = DirectFill(field, spec.shape, self._stored)

    def build(self, cells: Cells, rows: Rows) -> Batch:
        cells = as_raw_bytes(cells)
        check_one_string(cells)
        shape = (len(cells.counts), *self._spec.shape)
        if self._spec.compression:
            out = self._inflate(cells, shape, rows)
        else:
            out = rows.allocator.empty(shape, self._dtype)
            refuse(cells.blobs(out, b""), lambda row: self._misfit(cells.take([row]).strings()[0]))
        if not self._stored.isnative:
            out.byteswap(inplace=True)
        return {self.name: out}

    def _inflate(self, cells: Cells, shape: tuple[int, ...], rows: Rows) -> Array:
        strings, size = cells.views(), self.row_bytes
        needed = f"the {size} bytes that {self._spec!r} needs"
        # Before any memory is taken for them, as a list may have any number of steps.
        refuse(
            cells.nbytes() * BEST_RATIO < size,
            lambda row: f"its {len(strings[row])} bytes cannot inflate to {needed}",
        )
        out = rows.allocator.empty(shape, self._dtype)
        flat = byte_view(out)

        def inflate(row: int) -> None:
            data = inflated(strings[row], size, f"it inflates past {needed}")
            if len(data) < size:
                raise ValueError(f"it inflates to {len(data)} bytes, and not to {needed}")
            flat[row * size : (row + 1) * size] = np.frombuffer(data, np.uint8)

        for_each_row(inflate, range(len(strings)))
        return out

    def _misfit(self, data: bytes) -> str:
        problem = f"it holds {len(data)} bytes, but {self._spec!r} needs {self.row_bytes}"
        if recognise(data) in ("a JPEG image", "a PNG image", "a GIF image", "a WebP image"):
            return f"{problem}; it is {recognise(data)}, which EncodedImage decodes"
        if tensor := tensors.describe_tensor(data):
            return f'{problem}; SerializedTensor("{tensor[0]}", {tensor[1][:32]}) would fit'
        if is_zlib(data):
            return f'{problem}; it is a zlib stream, which compression="zlib" inflates'
        fits = raw_fits(len(data), self._spec.dtype, self._spec.shape)
        return f"{problem}; {' or '.join(map(repr, fits))} would fit"


def raw_fits(size: int, dtype: str, shape: tuple[int, ...]) -> list[Raw]:
    """Specs near this dtype and shape that are `size` bytes long, the likeliest first."""
    count, item_bytes = math.prod(shape), np.dtype(dtype).itemsize
    if count and size % count == 0 and size // count in _LIKELY_DTYPES:
        return [Raw(_LIKELY_DTYPES[size // count], shape)]
    fits = []
    if len(shape) in (2, 3) and size:
        pixel = math.prod(shape[2:])
        if (area := shape[0] * shape[1] * item_bytes) and size % area == 0 and size // area <= 4:
            fits.append(Raw(dtype, (*shape[:2], size // area)))
        for name in dict.fromkeys((dtype, "uint8", "float32")):
            side = math.isqrt(size // max(1, pixel * np.dtype(name).itemsize))
            if side * side * pixel * np.dtype(name).itemsize == size:
                fits.append(Raw(name, (side, side, *shape[2:])))
    if size % item_bytes:
        return fits or [Raw("uint8", (size,))]
    return fits or [Raw(dtype, (size // item_bytes,))]


class TensorColumn(Column):
    def __init__(self, name: str, stored_name: StoredName, spec: SerializedTensor) -> None:
        super().__init__(name, stored_name)
        self._spec = spec
        self._dtype = np.dtype(object if spec.dtype == "bytes" else spec.dtype)
        self.row_bytes = math.prod(spec.shape) * self._dtype.itemsize
        self.varies = self._dtype.hasobject
        if self._dtype.hasobject:
            self.blanks[name] = b""
        else:
            self._prefix = tensors.usual_prefix(spec.dtype, spec.shape)
            field = native_field(stored_name, BYTES, self.row_bytes, prefix=self._prefix)
            self.direct = DirectFill(field, spec.shape, self._dtype)

    def build(self, cells: Cells, rows: Rows) -> Batch:
        check_one_string(cells)
        out = rows.allocator.empty((len(cells.counts), *self._spec.shape), self._dtype)
        unusual = cells.blobs(out, self._prefix) if self.direct else list(range(len(out)))
        strings = dict(zip(unusual, cells.take(unusual).views(), strict=True))

        def parse(row: int) -> None:
            out[row, ...] = tensors.parse_tensor(strings[row], self._spec.dtype, self._spec.shape)

        for_each_row(parse, unusual)
        return {self.name: out}


class TextColumn(Column):
    def __init__(self, name: str, stored_name: StoredName) -> None:
        super().__init__(name, stored_name)
        self.blanks[name] = ""

    def build(self, cells: Cells, rows: Rows) -> Batch:
        check_one_string(cells)
        return {self.name: object_array([os.fsdecode(string) for string in cells.strings()])}
