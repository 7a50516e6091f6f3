"""One feature across a run of records, found but not yet copied. Native and portable twins."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, Self

import numpy as np

from ... import native
from .. import example
from ..arrays import Array, byte_view
from ..example import ABSENT, BYTES, STEPS, StoredFeature, StoredName
from ..records import BLOCK, SIZE, START, Records

# The columns of a native table of cells, after a ref's block, start and size.
COUNT, KIND, CELL_WIDTH = 3, 4, 5

NativeField = tuple[bytes, bool, int, int, int, bool, bytes, bytes | None]


class Cells(Protocol):
    """Callers check `kinds` before they ask for values."""

    kinds: Array
    counts: Array

    def numbers(self, out: Array, width: int | None) -> list[int]:
        """Stores up to `width` values at the start of each row, or all end to end for None.

        `out` is float32 or an integer type. Returns the rows with a value that does not fit.
        """

    def blobs(self, out: Array, prefix: bytes) -> list[int]:
        """Stores each cell's one string, less `prefix`. Returns the rows of another form."""

    def strings(self) -> list[bytes]:
        """All the strings, end to end."""

    def views(self) -> list[memoryview]:
        """Each cell's one string, where it lies."""

    def nbytes(self) -> Array:
        """Of each cell's strings, or a little more."""

    def steps(self, widths: Array | None = None) -> "Cells":
        """All the steps of feature lists, end to end. No value is copied.

        A plain feature is cut into steps of its row's width, or for 0 is one step as it is.
        """

    def take(self, rows: list[int] | Array) -> "Cells": ...

    def replaced(self, mask: Array, others: Any) -> "Cells":
        """With the masked rows of `others`, which were found together with these."""


