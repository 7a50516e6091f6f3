"""Columns whose shapes come from the data. Each holds an array for each row."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import tensors
from ..arrays import ARRAY_BYTES, Array, Batch, byte_view, object_array
from ..example import ABSENT, DTYPE_OF_KIND, INT, UNSET, StoredName
from ..inflating import MAX_EXPANDED_BYTES, PAST_THE_LIMIT, inflated, inflated_size
from ..shapes import check_sizes, empty_array, shape_for
from ..specs import Fixed, Raw, SerializedTensor, fitted
from ..specs.checks import MAX_AXES, numpy_dtype
from .base import (
    MISSING,
    POINTER_BYTES,
    Column,
    ColumnWeight,
    FeatureSizes,
    Rows,
    check_one_string,
    for_each_row,
    refuse,
)
from .cells import Cells
from .typed_arrays import as_numbers, as_raw_bytes
from .values import ValueColumn

_ROW_BYTES = POINTER_BYTES + ARRAY_BYTES


class ShapedValueColumn(ValueColumn):
    """`Fixed` with a None axis."""

    values_a_step = 0

    def __init__(self, name: str, stored_name: StoredName, spec: Fixed) -> None:
        super().__init__(name, stored_name, spec)
        self._shape = spec.shape
        self._unit = math.prod(filter(None, spec.shape))
        self._axes = tuple(-1 if size is None else size for size in spec.shape)
        self.is_optional = spec.default is not None
        self._default = fitted(spec.default, spec.dtype, "default") if self.is_optional else None
        self.blanks[name] = empty_array(spec.shape, self.dtype)

    def build(self, cells: Cells, rows: Rows) -> Batch:
        # A feature with no kind, as `[]` is written, is an empty row unless there is a default.
        if self._default is None:
            refuse(cells.kinds == ABSENT, lambda row: MISSING)
        cells, empty = self.checked(cells, may_lack=True)
        refuse(
            cells.counts % self._unit > 0,
            lambda row: (
                f"it holds {cells.counts[row]} values, but shape {self._shape} needs a multiple "
                f"of {self._unit}"
            ),
        )
        ends = cells.counts.cumsum().tolist()
        values = rows.allocator.empty((int(cells.counts.sum()),), self.dtype)
        self.store(cells, values, None)
        arrays = [values[a:b].reshape(self._axes) for a, b in zip([0, *ends], ends, strict=False)]
        if self._default is not None and empty is not None:
            repeats = 1 if self._default.ndim else self._unit
            for row in np.flatnonzero(empty):
                arrays[row] = self._default.repeat(repeats).reshape(self._axes)
        return {self.name: object_array(arrays)}

    def weigh(self, sizes: FeatureSizes) -> ColumnWeight:
        strings = sizes.nbytes if self.dtype.hasobject else 0
        values = np.maximum(sizes.values, self._unit * self.is_optional)
        return ColumnWeight(values * self.dtype.itemsize + strings, (_ROW_BYTES,))


class ShapedRawColumn(Column):
    """`Raw` with a None axis, named axes or a shape feature."""

    def __init__(self, name: str, stored_name: StoredName, spec: Raw) -> None:
        super().__init__(name, stored_name)
        self._shape = spec.shape
        self._stored = numpy_dtype(spec.dtype)
        self._dtype = self._stored if self._stored.isnative else self._stored.newbyteorder("=")
        self._is_compressed = self.is_slow = self.expands = spec.compression is not None
        self.companions = tuple(map(StoredName, spec.shape_keys))
        self.blanks[name] = empty_array(spec.shape, self._dtype)

    def build(self, cells: Cells, rows: Rows) -> Batch:
        cells = as_raw_bytes(cells)
        check_one_string(cells)
        strings, shapes, room = cells.views(), self._stated_shapes(rows), _Room(rows)

        def array_of(row: int) -> Array:
            data: bytes | memoryview = strings[row]
            if self._is_compressed:
                # A failure uses it all up, so that a list cannot inflate to the limit at each step.
                room.use(row, left := room.left(row))
                data = self._inflated(strings[row], shapes[row], left)
                room.use(row, len(data) - left)
            shape = shape_for(shapes[row], len(data), self._stored)
            array = rows.allocator.empty(shape, self._dtype)
            byte_view(array)[:] = np.frombuffer(data, np.uint8)
            return array if self._stored.isnative else array.byteswap(inplace=True)

        return {self.name: object_array(for_each_row(array_of, range(len(strings))))}

    def weigh(self, sizes: FeatureSizes) -> ColumnWeight:
        own = sizes.sum_over_strings(inflated_size) if self._is_compressed else sizes.nbytes
        return ColumnWeight(own, (_ROW_BYTES,))

    def _inflated(self, data: memoryview, shape: Sequence[int | None], room: int) -> bytes:
        if None in shape:
            return inflated(data, room, f"it inflates {PAST_THE_LIMIT}")
        check_sizes(shape, self._stored)
        if (size := math.prod(size or 0 for size in shape) * self._stored.itemsize) > room:
            raise ValueError(f"its shape {tuple(shape)} would inflate it {PAST_THE_LIMIT}")
        return inflated(data, size, f"it inflates past the {size} bytes of shape {tuple(shape)}")

    def _stated_shapes(self, rows: Rows) -> Sequence[Sequence[int | None]]:
        """Each row's shape, with only a None axis left to find."""
        if isinstance(self._shape, str):
            return _sizes_in(self._shape, rows, is_one=False)
        sizes = {key: _sizes_in(key, rows, is_one=True) for key, _ in self.companions}
        return [
            [sizes[axis][row][0] if isinstance(axis, str) else axis for axis in self._shape]
            for row in range(len(rows.places))
        ]


