"""Where each lane had got to, so that one rank can resume without counting its files."""

from typing import NamedTuple

from .spans import Span


class Bookmark(NamedTuple):
    """Where a lane goes on: which of its spans, and where in that span's file."""

    span: int = 0
    record: int = 0
    offset: int = 0

    def rest_of(self, spans: list[Span]) -> list[Span]:
        if self.span >= len(spans):
            raise ValueError("the state is damaged: its mark is past the last file")
        first, *rest = spans[self.span :]
        if self.record:
            first = first._replace(start=self.record, offset=self.offset)
        return [first, *rest]


class Bookmarks(NamedTuple):
    """Every lane's bookmark, once `position` records of the epoch had been taken from them."""

    position: int
    lanes: tuple[Bookmark, ...]

    @classmethod
    def from_flat(cls, numbers: tuple[int, ...], lanes: int, latest: int) -> "Bookmarks":
        """From a state, whose step needs them to be at position `latest` or before."""
        if not numbers:
            return cls(0, (Bookmark(),) * lanes)
        if len(numbers) != 1 + 3 * lanes or numbers[0] > latest:
            raise ValueError("the state is damaged: its mark does not fit its step or the files")
        starts = range(1, len(numbers), 3)
        return cls(numbers[0], tuple(Bookmark(*numbers[at : at + 3]) for at in starts))

    def flat(self) -> tuple[int, ...]:
        return (self.position, *(number for bookmark in self.lanes for number in bookmark))
