"""Finds the pieces of any rows of `Packed`, from only the lengths that lie near them.

A record with no values is an empty piece of the row of the record before it, so it is checked too.
"""

import numpy as np

from ...codec.arrays import Array
from ...order.frozen import ORDER_VERSION
from ...order.numbers import runs
from ...order.packing import arranged, group_edges, group_values
from ...order.pieces import Pieces
from ..index.length_file import LACKS_KEY
from .lengths import Lengths

# Reading the lengths of so many records costs about as much as another call does.
_BRIDGED_RECORDS = 8192


class JoinedLayout:
    open_rows = rows_filled_together = 1

    def __init__(self, lengths: Lengths, row_length: int) -> None:
        self.lengths = lengths
        self.row_length = row_length
        self.counts: Array = -(-lengths.totals // row_length)

    def pieces_of(self, file: int, rows: Array) -> Pieces:
        lengths, length = self.lengths, self.row_length
        is_last = rows == self.counts[file] - 1
        bounds = np.concatenate([rows, rows + ~is_last]) * length
        (firsts, nexts), (skipped, spilt) = np.reshape(lengths.locate(file, bounds), (2, 2, -1))
        stops = np.where(is_last, lengths.records[file], nexts + (spilt > 0))
        records, edges = _ranges(np.where(rows > 0, firsts, 0), stops)
        marked = np.concatenate([
            lengths.of_file(file, some.item(0), some.item(-1) + 1)[some - some[0]]
            for some in map(records.__getitem__, runs(records, _BRIDGED_RECORDS))
        ])  # fmt: skip
        sizes = marked.clip(0).astype(np.int64)
        starts = np.zeros_like(sizes)
        starts[edges[:-1]] = skipped
        counts = sizes - starts
        counts[edges[1:] - 1] -= np.maximum(np.add.reduceat(counts, edges[:-1]) - length, 0)
        return _without_damaged(Pieces(edges, records, starts, counts, sizes), marked)


class WholeLayout:
    def __init__(self, lengths: Lengths, row_length: int) -> None:
        self.lengths = lengths
        self.row_length = row_length
        self.rows_filled_together = group_values(row_length) // row_length + 2
        # A group has no more, since no two of its rows would fit into one.
        self.open_rows = 2 * self.rows_filled_together
        # For each file that has been read: the records and the rows before each group.
        self._groups: dict[int, tuple[Array, Array]] = {}
        name = f"whole rows of {row_length} in order {ORDER_VERSION}"
        totals = np.array(lengths.derived(name, self._totals), np.int64).reshape(-1, 3)
        self.counts: Array = totals[:, 0]
        self.cut_records, self.cut_values = totals[:, 1:].sum(axis=0).tolist()

    def pieces_of(self, file: int, rows: Array) -> Pieces:
        if file not in self._groups:
            self._groups[file] = group_edges(self.lengths.of_file(file), self.row_length)
        group_records, group_rows = self._groups[file]
        groups, parts = group_rows.searchsorted(rows, "right") - 1, []
        for run in runs(groups, 1):
            first, own = groups[run.start], rows[run]
            start, stop = group_records.item(first), group_records.item(groups[run.stop - 1] + 1)
            marked = self.lengths.of_file(file, start, stop)
            owners, _, row_edges = arranged(marked.clip(0, self.row_length), self.row_length)
            if marked.min() <= 0:
                earlier = np.maximum.accumulate(np.where(marked > 0, np.arange(len(marked)), 0))
                owners = owners[earlier].clip(0)
            is_wanted = np.zeros(row_edges[-1], bool)
            is_wanted[own - group_rows[first]] = True
            chosen = np.flatnonzero(is_wanted[owners])
            parts.append((start + chosen, marked[chosen], owners[chosen] + group_rows[first]))
        records, marked, owners = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(owners, kind="stable")
        records, marked = records[order], marked[order]
        edges = np.append(owners[order].searchsorted(rows), len(order))
        sizes = marked.clip(0).astype(np.int64)
        counts = np.minimum(sizes, self.row_length)
        return _without_damaged(Pieces(edges, records, np.zeros_like(sizes), counts, sizes), marked)

    def _totals(self, file: int, lengths: Array) -> list[int]:
        """A file's rows, and the records and the values that truncating it cuts."""
        excess = lengths[lengths > self.row_length] - self.row_length
        rows = group_edges(lengths, self.row_length)[1].item(-1)
        return [rows, len(excess), int(excess.sum(dtype=np.int64))]


def _ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """The numbers of all these ranges end to end, and the edges between the ranges."""
    edges = np.concatenate([[0], np.cumsum(stops - starts)])
    return np.arange(edges[-1]) + np.repeat(starts - edges[:-1], stops - starts), edges


def _without_damaged(pieces: Pieces, marked: Array) -> Pieces:
    """Less the records that were damaged when they were counted."""
    if (is_kept := marked >= LACKS_KEY).all():
        return pieces
    edges = np.concatenate([[0], is_kept.cumsum()])[pieces.edges]
    return Pieces(edges, *(each[is_kept] for each in pieces[1:]))
