"""Cells that outlive their records: copied out once, and later gathered from many such copies."""

from collections.abc import Sequence

import numpy as np

from ... import native
from ..arrays import Array, BufferPool, byte_view
from ..example import ABSENT, NOTHING
from ..records import BLOCK, SIZE, START
from .cells import CELL_WIDTH, COUNT, KIND, Cells, NativeCells, PortableCells
from .typed_arrays import ExactCells, stored_cell

# Copying so few bytes between two cells costs less than copying the cells apart.
_BRIDGED_BYTES = 64
_BLOCK_SHIFT = 40
# What Python needs for a parsed cell, besides its values.
_PORTABLE_CELL_BYTES = 200
# It reuses nothing, so a copy takes no more than its size, and is given back when it is freed.
_FRESH_MEMORY = BufferPool()


def scattered(cells: Cells, mask: Array) -> Cells:
    """With a cell for each entry of `mask`: the next of `cells`, or else an absent one."""
    if len(cells.kinds) == len(mask):
        return cells
    if isinstance(cells, NativeCells):
        table = np.zeros((len(mask), CELL_WIDTH), np.int64)
        table[mask] = cells.table
        return NativeCells(cells.buffers, table)
    assert isinstance(cells, PortableCells)
    stored = iter(cells.stored)
    return type(cells)([next(stored) if is_there else NOTHING for is_there in mask.tolist()])


def kept(found: Sequence[Cells]) -> tuple[list[Cells], int]:
    """Copies of cells that were found together, and their memory. Shared bytes are copied once."""
    natives = [cells for cells in found if isinstance(cells, NativeCells)]
    nbytes = sum(
        int(cells.nbytes().sum() + 8 * cells.counts.sum()) + _PORTABLE_CELL_BYTES * len(cells.kinds)
        for cells in found
        if not isinstance(cells, NativeCells)
    )
    if not natives:
        return list(found), nbytes
    table = np.concatenate([cells.table for cells in natives])
    buffers: list[object] = [data := _copy_out(natives[0].buffers, table)]
    tables = iter(np.split(table, np.cumsum([len(cells.kinds) for cells in natives])))
    copies = [
        NativeCells(buffers, next(tables)) if isinstance(c, NativeCells) else c for c in found
    ]
    return copies, nbytes + data.nbytes + table.nbytes


def _copy_out(buffers: list[object], table: Array) -> Array:
    """The cells' bytes. It points `table` at them."""
    table[(table[:, KIND] == ABSENT) | (table[:, SIZE] == 0), :COUNT] = 0
    if not len(rows := np.flatnonzero(table[:, SIZE])):
        return np.empty(0, np.uint8)
    starts = (table[rows, BLOCK] << _BLOCK_SHIFT) + table[rows, START]
    order = np.argsort(starts, kind="stable")
    rows, starts = rows[order], starts[order]
    stops = np.maximum.accumulate(starts + table[rows, SIZE])
    opens_run = np.r_[True, starts[1:] > stops[:-1] + _BRIDGED_BYTES]
    run_starts = starts[opens_run]
    sizes = stops[np.r_[opens_run[1:], True]] - run_starts
    ends = sizes.cumsum()
    table[rows, BLOCK] = 0
    table[rows, START] = starts + (ends - sizes - run_starts)[opens_run.cumsum() - 1]
    data = _FRESH_MEMORY.empty((int(ends[-1]),), np.dtype(np.uint8))
    blocks, offsets = np.divmod(run_starts, 1 << _BLOCK_SHIFT)
    native.ext.compact(buffers, _refs(blocks, offsets, sizes), data)
    return data


def gathered(parts: Sequence[Cells], which: Array, rows: Array) -> Cells:
    """Cell `rows[i]` of `parts[which[i]]`, for each i. Each part came from `kept`."""
    natives = [part for part in parts if isinstance(part, NativeCells)]
    if natives and len(natives) == len(parts):
        table = gathered_rows([part.table for part in natives], which, rows)
        table[:, BLOCK] = which
        return NativeCells([part.buffers[0] for part in natives], table)
    kind = ExactCells if any(isinstance(part, ExactCells) for part in parts) else PortableCells
    places = zip(which.tolist(), rows.tolist(), strict=True)
    return kind([stored_cell(parts[part], row) for part, row in places])


def gathered_rows(tables: list[Array], which: Array, rows: Array) -> Array:
    """Row `rows[i]` of `tables[which[i]]`, for each i. They are C-contiguous, and of one width."""
    if len(tables) == 1:
        picked: Array = tables[0][rows]
        return picked
    out = np.empty((len(rows), tables[0].shape[1]), np.int64)
    if native.enabled():
        size = out.shape[1] * out.itemsize
        native.ext.compact(list(tables), _refs(which, rows * size, size), byte_view(out))
    else:
        for number, table in enumerate(tables):
            out[which == number] = table[rows[which == number]]
    return out


def _refs(blocks: Array, starts: Array, sizes: Array | int) -> Array:
    refs = np.zeros((len(blocks), 4), np.int64)
    refs[:, BLOCK], refs[:, START], refs[:, SIZE] = blocks, starts, sizes
    return refs
