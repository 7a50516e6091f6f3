"""Makes each row of `Packed` an Example of its own, from pieces of records.

A row then weighs only its own values, and every later stage can treat it as a record. It holds each
column's values, padded to the row's length, and the runs that `PackedSegmentColumn` reads.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from .. import native
from ..errors import DataError
from .arrays import Allocator, Array, BufferPool, object_array
from .columns.base import MISSING, Rows, UnfitRows, check_kinds, refuse
from .columns.cells import CELL_WIDTH, CellFinder, Cells, NativeCells
from .columns.segments import SEGMENT_COLUMNS
from .columns.values import INT64, RaggedColumn
from .decoder import list_keys
from .encoding.values import assemble_messages, encode_value
from .example import ABSENT, BYTES, DTYPE_OF_KIND, FLOAT, INT, StoredName, parse_all
from .records import SIZE, Block, Origin, Records
from .specs import Features, Ragged

# The columns of a table of pieces. A RECORD of PADDING stands for so many zeros.
RECORD, FIRST, COUNT = range(3)
PADDING = -1

# What the C writes around a row's values, at most.
_BYTES_A_FEATURE, _BYTES_A_PIECE = 36, 6
_PADDING_BYTES = {INT: 1, FLOAT: 4, BYTES: 2}


class RowPacker:
    """Any thread may use it."""

    def __init__(self, features: Features, key: str, row_length: int) -> None:
        self._key = StoredName(key)
        self._row_length = row_length
        self._columns = [
            RaggedColumn(name, StoredName(name if spec.key is None else spec.key), spec)
            for name, spec in features.items()
            if isinstance(spec, Ragged)
        ]
        self._stored_names = [c.stored_name for c in self._columns if c.stored_name]
        self._finder = CellFinder(list(dict.fromkeys([self._key, *self._stored_names])))
        kinds = {c.name: c.kind for c in self._columns} | dict.fromkeys(SEGMENT_COLUMNS, INT)
        self._stored = tuple((n.encode("utf-8", "surrogatepass"), k) for n, k in kinds.items())

    def pack(
        self,
        records: Records,
        table: Array,
        edges: Array,
        check_lengths: Callable[[Array], dict[int, DataError]],
        allocator: Allocator,
    ) -> tuple[Records, dict[int, DataError]]:
        """The rows, and the faults of the records whose values are padding in them.

        Row `n` has the pieces `edges[n]` to `edges[n + 1]` of `table`. `check_lengths` gets each
        record's length, or -1 if it cannot be read, and gives the faults that those show.
        """
        places = np.flatnonzero(records.refs[:, SIZE] >= 0)
        sound = records if len(places) == len(records) else records[places]
        cells, broken = self._finder.find(sound)
        counts, lengths = cells[self._key].counts, np.full(len(records), -1)
        lengths[places], lengths[places[broken]] = counts, -1
        faults = check_lengths(lengths)
        of_columns = [cells[stored_name] for stored_name in self._stored_names]
        for column, name, each in zip(self._columns, self._stored_names, of_columns, strict=True):
            for row, cause in self._misfits(column, sound, each, counts):
                if each.kinds[row] == ABSENT:
                    present = parse_all(next(sound[row : row + 1].payloads())) or {}
                    cause = f"{MISSING}; {list_keys(name, present)}"
                faults.setdefault(places.item(row), sound.error(row, cause, name.key))
        locate = records[table[edges[:-1], RECORD]].locator()  # a row is known by its first record
        if faults:
            among_sound = np.full(len(records), PADDING)
            among_sound[places] = np.arange(len(places))
            among_sound[list(faults)] = PADDING
            table = np.column_stack([among_sound[table[:, RECORD]], table[:, FIRST:]])
        if natives := [each for each in of_columns if isinstance(each, NativeCells)]:
            return self._pack_natively(natives, table, edges, locate, allocator), faults
        return Records.of(self._payloads(of_columns, table, edges), locate), faults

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
            except UnfitRows as unfit:
                yield from ((rows.item(at), cause) for at, cause in unfit.causes.items())
                others = np.delete(np.arange(len(rows)), list(unfit.causes))
                rows, cells = rows[others], cells.take(others.tolist())

    def _pack_natively(
        self,
        of_columns: list[NativeCells],
        table: Array,
        edges: Array,
        locate: Callable[[int, int], Origin],
        allocator: Allocator,
    ) -> Records:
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

    def _payloads(self, of_columns: list[Cells], table: Array, edges: Array) -> list[bytes]:
        listed, payloads = table.tolist(), []
        used = sorted({record for record, _, _ in listed} - {PADDING})
        values = [
            {record: _values(cells.take([record]), column.kind) for record in used}
            for column, cells in zip(self._columns, of_columns, strict=True)
        ]
        for start, stop in itertools.pairwise(edges.tolist()):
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