class NativeCells:
    def __init__(self, buffers: list[object], table: Array) -> None:
        self.buffers = buffers
        self.table = table
        self.kinds = table[:, KIND]
        self.counts = table[:, COUNT]

    def numbers(self, out: Array, width: int | None) -> list[int]:
        signed, row = out.dtype.kind == "i", -1 if width is None else width
        return native.ext.numbers(self.buffers, self.table, out, out.itemsize, signed, row)

    def blobs(self, out: Array, prefix: bytes) -> list[int]:
        return native.ext.blobs(self.buffers, self.table, byte_view(out), prefix)

    def strings(self) -> list[bytes]:
        return native.ext.strings(self.buffers, self.table)

    def views(self) -> list[memoryview]:
        buffers: list[Any] = self.buffers
        places = self.table[:, [BLOCK, START, SIZE]].tolist()
        return [memoryview(buffers[block])[start : start + size] for block, start, size in places]

    def nbytes(self) -> Array:
        return np.where(self.kinds == ABSENT, 0, self.table[:, SIZE])

    def steps(self, widths: Array | None = None) -> Cells:
        widths = np.where(self.kinds == STEPS, 1, 1 if widths is None else widths)
        counts = np.where(widths, self.counts // np.maximum(widths, 1), 1)
        table = np.empty((int(counts.sum()), CELL_WIDTH), np.int64)
        native.ext.steps(self.buffers, self.table, widths, table)
        return NativeCells(self.buffers, table)

    def take(self, rows: list[int] | Array) -> Cells:
        return NativeCells(self.buffers, self.table[rows])

    def replaced(self, mask: Array, others: "NativeCells") -> Cells:
        return NativeCells(self.buffers, np.where(mask[:, None], others.table, self.table))


class PortableCells:
    def __init__(self, cells: list[StoredFeature]) -> None:
        self.stored = cells
        self.kinds: Array = np.array([cell.kind for cell in cells], np.int64)
        self.counts: Array = np.array([len(cell.values) for cell in cells], np.int64)

    def numbers(self, out: Array, width: int | None) -> list[int]:
        flat, at, unfit = out.reshape(-1), 0, []
        limits = np.iinfo(out.dtype) if out.dtype.kind != "f" else None
        for row, cell in enumerate(self.stored):
            values = np.asarray(cell.values[:width])
            if limits and len(values) and values.dtype != out.dtype:
                low, high = int(values.min()), int(values.max())
                unfit += [row] * (low < limits.min or high > limits.max)
            flat[at : at + len(values)] = values
            at += len(values) if width is None else width
        return unfit

    def blobs(self, out: Array, prefix: bytes) -> list[int]:
        flat, unfit = byte_view(out), []
        size = len(flat) // max(1, len(self.stored))
        for row, (kind, values) in enumerate(self.stored):
            is_one = kind == BYTES and len(values) == 1
            if is_one and len(values[0]) == len(prefix) + size and values[0].startswith(prefix):
                flat[row * size : (row + 1) * size] = np.frombuffer(values[0], "B")[len(prefix) :]
            else:
                unfit.append(row)
        return unfit

    def strings(self) -> list[bytes]:
        return [string for cell in self.stored for string in cell.values]

    def views(self) -> list[memoryview]:
        return [memoryview(string) for string in self.strings()]

    def nbytes(self) -> Array:
        return np.array(list(map(_string_bytes, self.stored)), np.int64)

    def steps(self, widths: Array | None = None) -> Self:
        each = [1] * len(self.stored) if widths is None else widths.tolist()
        return type(self)([step for steps in map(_steps_of, self.stored, each) for step in steps])

    def take(self, rows: list[int] | Array) -> Self:
        return type(self)([self.stored[row] for row in rows])

    def replaced(self, mask: Array, others: "PortableCells") -> Cells:
        rows = zip(mask.tolist(), others.stored, self.stored, strict=True)
        return PortableCells([theirs if is_masked else ours for is_masked, theirs, ours in rows])


NO_CELLS = PortableCells([])


def _steps_of(cell: StoredFeature, width: int) -> Iterable[StoredFeature]:
    if cell.kind == STEPS:
        return cell.values
    if not width:
        return [cell]
    ends = range(width, len(cell.values) + 1, width)
    return [StoredFeature(cell.kind, cell.values[end - width : end]) for end in ends]


def _string_bytes(cell: StoredFeature) -> int:
    if cell.kind == STEPS:
        return sum(map(_string_bytes, cell.values))
    return sum(map(len, cell.values)) if cell.kind == BYTES else 0


def native_field(
    stored_name: StoredName,
    kind: int = ABSENT,
    count: int = 0,
    item_bytes: int = 1,
    is_signed: bool = False,
    prefix: bytes = b"",
    default: bytes | None = None,
) -> NativeField:
    """What the C parser is to make of a feature: a row of `kind`, or with none a cell."""
    key = stored_name.key.encode("utf-8", "surrogatepass")
    return key, stored_name.in_lists, kind, count, item_bytes, is_signed, prefix, default


class CellFinder:
    """Finds the cells of some features in sound records that are in memory."""

    def __init__(self, stored_names: Sequence[StoredName]) -> None:
        self._stored_names = list(stored_names)
        self._with_lists = any(stored_name.in_lists for stored_name in stored_names)
        self._schema = None
        if native.enabled():
            self._schema = native.ext.compile(tuple(map(native_field, stored_names)), False)

    def find(self, records: Records) -> tuple[dict[StoredName, Cells], list[int]]:
        """Each name's cells, and the rows that are not Examples, whose cells are empty."""
        if not self._stored_names:
            return {}, []
        return self._find_natively(records) or self._find_portably(records)

    def _find_natively(self, records: Records) -> tuple[dict[StoredName, Cells], list[int]] | None:
        if self._schema is None:
            return None
        tables = [np.empty((len(records), CELL_WIDTH), np.int64) for _ in self._stored_names]
        buffers, broken = records.buffers(), []
        if irregular := native.ext.parse(self._schema, buffers, records.refs, tables):
            # Protobuf reads any layout, and writes the usual one.
            messages = [
                example.parse_message(payload, self._with_lists)
                for payload in records[irregular].payloads()
            ]
            broken = [row for row, found in zip(irregular, messages, strict=True) if found is None]
            usual = Records.of(
                [b"" if found is None else found.SerializeToString() for found in messages],
                records.blocks[0].locate,
            )
            refs = records.refs.copy()
            refs[irregular] = usual.refs
            refs[irregular, BLOCK] = len(buffers)
            buffers += usual.buffers()
            if native.ext.parse(self._schema, buffers, refs, tables):
                return None
        found = zip(self._stored_names, tables, strict=True)
        return {stored_name: NativeCells(buffers, table) for stored_name, table in found}, broken

    def _find_portably(self, records: Records) -> tuple[dict[StoredName, Cells], list[int]]:
        messages = [example.parse_message(data, self._with_lists) for data in records.payloads()]
        cells: dict[StoredName, Cells] = {
            stored_name: PortableCells(
                [
                    example.NOTHING if m is None else example.stored_in(m, stored_name)
                    for m in messages
                ]
            )
            for stored_name in self._stored_names
        }
        return cells, [row for row, message in enumerate(messages) if message is None]
