"""Arrays and whole files as data sets. Their rows become Examples, so one decoder serves all."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...arguments import nearest
from ...codec import encoding, specs
from ...codec.arrays import Allocator, Array, byte_view
from ...codec.columns.by_spec import column_for
from ...codec.columns.typed_arrays import typed_array
from ...codec.example import BYTES, FLOAT, INT, StoredName
from ...codec.records import ROW, SIZE, START, Block, Origin, Records
from ...codec.specs import Features, Spec
from ...errors import DataError
from ...threads import parallel_map
from .base import RecordSource, Sample
from .ragged_rows import ragged_dtype, ragged_row

_IDENTIFYING_BYTES = 16 << 20
# A row that is cast to int64 or float32 on its way may come back changed in these.
_WIDE_DTYPES = {"uint64", "float64", np.dtype(np.longdouble).name}


class Table(RecordSource):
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
            key = name if spec.key is None else spec.key
            if isinstance(spec, specs.Key | specs.Payload):
                continue
            if key not in self._keys():
                if column_for(name, spec).is_optional:
                    continue
                raise ValueError(f"the source has no column {key!r}; {nearest(key, self._keys())}")
            readers.setdefault(key, []).append(spec)
        self._typed, self._casts = set(), {}
        self._kinds = {key: self._kind_serving(key, wanted) for key, wanted in readers.items()}

    def read_numbers(self, numbers: Array, allocator: Allocator) -> Records:
        def origin(row: int, start: int) -> Origin:
            return self._origin(int(numbers[row]))

        fixed = self._fixed_part(numbers, allocator)
        if None in self._kinds.values():
            return Records.of(self._with_strings(numbers, fixed), origin)
        refs = np.zeros((len(numbers), 4), np.int64)
        refs[:, ROW] = np.arange(len(numbers))
        refs[:, START], refs[:, SIZE] = refs[:, ROW] * fixed.shape[1], fixed.shape[1]
        return Records([Block(fixed.reshape(-1).data, origin)], refs)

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

    def _fixed_part(self, numbers: Array, allocator: Allocator) -> Array:
        """Each row's columns of a fixed size. Examples end to end read as one."""
        parts = []
        for key, kind in self._kinds.items():
            if kind is not None:
                values = np.ascontiguousarray(self._columns[key][numbers])
                if kind != BYTES:
                    values = encoding.wide_varints(values) if kind == INT else values.astype("<f4")
                content = byte_view(values).reshape(len(numbers), -1 if values.size else 0)
                parts += [np.frombuffer(_prefix(key, kind, content.shape[1]), np.uint8), content]
        width = sum(part.shape[-1] for part in parts)
        fixed, at = allocator.empty((len(numbers), width), np.dtype(np.uint8)), 0
        for part in parts:
            fixed[:, at : at + part.shape[-1]] = part
            at += part.shape[-1]
        return fixed

    def _with_strings(self, numbers: Array, fixed: Array) -> list[bytes | DataError]:
        keys = [key for key, kind in self._kinds.items() if kind is None]

        def payload(row: int) -> bytes | DataError:
            try:
                values = {key: self._value(key, int(numbers[row])) for key in keys}
            except DataError as fault:
                return fault.with_traceback(None)
            return bytes(fixed[row]) + encoding.assemble(encoding.encode_features(values))

        return parallel_map(payload, range(len(numbers)), self.costs().requests_at_once)

    def _value(self, key: str, number: int) -> object:
        column, dtype = self._columns[key], self._casts.get(key)
        if dtype is None:
            return typed_array(column[number, ...]) if key in self._typed else column[number]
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


def _prefix(key: str, kind: int, size: int) -> bytes:
    """What comes before `size` bytes of values, in an Example of one feature."""

    def wrapped(number: int, start: bytes) -> bytes:
        return bytes([number << 3 | 2]) + encoding.varint(len(start) + size) + start

    feature = wrapped(kind, wrapped(1, b""))
    return wrapped(1, wrapped(1, encoding.field(1, key.encode()) + wrapped(2, feature)))
