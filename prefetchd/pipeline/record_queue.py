"""The record queue's own order: it interleaves a few lanes, and shuffles a window at a time."""

import collections
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..codec.hashing import below, derive
from ..codec.records import Backlog, Records
from .lanes import Lane
from .permutations import shuffle_refs
from .streams import Stream, Wrapper

# A position in a stream, then each lane's bookmark there, as plain numbers.
Mark = tuple[int, ...]


class Marks:
    """Where reading could start again without counts. Streams add them, and states take one."""

    def __init__(self, first: Mark, floor: Callable[[int], int]) -> None:
        self._marks = collections.deque([first])
        self._floor = floor  # from a position, to the earliest that is needed to reach it

    def add(self, position: int, lanes: Sequence[Lane]) -> None:
        self._marks.append((position, *(number for lane in lanes for number in lane.bookmark())))

    def for_position(self, position: int) -> Mark:
        """The latest that will do. Positions must not go back."""
        while len(self._marks) > 1 and self._marks[1][0] <= self._floor(position):
            self._marks.popleft()
        return self._marks[0]


class Windows(NamedTuple):
    """The first window is longer by a seeded amount, so that the edges move each epoch."""

    size: int
    key: int

    @property
    def first_size(self) -> int:
        return self.size + below(self.key, 0, self.size // 4 + 1)

    def locate(self, lengths: Sequence[int], position: int) -> tuple[int, list[int]]:
        """The start of the window that holds `position`, and each lane's records before it."""
        if position < self.first_size:
            return 0, [0] * len(lengths)
        taken = _dealt(self.first_size, lengths)
        windows = (position - self.first_size) // self.size
        while windows:
            left = [length - some for length, some in zip(lengths, taken, strict=True)]
            hand = _dealt(self.size, left)
            alike = min(windows, *(a // b for a, b in zip(left, hand, strict=True) if b))
            taken = [some + alike * more for some, more in zip(taken, hand, strict=True)]
            windows -= alike
        return sum(taken), taken


class Shuffled(Stream):
    """Each window draws evenly on the lanes that still have records."""

    def __init__(
        self,
        lanes: list[Lane],
        windows: Windows,
        position: int,
        marks: Marks | None,
        on_growth: Callable[[int, float], None],
    ) -> None:
        self._lanes = lanes
        self._windows = windows
        self._position = position  # of the next window
        self._marks = marks
        self._on_growth = on_growth
        self._window = Backlog()
        self._failure: Exception | None = None

    async def take(self, most: int) -> Records:
        if self._failure:
            raise self._failure
        if not self._window.count:
            try:
                self._window.push(await self._next_window())
            except Exception as error:
                # Part of a window would come in another order once the file was mended.
                self._failure = error
                raise
        return self._window.pop_piece(most)

    def unread_lanes(self) -> list[Lane]:
        return [lane for lane in self._lanes if lane.unread_lanes()]

    def close(self) -> None:
        self._window, self._failure = Backlog(), None
        for lane in self._lanes:
            lane.close()

    async def _next_window(self) -> Records:
        size = self._windows.size if self._position else self._windows.first_size
        pieces: list[list[Records]] = [[] for _ in self._lanes]
        counts, limits, nbytes = [0] * len(pieces), [size] * len(pieces), 0
        while (quotas := _dealt(size, limits)) != counts:
            # Otherwise, with little room to read ahead, the lanes would be read one at a time.
            for lane, quota, count in zip(self._lanes, quotas, counts, strict=True):
                lane.expect(quota - count)
            for number, lane in enumerate(self._lanes):
                if counts[number] == quotas[number]:
                    continue
                if len(piece := await lane.take(quotas[number] - counts[number])):
                    pieces[number].append(piece)
                    counts[number] += len(piece)
                    nbytes += piece.nbytes
                    self._on_growth(nbytes, sum(counts) / size)
                else:
                    limits[number] = counts[number]
        window = Records.join([piece for of_lane in pieces for piece in of_lane])
        shuffle_refs(window.refs, derive(self._windows.key, self._position))
        self._position += len(window)
        if self._marks and len(window):
            self._marks.add(self._position, self._lanes)
        return window


class InOrder(Wrapper):
    """One lane as it is, marked at every `interval` records."""

    def __init__(self, lane: Lane, position: int, marks: Marks, interval: int) -> None:
        super().__init__(lane)
        self._lane = lane
        self._position = position
        self._marks = marks
        self._interval = interval

    async def take(self, most: int) -> Records:
        records = await self._lane.take(min(most, self._interval - self._position % self._interval))
        self._position += len(records)
        if len(records) and self._position % self._interval == 0:
            self._marks.add(self._position, [self._lane])
        return records


def _dealt(count: int, limits: Sequence[int]) -> list[int]:
    """What each hand gets if `count` are dealt in turn, passing over hands at their limit."""
    hands, open_hands = list(limits), list(range(len(limits)))
    while open_hands:
        each, extra = divmod(count, len(open_hands))
        quotas = {hand: each + (turn < extra) for turn, hand in enumerate(open_hands)}
        if not (full := [hand for hand, quota in quotas.items() if limits[hand] < quota]):
            return [quotas.get(hand, limit) for hand, limit in enumerate(hands)]
        count -= sum(limits[hand] for hand in full)
        open_hands = [hand for hand in open_hands if hand not in full]
    return hands