class ShapedTensorColumn(Column):
    """`SerializedTensor` with the stored shape."""

    expands = True

    def __init__(self, name: str, stored_name: StoredName, spec: SerializedTensor) -> None:
        super().__init__(name, stored_name)
        self._spec = spec
        self._dtype = np.dtype(object if spec.dtype == "bytes" else spec.dtype)
        self.blanks[name] = empty_array(spec.shape, self._dtype)

    def build(self, cells: Cells, rows: Rows) -> Batch:
        check_one_string(cells)
        strings, room = cells.views(), _Room(rows)

        def array_of(row: int) -> Array:
            data, spec = strings[row], self._spec
            tensor = tensors.parse_tensor(data, spec.dtype, spec.shape, room.left(row) + len(data))
            room.use(row, max(0, tensor.nbytes - len(data)))
            array = rows.allocator.empty(tensor.shape, self._dtype)
            array[...] = tensor
            return array

        return {self.name: object_array(for_each_row(array_of, range(len(strings))))}

    def weigh(self, sizes: FeatureSizes) -> ColumnWeight:
        def tensor_bytes(data: bytes | memoryview) -> int:
            _, shape = tensors.describe_tensor(data) or ("", ())
            claimed = math.prod(shape[:MAX_AXES]) * self._dtype.itemsize
            return max(len(data), claimed if claimed <= MAX_EXPANDED_BYTES else 0)

        return ColumnWeight(sizes.sum_over_strings(tensor_bytes), (_ROW_BYTES,))


class _Room:
    """What each record's feature may still expand to. The steps of a list have one place."""

    def __init__(self, rows: Rows) -> None:
        self._places = np.asarray(rows.places).tolist()
        self._used: dict[int, int] = collections.defaultdict(int)

    def left(self, row: int) -> int:
        return MAX_EXPANDED_BYTES - self._used[self._places[row]]

    def use(self, row: int, nbytes: int) -> None:
        self._used[self._places[row]] += nbytes


def _sizes_in(key: str, rows: Rows, is_one: bool) -> list[list[Any]]:
    """The values of a feature that holds one axis, or else a whole shape."""
    cells = as_numbers(rows.cells[StoredName(key)])
    counts, kinds = cells.counts, cells.kinds
    refuse(
        kinds == ABSENT, lambda row: f"its shape needs {key!r}, but the record has no such feature"
    )
    wanted = "one int64" if is_one else f"up to {MAX_AXES} int64 values"
    refuse(
        ((kinds != INT) & (kinds != UNSET)) | (counts != 1 if is_one else counts > MAX_AXES),
        lambda row: (
            f"its shape needs {wanted} in {key!r}, which holds {counts[row]} "
            f"{DTYPE_OF_KIND.get(int(kinds[row]), 'empty')} values"
        ),
    )
    cells.numbers(values := np.empty(int(counts.sum()), np.int64), None)
    sizes, ends = values.tolist(), counts.cumsum().tolist()
    return [sizes[start:end] for start, end in zip([0, *ends], ends, strict=False)]
