"""Reads records by their numbers, from any of the sources, as if they were a span of one file."""

from collections.abc import Sequence

import numpy as np

from ...codec.arrays import Array
from ...codec.records import NO_RECORDS, Records, woven
from ...errors import DataError
from ...order.mix import Draws
from ...storage.sources.base import RecordSource
from ...storage.tfrecord.reader import ReadOptions
from ..budget.memory import MemoryBudget
from .filename_queue import NumberedSpan


class NumberedReader:
    record = offset = 0

    def __init__(
        self,
        span: NumberedSpan,
        sources: Sequence[RecordSource],
        options: ReadOptions,
        budget: MemoryBudget,
        notes_sources: bool = False,
    ) -> None:
        self._notes_sources = notes_sources
        self.is_done = False
        self.expected_bytes = len(span.positions) * budget.record_bytes
        self._positions, self._draws = span
        self._sources = sources
        self._options = options
        self._budget = budget
        self._most = len(span.positions)

    def read(self) -> Records:
        some = self._positions[: min(self._most, self._budget.numbers_a_read)]
        sources, draws = zip(*self._merged(self._draws(some)), strict=True)
        try:
            parts = list(map(self._read, sources, (each.numbers for each in draws)))
        except (DataError, FileNotFoundError, PermissionError):
            if len(some) == 1:
                raise
            self._most = len(some) // 2  # so that the records before the failure are delivered
            return NO_RECORDS
        if self._notes_sources:
            parts = [part.of_source(each.source) for part, each in zip(parts, draws, strict=True)]
        records = woven(parts, np.concatenate([each.rows for each in draws]))
        is_unread = all(block.unread for block in records.blocks)
        self._budget.see_numbered_read(len(records), 0 if is_unread else records.nbytes)
        self._positions = self._positions[len(some) :]
        self.is_done = not self._positions
        return records

    def _merged(self, draws: list[Draws]) -> list[tuple[RecordSource, Draws]]:
        """Subsets of one source are read in one call. They have the same `keys`."""
        by_source: dict[RecordSource, list[Draws]] = {}
        for each in draws:
            source, numbers = self._sources[each.source].locate(each.numbers)
            by_source.setdefault(source, []).append(each._replace(numbers=numbers))
        return [(source, _joined(its_draws)) for source, its_draws in by_source.items()]

    def _read(self, source: RecordSource, numbers: Array) -> Records:
        listed = source.list_numbers(numbers) if self._options.direct else None
        return listed or source.read_numbers(numbers, self._options.allocator)

    def interrupt(self) -> None:
        """A read is short."""

    def close(self) -> None:
        """It holds nothing open."""


def _joined(draws: list[Draws]) -> Draws:
    if len(draws) == 1:
        return draws[0]
    rows = np.concatenate([each.rows for each in draws])
    numbers, order = np.concatenate([each.numbers for each in draws]), rows.argsort()
    return Draws(draws[0].source, rows[order], numbers[order])
