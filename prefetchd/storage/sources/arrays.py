"""Arrays and whole files as data sets. Their rows become Examples, so one decoder serves all."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...arguments import nearest
from ...codec import encoding, specs
from ...codec.arrays import Allocator, Array
from ...codec.columns.by_spec import column_for
from ...codec.columns.typed_arrays import typed_array
from ...codec.encoding.boxes import side_features
from ...codec.example import BYTES, FLOAT, INT, StoredName
from ...codec.framing import FRAME_BYTES, HEADER_BYTES
from ...codec.records import ROW, SIZE, START, Block, Origin, Records
from ...codec.specs import Features, Spec
from ...errors import DataError
from .base import RecordSource, Sample
from .ragged_rows import ragged_dtype, ragged_row

_IDENTIFYING_BYTES = 16 << 20
# A row that is cast to int64 or float32 on its way may come back changed in these.
_WIDE_DTYPES = {"uint64", "float64", np.dtype(np.longdouble).name}


class ArraySource(RecordSource):
    """One record for each row of some arrays."""

    def __init__(self, columns: Mapping[str, Array], rows: int) -> None:
        self._columns = columns
        self._rows = rows
        # How each wanted column is stored: as numbers, as raw bytes, or (None) row by row.
        self._kinds: dict[str, int | None] = {}
        self._typed: set[str] = set()  # of the last kind: those that go as typed arrays
        self._casts: dict[str, np.dtype[Any]] = {}  # and the ragged ones whose rows get one dtype
        self._ragged_dtypes: dict[str, np.dtype[Any] | None] = {}

    def counts(self) -> Array:
        return np.array([self._rows], np.int64)

    def fingerprint(self) -> str:
        digest = hashlib.blake2b(digest_size=8)
        for name, column in sorted(self._columns.items()):
            step = 1 + column.nbytes // _IDENTIFYING_BYTES
            some = np.ascontiguousarray(column[::step])
            digest.update(repr((name, column.dtype.str, column.shape)).encode())
            digest.update(repr(some.tolist()).encode() if some.dtype.hasobject else some.tobytes())
        return f"{self._rows} rows, content {digest.hexdigest()}"

    def sample(self, with_keys: bool = False) -> Sample:
        mean = self._row_bytes()
        return Sample(
            mean, self._rows, mean * self._rows, [StoredName(key) for key in self._keys()]
        )

    def stored_features(self) -> Features:
        return {name: self._natural_spec(name) for name in self._columns}

    def provide(self, features: Features) -> None:
        readers: dict[str, list[Spec]] = {}
        for name, spec in features.items():
            if sides := side_features(spec):
                for key in filter(self._columns.__contains__, sides):
                    readers.setdefault(key, []).append(specs.Ragged("float32"))
                continue
            key = name if spec.key is None else spec.key
            if isinstance(spec, specs.Key | specs.Payload):
                continue
            if key not in self._keys():
                if column_for(name, spec).is_optional:
                    continue
                raise ValueError(f"the source has no column {key!r}; {nearest(key, self._keys())}")
            step = spec.spec if isinstance(spec, specs.FeatureList) else spec
            readers.setdefault(key, []).append(step)
            for axis in step.shape_keys if isinstance(step, specs.Raw) else ():
                if axis in self._columns:
                    readers.setdefault(axis, []).append(specs.Ragged("int64"))
        self._typed, self._casts = set(), {}
        self._kinds = {key: self._kind_serving(key, wanted) for key, wanted in readers.items()}

    def read_numbers(self, numbers: Array, allocator: Allocator) -> Records:
        def origin(row: int, start: int) -> Origin:
            return self._origin(int(numbers[row]))

        columns = [self._column(key, kind, numbers) for key, kind in self._kinds.items()]
        if not columns or not len(numbers):
            return Records.of([b""] * len(numbers), origin)
        faults: dict[int, DataError] = {}
        for column in columns:
            for row, value in enumerate(
                column.values if column.name.key not in self._columns else ()
            ):
                if isinstance(value, DataError):
                    faults[row], column.values[row] = value, None
        batch = encoding.CheckedBatch([each._replace(numbers=numbers) for each in columns], None)
        [(data, offsets)] = encoding.framed_chunks(batch, sys.maxsize, allocator)
        refs = np.zeros((len(numbers), 4), np.int64)
        refs[:, ROW] = np.arange(len(numbers))
        refs[:, START], refs[:, SIZE] = offsets[:-1] + HEADER_BYTES, np.diff(offsets) - FRAME_BYTES
        refs[list(faults), SIZE] = -1
        return Records([Block(data, origin, faults)], refs)

    def _kind_serving(self, key: str, wanted: Sequence[Spec]) -> int | None:
        if (column := self._columns.get(key)) is None:
            return None
        kinds = {_kind_for(key, column, spec) for spec in wanted}
        if column.dtype.hasobject:
            dtypes = {getattr(spec, "dtype", "") for spec in wanted if _reads_numbers(spec)}
            dtype = self._ragged_dtype(key)
            # Under an integer spec, only the rows that do hold floats are at fault.
            if dtype is not None and (dtype.kind != "f" or any("float" in d for d in dtypes)):
                self._casts[key] = dtype
            is_typed = key in self._casts and bool(dtypes & _WIDE_DTYPES)
        else:
            is_typed = len(kinds) > 1
        if not is_typed:
            return kinds.pop()
        others = (spec for spec in wanted if not isinstance(spec, specs.Raw))
        if (None in kinds and not column.dtype.hasobject) or not all(map(_reads_numbers, others)):
            raise ValueError(
                f"{key!r} cannot be read as {' and as '.join(map(repr, wanted))}; "
                "give the source that column under a second name"
            )
        self._typed.add(key)
        return None

    def _natural_spec(self, key: str) -> Spec:
        column = self._columns[key]
        if not column.dtype.hasobject:
            return specs.Raw(column.dtype, column.shape[1:])
        if column.ndim == 1 and all(isinstance(item, str) for item in column):
            return specs.Text()
        if all(isinstance(item, bytes | str) for item in column.flat):
            return specs.Fixed("bytes", column.shape[1:])
        dtype = self._ragged_dtype(key)
        return specs.Ragged("bytes" if dtype is None else dtype)

    def _ragged_dtype(self, key: str) -> np.dtype[Any] | None:
        if key not in self._ragged_dtypes:
            self._ragged_dtypes[key] = ragged_dtype(key, self._columns[key])
        return self._ragged_dtypes[key]

    def _keys(self) -> list[str]:
        return list(self._columns)

    def _row_bytes(self) -> int:
        return sum(column.nbytes for column in self._columns.values()) // max(1, self._rows)

    def _origin(self, number: int) -> Origin:
        return Origin("Slices", number, None)

    def _column(self, key: str, kind: int | None, numbers: Array) -> encoding.InputColumn:
        if kind is None:
            return encoding.InputColumn(
                StoredName(key), encoding.OBJECTS, self._objects(key, numbers)
            )
        return encoding.InputColumn(StoredName(key), kind, self._columns[key][numbers])

    def _objects(self, key: str, numbers: Array) -> list[Any]:
        """Each row's value. For a key that is not a column, that may be the row's fault."""
        column = self._columns[key]
        if key in self._casts or key in self._typed:
            return [self._cast_row(key, number) for number in numbers.tolist()]
        rows = column[numbers]
        return list(rows.tolist() if rows.ndim == 1 and rows.dtype.kind in "SUO" else rows)

    def _cast_row(self, key: str, number: int) -> object:
        column, dtype = self._columns[key], self._casts.get(key)
        if dtype is None:
            return typed_array(column[number, ...])
        if type(row := column[number]) is np.ndarray and row.dtype == dtype:
            return typed_array(row) if key in self._typed else row
        parts = [ragged_row(item, dtype) for item in column[number, ...].flat]
        row = np.concatenate(parts or [np.empty(0, dtype)])
        if not row.size and not hasattr(column[number], "__array__"):
            return None  # as for a Writer, an empty list is no list of values
        return typed_array(row) if key in self._typed else row


def _reads_numbers(spec: Spec) -> bool:
    return isinstance(spec, specs.Fixed | specs.Ragged | specs.Padded) and spec.dtype != "bytes"


def _kind_for(key: str, column: Array, spec: Spec) -> int | None:
    if column.dtype.hasobject:
        return None
    if isinstance(spec, specs.Raw):
        return None if column.dtype.kind == "S" and spec.dtype != column.dtype.str else BYTES
    if column.dtype.kind not in "biuf":
        return None
    if column.itemsize > 4 and column.dtype.kind != "i" and _would_change(column, spec):
        raise ValueError(
            f"{spec!r} would change {key!r}, since it passes through int64 or float32; "
            f"use {specs.Raw(column.dtype, column.shape[1:])!r}"
        )
    return FLOAT if column.dtype.kind == "f" else INT


def _would_change(column: Array, spec: Spec) -> bool:
    if column.dtype.kind == "u":
        return bool(column.max(initial=0) >= 2**63)
    if getattr(spec, "dtype", None) == column.dtype.name:
        return True
    finite = np.isfinite(column)
    low, high = column.min(initial=0, where=finite), column.max(initial=0, where=finite)
    return bool(max(-low, high) > np.finfo(np.float32).max)
