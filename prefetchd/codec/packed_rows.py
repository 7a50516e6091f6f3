"""Makes each row of `Packed` an Example of its own, from pieces of records.

A row then weighs only its own values, and every later stage can treat it as a record. It holds each
column's values, padded to the row's length, and the runs that `SegmentColumn` reads.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .. import native
from ..errors import DataError
from . import example
from .arrays import Allocator, Array, BufferPool, object_array
from .columns.base import Rows, Unfit, check_kinds, refuse
from .columns.cells import CELL_WIDTH, CellFinder, Cells, NativeCells
from .columns.segments import SEGMENT_COLUMNS
from .columns.values import INT64, RaggedColumn
from .encoding.values import assemble_messages, encode_value
from .example import BYTES, DTYPE_OF_KIND, FLOAT, INT, StoredName
from .records import SIZE, Block, Origin, Records
from .specs import Features, Ragged

# The columns of `Pieces.table`. A RECORD of PADDING stands for so many zeros.
RECORD, FIRST, COUNT = range(3)
PADDING = -1

# What the C writes around a row's values, at most.
_BYTES_A_FEATURE, _BYTES_A_PIECE = 36, 6
_PADDING_BYTES = {INT: 1, FLOAT: 4, BYTES: 2}


class Pieces(NamedTuple):
    """Runs of records' values. Those of row `n` are `edges[n]` to `edges[n + 1]` of `table`."""

    table: Array
    edges: Array


