"""`shuffle=True`: each window draws evenly on the lanes with records left, and is permuted."""

from collections.abc import Sequence
from typing import NamedTuple

from ..codec.arrays import Array
from ..codec.hashing import below, derive
from .permutations import shuffle_refs


class ShuffleWindows(NamedTuple):
    size: int
    key: int

    def size_at(self, position: int) -> int:
        """The first window is longer by a seeded amount, so that the edges move each epoch."""
        return self.size if position else self.size + below(self.key, 0, self.size // 4 + 1)

    def permute(self, refs: Array, position: int) -> None:
        """Shuffles, in place, the window that starts at `position`."""
        shuffle_refs(refs, derive(self.key, position))

    def locate(self, lengths: Sequence[int], position: int) -> tuple[int, list[int]]:
        """The start of the window that holds `position`, and each lane's records before it."""
        if not position or position < (first_size := self.size_at(0)):
            return 0, [0] * len(lengths)
        taken = quotas(first_size, lengths)
        windows = (position - first_size) // self.size
        while windows:
            left = [length - some for length, some in zip(lengths, taken, strict=True)]
            each = quotas(self.size, left)
            alike = min(windows, *(a // b for a, b in zip(left, each, strict=True) if b))
            taken = [some + alike * more for some, more in zip(taken, each, strict=True)]
            windows -= alike
        return sum(taken), taken


def quotas(count: int, limits: Sequence[int]) -> list[int]:
    """What each lane gives if `count` are drawn in turn, passing over lanes at their limit."""
    open_lanes = list(range(len(limits)))
    while open_lanes:
        each, extra = divmod(count, len(open_lanes))
        even = {lane: each + (turn < extra) for turn, lane in enumerate(open_lanes)}
        if not (short := [lane for lane, quota in even.items() if limits[lane] < quota]):
            return [even.get(lane, limit) for lane, limit in enumerate(limits)]
        count -= sum(limits[lane] for lane in short)
        open_lanes = [lane for lane in open_lanes if lane not in short]
    return list(limits)
