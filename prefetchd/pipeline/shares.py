"""A share of one pass over TFRecord files: its spans, dealt into lanes."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..codec.arrays import Array
from ..storage.sources.tfrecords import TFRecords
from ..storage.tfrecord.reader import Span, SpanReader
from .lanes import Bookmark, Reading


def whole_spans(files: TFRecords, order: Array) -> list[Span]:
    return [Span(files.shards[number]) for number in order.tolist()]


def spans_in(files: TFRecords, order: Array, part: range, rotation: int) -> list[Span]:
    """The spans of `part`, in a pass that starts `rotation` records into the files and wraps."""
    counts = files.counts()[order]
    ends = np.cumsum(counts)
    spans, left = [], len(part)
    position = (part.start + rotation) % max(1, int(ends[-1]))
    while left:
        at = int(np.searchsorted(ends, position, "right"))
        count = int(counts[at])
        start = position - int(ends[at]) + count
        stop = min(count, start + left)
        # A span that runs to the file's end checks the count against it.
        spans.append(Span(files.shards[order[at]], start, None if stop == count else stop))
        left -= stop - start
        position = (position + stop - start) % int(ends[-1])
    return spans


def dealt_into_lanes(spans: list[Span], most_lanes: int) -> list[list[Span]]:
    lanes = max(1, min(most_lanes, len(spans)))
    return [spans[lane::lanes] for lane in range(lanes)]


def length_of(span: Span) -> int:
    assert span.shard.known
    return (span.shard.known.records if span.stop is None else span.stop) - span.start


def after_records(spans: list[Span], count: int) -> list[Span]:
    for number, span in enumerate(spans):
        if not count or count < length_of(span):
            return [span._replace(start=span.start + count), *spans[number + 1 :]]
        count -= length_of(span)
    return []


def after_bookmark(spans: list[Span], bookmark: Bookmark) -> list[Span]:
    if bookmark.span >= len(spans):
        raise ValueError("the state is damaged: its mark is past the last file")
    first, *rest = spans[bookmark.span :]
    if bookmark.record:
        first = first._replace(start=bookmark.record, offset=bookmark.offset)
    return [first, *rest]


def readings_of(
    spans: Sequence[Span], first_number: int, open_reader: Callable[[Span], SpanReader]
) -> Iterator[Reading]:
    for number, span in enumerate(spans, first_number):
        yield Reading(open_reader(span), number, span.shard.file.size)
