"""Spans of single records, for orders that are computed: a global shuffle, arrays, whole files."""

from collections.abc import Callable, Iterator

import numpy as np

from ..codec.arrays import Array
from ..codec.records import NO_RECORDS, Records
from ..errors import DataError
from .budget import Budget
from .lanes import Reading

Pick = Callable[[Array], Records]


class PickReader:
    record = offset = 0

    def __init__(self, pick: Pick, positions: range, budget: Budget) -> None:
        self.is_done = False
        self._budget = budget
        self._pick = pick
        self._positions = positions
        self._most = len(positions)

    def read(self) -> Records:
        some = self._positions[: min(self._most, _fitting(self._budget))]
        try:
            records = self._pick(np.arange(some.start, some.stop, some.step, dtype=np.int64))
        except (DataError, FileNotFoundError, PermissionError):
            if len(some) == 1:
                raise
            self._most = len(some) // 2  # so that the records before the failure are delivered
            return NO_RECORDS
        self._budget.see_picks(len(records), records.nbytes)
        self._positions = self._positions[len(some) :]
        self.is_done = not self._positions
        return records

    def interrupt(self) -> None:
        """A read is short."""

    def close(self) -> None:
        """It holds nothing open."""


def pick_readings(pick: Pick, positions: range, first: int, budget: Budget) -> Iterator[Reading]:
    """Chunks that start at `first` records, for a quick first batch, and grow to a block."""
    most = first
    while positions:
        count = min(most, _fitting(budget))
        yield Reading(PickReader(pick, positions[:count], budget), 0, count * budget.record_bytes)
        positions, most = positions[count:], count + max(1, count // 2)


def _fitting(budget: Budget) -> int:
    return min(max(1, budget.read_bytes // budget.record_bytes), budget.most_picks)
