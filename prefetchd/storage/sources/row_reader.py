"""Streams one file's records, and gives each row as soon as all its records have been read."""

import collections
import dataclasses
import sys
from collections.abc import Callable

import numpy as np

from ...codec.arrays import Array
from ...codec.records import NO_RECORDS, Records
from ...order.numbers import Numbers, as_array
from ...order.pieces import Pieces
from ..tfrecord.reader import ReadOptions
from .base import BlockReader


def whole_records(options: ReadOptions) -> ReadOptions:
    """Rows are made on the reader's thread, so no record may be skimmed or left in its file."""
    return dataclasses.replace(options, direct=False, most_held_bytes=sys.maxsize)


class RowReader:
    """`rows` ascend, and may repeat. The pieces of `at_once` of them are worked out together.

    `open_records` gives the numbers of the records under them, and a reader of those. `make` gets
    some rows, their records, and their pieces.
    """

    record = offset = 0  # it leaves no bookmarks

    def __init__(
        self,
        rows: Numbers,
        at_once: int,
        expected_bytes: int,
        open_records: Callable[[], tuple[Numbers, BlockReader]],
        pieces_of: Callable[[Array], Pieces],
        make: Callable[[Array, Records, Pieces], Records],
    ) -> None:
        self.is_done = not len(rows)
        self.expected_bytes = expected_bytes
        self._rows_left = rows
        self._at_once = at_once
        self._open_records = open_records
        self._pieces_of = pieces_of
        self._make = make
        self._stream: BlockReader | None = None
        self._records_left: Numbers = range(0)
        # Reads that a coming row needs, each with its records' numbers.
        self._held: collections.deque[tuple[Array, Records]] = collections.deque()
        # The next rows, each once, with their pieces and the last record needed up to each.
        self._planned: tuple[Array, Pieces, Array] | None = None

    def read(self) -> Records:
        if self.is_done:
            return NO_RECORDS
        if self._stream is None:
            self._records_left, self._stream = self._open_records()
        rows = self._ready_rows()
        if not len(rows):
            records = self._stream.read()
            if count := len(records):
                self._held.append((as_array(self._records_left[:count]), records))
                self._records_left = self._records_left[count:]
            rows = self._ready_rows()
        if self._stream.is_done and not (len(rows) and len(self._rows_left)):
            self.close()
        return rows

    def interrupt(self) -> None:
        if stream := self._stream:
            stream.interrupt()

    def close(self) -> None:
        self.is_done = True
        self._held.clear()
        if self._stream:
            self._stream.close()

    def _ready_rows(self) -> Records:
        if not self._held or not len(self._rows_left):
            self._held.clear()
            return NO_RECORDS
        rows, pieces, needed = self._plan()
        if not (ready := int(needed.searchsorted(self._held[-1][0][-1], "right"))):
            self._let_go()
            return NO_RECORDS
        wanted, some = pieces.of_rows(0, ready).renumbered()
        numbers, reads = zip(*self._held, strict=True)
        records = reads[0] if len(reads) == 1 else Records.join(reads)
        made = self._make(rows[:ready], records[np.concatenate(numbers).searchsorted(wanted)], some)
        if isinstance(left := self._rows_left, range):
            self._rows_left = left[ready:]
        else:
            count = int(left.searchsorted(rows[ready - 1], "right"))
            made, self._rows_left = made[rows.searchsorted(left[:count])], left[count:]
        rest = rows[ready:], pieces.of_rows(ready, len(rows)), needed[ready:]
        self._planned = rest if ready < len(rows) else None
        self._let_go()
        return made

    def _plan(self) -> tuple[Array, Pieces, Array]:
        if self._planned is None:
            rows = as_array(self._rows_left[: self._at_once])
            rows = rows[np.diff(rows, prepend=-1) > 0]
            pieces = self._pieces_of(rows)
            self._planned = rows, pieces, np.maximum.accumulate(pieces.last_records())
        return self._planned

    def _let_go(self) -> None:
        first = sys.maxsize
        if len(self._rows_left):
            first = self._plan()[1].of_rows(0, 1).records.min()
        while self._held and self._held[0][0][-1] < first:
            self._held.popleft()
