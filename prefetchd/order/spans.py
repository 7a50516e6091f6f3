"""Ranges of records in files, and how they are dealt into lanes that are read side by side."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple


class Span(NamedTuple):
    """Records `start` to `stop` of one of a source's files, or to its end."""

    file: int
    start: int = 0
    stop: int | None = None
    offset: int | None = None  # of record `start`, where a bookmark gives it

    def length(self, counts: Sequence[int]) -> int:
        return (counts[self.file] if self.stop is None else self.stop) - self.start


def spans_of(part: range, files: Sequence[int], counts: Sequence[int], rotation: int) -> list[Span]:
    """The spans of `part`, in a pass that starts `rotation` records into `files` and wraps."""
    ends = list(itertools.accumulate(counts[file] for file in files))
    spans, left = [], len(part)
    position = (part.start + rotation) % max(1, ends[-1])
    while left:
        turn = bisect.bisect(ends, position)
        count = counts[files[turn]]
        start = position - ends[turn] + count
        stop = min(count, start + left)
        # A span that runs to the file's end checks the count against it.
        spans.append(Span(files[turn], start, None if stop == count else stop))
        left -= stop - start
        position = (position + stop - start) % ends[-1]
    return spans


def dealt_into_lanes(spans: list[Span], most_lanes: int) -> list[list[Span]]:
    lanes = max(1, min(most_lanes, len(spans)))
    return [spans[lane::lanes] for lane in range(lanes)]


def after_records(spans: list[Span], skip: int, counts: Sequence[int]) -> list[Span]:
    if not skip:
        return spans
    for number, span in enumerate(spans):
        if not skip or skip < span.length(counts):
            return [span._replace(start=span.start + skip), *spans[number + 1 :]]
        skip -= span.length(counts)
    return []
