"""The record queue is a tree of streams, whose leaves are the lanes that producers fill."""

import collections
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..codec.records import NO_RECORDS, Backlog, Records

if TYPE_CHECKING:
    from .lanes import Lane

_MOST_OPEN_STREAMS = 4


class Stream(ABC):
    """Records in an order that timing has no part in."""

    @abstractmethod
    async def take(self, most: int) -> Records:
        """From 1 to `most` records, or none at the end. An error is raised in its turn."""

    @abstractmethod
    def unread_lanes(self) -> list["Lane"]:
        """The lanes whose reading would help now."""

    @abstractmethod
    def close(self) -> None: ...

    async def fill(self, backlog: Backlog, least: int, most: int = 0) -> bool:
        """Whether `backlog` could be brought to `least` records. It may reach `most`."""
        while backlog.count < least:
            if not len(records := await self.take(max(least, most) - backlog.count)):
                return False
            backlog.push(records)
        return True


class Wrapper(Stream):
    def __init__(self, inner: Stream) -> None:
        self._inner = inner

    def unread_lanes(self) -> list["Lane"]:
        return self._inner.unread_lanes()

    def close(self) -> None:
        self._inner.close()


class Part(Wrapper):
    """`count` records, or all the rest, after the first `skip`."""

    def __init__(self, inner: Stream, skip: int, count: int | None = None) -> None:
        super().__init__(inner)
        self._skip = skip
        self._left = count

    async def take(self, most: int) -> Records:
        if self._left == 0:
            return NO_RECORDS
        while self._skip and (passed := len(await self._inner.take(self._skip))):
            self._skip -= passed
        records = await self._inner.take(most if self._left is None else min(most, self._left))
        if self._left is not None:
            self._left -= len(records)
        return records


class Chain(Stream):
    """Streams end to end. Reading runs on into the next as soon as one is all read."""

    def __init__(self, streams: Iterator[Stream]) -> None:
        self._unopened = streams
        self._open: collections.deque[Stream] = collections.deque()

    def current(self) -> Stream | None:
        return self._open[0] if self._open or self._open_next() else None

    def advance(self) -> None:
        self._open.popleft().close()

    async def take(self, most: int) -> Records:
        while stream := self.current():
            if len(records := await stream.take(most)):
                return records
            self.advance()
        return NO_RECORDS

    def unread_lanes(self) -> list["Lane"]:
        for number in range(_MOST_OPEN_STREAMS):
            if number == len(self._open) and not self._open_next():
                break
            if lanes := self._open[number].unread_lanes():
                return lanes
        return []

    def close(self) -> None:
        self._unopened = iter(())
        while self._open:
            self.advance()

    def _open_next(self) -> bool:
        if stream := next(self._unopened, None):
            self._open.append(stream)
        return stream is not None