class RowPacker:
    """A record of more than `longest` values is a fault. Any thread may use it."""

    def __init__(
        self, features: Features, key: str, row_length: int, longest: int | None = None
    ) -> None:
        self._key = StoredName(key)
        self._row_length = row_length
        self._longest = longest
        self._columns = [
            RaggedColumn(name, StoredName(name if spec.key is None else spec.key), spec)
            for name, spec in features.items()
            if isinstance(spec, Ragged)
        ]
        stored_names = [self._key, *(c.stored_name for c in self._columns if c.stored_name)]
        self._finder = CellFinder(list(dict.fromkeys(stored_names)))
        kinds = {c.name: c.kind for c in self._columns} | dict.fromkeys(SEGMENT_COLUMNS, INT)
        self._stored = tuple((n.encode("utf-8", "surrogatepass"), k) for n, k in kinds.items())

    def pack(
        self, records: Records, lengths: Array, pieces: Pieces, allocator: Allocator
    ) -> tuple[Records, dict[int, DataError]]:
        """The rows, and the faults of the records whose values are padding in them.

        `lengths` are those that the records had when they were counted.
        """
        faults = records.faults()
        places = np.flatnonzero(records.refs[:, SIZE] >= 0)
        sound = records[places] if faults else records
        cells, broken = self._finder.find(sound)
        for row, feature, cause in self._complaints(sound, cells, broken, lengths[places]):
            faults.setdefault(places.item(row), sound.error(row, cause, feature))
        table = pieces.table
        locate = _locator(records, table[pieces.edges[:-1], RECORD])
        if faults:
            among_sound = np.full(len(records), PADDING)
            among_sound[places] = np.arange(len(places))
            among_sound[list(faults)] = PADDING
            table = np.column_stack([among_sound[table[:, RECORD]], table[:, FIRST:]])
            pieces = pieces._replace(table=table)
        of_columns = [cells[column.stored_name] for column in self._columns if column.stored_name]
        if natives := [each for each in of_columns if isinstance(each, NativeCells)]:
            return self._pack_natively(natives, pieces, locate, allocator), faults
        return Records.of(self._payloads(of_columns, pieces), locate), faults

    def _complaints(
        self, records: Records, cells: dict[StoredName, Cells], broken: list[int], lengths: Array
    ) -> Iterator[tuple[int, str | None, str]]:
        """A record, a feature, and what is wrong with that. A record's first complaint counts."""
        yield from ((row, None, example.NOT_AN_EXAMPLE) for row in broken)
        key, counts = self._key.key, cells[self._key].counts
        for row in np.flatnonzero(counts != lengths).tolist():
            cause = f"it holds {counts[row]} values, but held {lengths[row]} when it was counted"
            yield row, key, cause
        for row in np.flatnonzero(counts > self._longest).tolist() if self._longest else ():
            yield row, key, too_long(counts[row], self._row_length)
        for column in self._columns:
            assert column.stored_name
            for row, cause in self._misfits(column, records, cells[column.stored_name], counts):
                yield row, column.stored_name.key, cause

    def _misfits(
        self, column: RaggedColumn, records: Records, cells: Cells, counts: Array
    ) -> Iterator[tuple[int, str]]:
        rows = np.arange(len(counts))
        while True:
            try:
                check_kinds(cells, column.kind, optional=True)
                refuse(
                    cells.counts != counts[rows],
                    lambda at: (
                        f"it holds {cells.counts[at]} values, but {self._key.key!r} holds "  # noqa: B023
                        f"{counts[rows[at]]}; Packed needs as many in each feature"  # noqa: B023
                    ),
                )
                if _may_not_fit(column, cells):
                    column.build(cells, Rows(records, BufferPool(), 0, rows))
                return
            except Unfit as unfit:
                yield from ((rows.item(at), cause) for at, cause in unfit.causes.items())
                others = np.delete(np.arange(len(rows)), list(unfit.causes))
                rows, cells = rows[others], cells.take(others.tolist())

    def _pack_natively(
        self,
        of_columns: list[NativeCells],
        pieces: Pieces,
        locate: Callable[[int, int], Origin],
        allocator: Allocator,
    ) -> Records:
        table, edges = pieces
        buffers, rows = of_columns[0].buffers, len(edges) - 1
        padding = rows * self._row_length - table[:, COUNT].sum(where=table[:, RECORD] >= 0)
        size = sum(
            rows * (len(name) + _BYTES_A_FEATURE) + (len(table) + rows) * _BYTES_A_PIECE
            for name, _ in self._stored
        )
        cut = [np.empty((len(table), CELL_WIDTH), np.int64) for _ in of_columns]
        for column, cells, out in zip(self._columns, of_columns, cut, strict=True):
            native.ext.cut(buffers, cells.table, table, out)
            size += int(out[:, SIZE].sum() + padding * _PADDING_BYTES[column.kind])
        data, refs = allocator.empty((size,), np.dtype(np.uint8)), np.empty((rows, 4), np.int64)
        native.ext.pack_rows(buffers, self._stored, cut, table, edges, self._row_length, data, refs)
        return Records([Block(data.data, locate)], refs)

    def _payloads(self, of_columns: list[Cells], pieces: Pieces) -> list[bytes]:
        listed, payloads = pieces.table.tolist(), []
        used = sorted({record for record, _, _ in listed} - {PADDING})
        values = [
            {record: _values(cells.take([record]), column.kind) for record in used}
            for column, cells in zip(self._columns, of_columns, strict=True)
        ]
        for start, stop in itertools.pairwise(pieces.edges.tolist()):
            own = listed[start:stop]
            own.append([PADDING, 0, self._row_length - sum(count for _, _, count in own)])
            row = {}
            for column, of_records in zip(self._columns, values, strict=True):
                row[column.name] = np.concatenate([
                    _zeros(count, column.kind) if record == PADDING
                    else of_records[record][first : first + count]
                    for record, first, count in own
                ])  # fmt: skip
            runs = [2 * count + (record == PADDING) for record, _, count in own if count]
            row |= dict.fromkeys(SEGMENT_COLUMNS, np.array(runs))
            messages = ((StoredName(name), encode_value(v).message) for name, v in row.items())
            payloads.append(assemble_messages(messages))
        return payloads


def too_long(count: int, row_length: int) -> str:
    return (
        f"it holds {count} values, more than the length of {row_length}; "
        "raise the length, pass truncate=True, or leave out whole=True"
    )


def _may_not_fit(column: RaggedColumn, cells: Cells) -> bool:
    dtype = column.dtype
    if column.kind == BYTES or dtype in (INT64, np.float32, np.float64):
        return False
    if dtype.kind in "iu" and isinstance(cells, NativeCells):
        signed = dtype.kind == "i"
        return bool(native.ext.misfits(cells.buffers, cells.table, dtype.itemsize, signed))
    return True


def _values(cell: Cells, kind: int) -> Array:
    if kind == BYTES:
        return object_array(cell.strings())
    cell.numbers(values := np.empty(cell.counts.item(), DTYPE_OF_KIND[kind]), None)
    return values


def _zeros(count: int, kind: int) -> Array:
    return object_array([b""] * count) if kind == BYTES else np.zeros(count, DTYPE_OF_KIND[kind])


def _locator(records: Records, firsts: Array) -> Callable[[int, int], Origin]:
    """A row is known by its first record. This keeps none of the records' bytes alive."""
    locators, refs = [block.locate for block in records.blocks], records.refs[firsts]

    def locate(row: int, _: int) -> Origin:
        block, start, _, block_row = refs[row].tolist()
        return locators[int(block)](block_row, start)

    return locate
