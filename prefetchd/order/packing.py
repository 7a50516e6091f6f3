"""Which row of `Packed(whole=True)` each record is in. `native/packing.c` has the twin.

A file is arranged in groups of consecutive records, each of which needs only its own lengths:

1. A group takes records until it has `group_values`.
2. Its rows are filled one by one, always with the longest record that still fits, and the earliest
   of those that are equally long. This is first-fit decreasing.
3. The records that follow join it for as long as each fits somewhere, in the fullest such row. So
   its last row is not left half empty.
4. Its rows are numbered in the order of their first records.

Saved states depend on all of this.
"""

import bisect
from typing import NamedTuple

import numpy as np

from .. import native
from ..codec.arrays import Array
from .frozen import LEAST_GROUP_ROWS, MOST_GROUP_ROWS, USUAL_GROUP_VALUES

NO_ROW = -1
_RECORDS_AT_ONCE = 1 << 16


class Arrangement(NamedTuple):
    rows: Array  # of each record, or NO_ROW if it has no values
    # Where each group starts, and where the last one ends.
    group_records: Array
    group_rows: Array


def group_values(row_length: int) -> int:
    rows = min(max(USUAL_GROUP_VALUES // row_length, LEAST_GROUP_ROWS), MOST_GROUP_ROWS)
    return rows * row_length


def arranged(lengths: Array, row_length: int) -> Arrangement:
    """`lengths` start where a group does, and none is over `row_length`."""
    lengths = np.ascontiguousarray(lengths, np.int64)
    if native.enabled():
        rows = np.empty(len(lengths), np.int64)
        found = native.ext.arrange(lengths, row_length, group_values(row_length), rows)
        return Arrangement(rows, *np.frombuffer(found, np.int64).reshape(-1, 2).T)
    listed, all_rows, edges = lengths.tolist(), list[int](), [(0, 0)]
    while len(all_rows) < len(listed):
        start, first_row = edges[-1]
        group = _group(listed, start, row_length)
        all_rows += [row if row == NO_ROW else first_row + row for row in group]
        edges.append((len(all_rows), first_row + max(group) + 1))
    return Arrangement(np.array(all_rows, np.int64), *np.array(edges, np.int64).T)


def group_edges(lengths: Array, row_length: int) -> tuple[Array, Array]:
    """`group_records` and `group_rows`, in little memory. `lengths` may be out of range."""
    edges, at_once = [np.zeros((2, 1), np.int64)], _RECORDS_AT_ONCE
    while (start := edges[-1].item(0, -1)) < len(lengths):
        _, *found = arranged(lengths[start : start + at_once].clip(0, row_length), row_length)
        # The last group may have been cut short.
        whole = np.stack(found)[:, 1 : None if start + at_once >= len(lengths) else -1]
        if whole.size:
            edges.append(whole + edges[-1][:, -1:])
        else:
            at_once *= 2
    records, rows = np.concatenate(edges, axis=1)
    return records, rows


def _group(lengths: list[int], start: int, row_length: int) -> list[int]:
    """The row of each record of the group that begins at `start`."""
    stop, wanted = start, group_values(row_length)
    while stop < len(lengths) and wanted > 0:
        wanted -= lengths[stop]
        stop += 1
    waiting = sorted((size, -at) for at, size in enumerate(lengths[start:stop]) if size)
    rows, rooms = [NO_ROW] * (stop - start), list[int]()
    while waiting:
        room = row_length
        while fitting := bisect.bisect(waiting, (room, 0)):
            size, negated = waiting.pop(fitting - 1)
            rows[-negated] = len(rooms)
            room -= size
        rooms.append(room)
    while stop < len(lengths) and (size := lengths[stop]) <= max(rooms):
        row = rooms.index(min(room for room in rooms if room >= size))
        rooms[row] -= size
        rows.append(row if size else NO_ROW)
        stop += 1
    numbers = {NO_ROW: NO_ROW}
    return [numbers.setdefault(row, len(numbers) - 1) for row in rows]
