"""`Mix`: which source each position of one endless sequence draws on."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from ..codec.arrays import Array
from ..codec.hashing import Bits
from ..codec.records import NO_RECORDS, Backlog, Records
from .lanes import Lane
from .streams import Stream

_LARGEST_DENOMINATOR = 1 << 24


class Blend:
    """Each source takes its proportion, evenly spaced, of the positions that those before left."""

    def __init__(self, weights: Sequence[float]) -> None:
        exact = [Fraction(weight) for weight in weights]
        self.proportions = [
            (weight / sum(exact[number:])).limit_denominator(_LARGEST_DENOMINATOR)
            for number, weight in enumerate(exact)
        ]

    def counts(self, position: int) -> list[int]:
        """How many records each source has given before `position`."""
        counts = []
        for proportion in self.proportions:
            counts.append(_rounded(position, proportion))
            position -= counts[-1]
        return counts

    def draws(self, positions: Array) -> list[tuple[Array, Array]]:
        """For each source: which of `positions` draw on it, and the numbers of those draws."""
        draws, rows = [], np.arange(len(positions))
        for proportion in self.proportions:
            before = _rounded(positions, proportion)
            ours = _rounded(positions + 1, proportion) > before
            draws.append((rows[ours], before[ours]))
            rows, positions = rows[~ours], (positions - before)[~ours]
        return draws


def woven(parts: Sequence[Records], rows: Sequence[Array]) -> Records:
    """Each part's records, at its `rows`."""
    return Records.join(parts)[np.argsort(np.concatenate(rows))]


class Mixed(Stream):
    def __init__(self, sources: list[Stream], blend: Blend, positions: range) -> None:
        self._sources = sources
        self._backlogs = [Backlog() for _ in sources]
        self._blend = blend
        self._positions = positions

    async def take(self, most: int) -> Records:
        if not (some := self._positions[:most]):
            for source in self._sources:
                await source.take(1)  # which checks its last file's count against the file's end
            return NO_RECORDS
        rows = [rows for rows, _ in self._blend.draws(np.arange(some.start, some.stop))]
        for source, backlog, wanted in zip(self._sources, self._backlogs, rows, strict=True):
            try:
                await source.fill(backlog, len(wanted))
            except Exception:
                if not (sound := int(wanted[backlog.count])):
                    raise
                return await self.take(sound)
        self._positions = self._positions[most:]
        parts = [line.pop(len(wanted)) for line, wanted in zip(self._backlogs, rows, strict=True)]
        return woven(parts, rows)

    def unread_lanes(self) -> list[Lane]:
        return [lane for source in self._sources for lane in source.unread_lanes()]

    def close(self) -> None:
        self._backlogs.clear()
        for source in self._sources:
            source.close()


def _rounded(count: Bits, proportion: Fraction) -> Bits:
    """In two parts, so that int64 does not overflow."""
    top, bottom = proportion.numerator, proportion.denominator
    rounded: Bits = count // bottom * top + (count % bottom * top + bottom // 2) // bottom
    return rounded
