"""How an epoch's records divide into ranks and steps, and what is left after some of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

REMAINDERS = ("keep", "drop", "pad")


class Batching(NamedTuple):
    """The options that may change at a resume, in the middle of an epoch."""

    world_size: int
    batch_size: int
    remainder: str

    def share(self, records: int, rank: int) -> range:
        """Shares differ by one record at most, and the longer ones come first."""
        size, longer = divmod(records, self.world_size)
        start = rank * size + min(rank, longer)
        return range(start, start + size + (rank < longer))

    def steps(self, records: int) -> int:
        """The same number on every rank."""
        if self.remainder == "drop":
            return records // self.world_size // self.batch_size
        steps = -(-records // (self.world_size * self.batch_size))
        if self._must_split(records, steps) and (steps < 2 or self.batch_size < 2):
            raise ValueError(
                f"{records} records cannot give {self.world_size} ranks the same number of "
                f'batches of {self.batch_size} without an empty one; use remainder="pad" or '
                'remainder="drop"'
            )
        return steps

    def taken(self, records: int, steps: int) -> int:
        """How far into its share every rank is after `steps`. It may be past the share's end."""
        last = self.steps(records)
        if self._must_split(records, last):
            if steps == last - 1:
                return steps * self.batch_size - self.batch_size // 2
            if steps >= last:
                return records
        return min(steps, last) * self.batch_size

    def split_by_rank(self, records: int, part: range) -> Iterator[tuple[int, range]]:
        size, longer = divmod(records, self.world_size)
        start = part.start
        while start < part.stop:
            rank = start // (size + 1) if start < longer * (size + 1) else (start - longer) // size
            stop = min(part.stop, self.share(records, rank).stop)
            yield rank, range(start, stop)
            start = stop

    def _must_split(self, records: int, steps: int) -> bool:
        """Whether a rank's last batch would be empty, unless the last two steps shared."""
        shortest = records // self.world_size
        return (
            self.remainder == "keep" and records > 0 and shortest <= (steps - 1) * self.batch_size
        )


class StepsTaken(NamedTuple):
    """Steps taken under one batching. Within an epoch, each shares out what the last one left."""

    world_size: int
    batch_size: int
    remainder: str
    steps: int

    @property
    def batching(self) -> Batching:
        return Batching(self.world_size, self.batch_size, self.remainder)


def records_left(records: int, history: Sequence[StepsTaken]) -> int:
    for earlier in history:
        records = max(
            0, records - earlier.batching.taken(records, earlier.steps) * earlier.world_size
        )
    return records


def trace_back(records: int, history: Sequence[StepsTaken], part: range) -> list[range]:
    """Where a part of what `history` left lies in the whole epoch."""
    pools = [records]
    for earlier in history:
        pools.append(records_left(pools[-1], [earlier]))
    parts = [part]
    for earlier, before, after in reversed(list(zip(history, pools, pools[1:], strict=False))):
        taken = earlier.batching.taken(before, earlier.steps)
        parts = [
            range(in_share.start + taken * (rank + 1), in_share.stop + taken * (rank + 1))
            for whole in parts
            for rank, in_share in earlier.batching.split_by_rank(after, whole)
        ]
    return parts
