"""Where every record of a data set lies, so that it can be cut into shards before it is read."""

import bisect
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ...storage.index.scan import sure_offsets
from ..common.inputs import Inputs
from ..common.spans import SpanTask, scan_in_tasks, split_before
from ..common.tasks import TaskRunner

MAX_SHARDS = 99_999


class RecordNumbering:
    """Numbers the records across the files, damaged ones too. Making one may take a scan.

    A cut is the number of the record with which an output shard starts.
    """

    def __init__(self, inputs: Inputs, salvage: bool, runner: TaskRunner) -> None:
        scan_in_tasks(inputs.unindexed(), salvage, runner)
        self.shards = inputs.shards
        counts = (shard.known.records for shard in self.shards if shard.known)
        self.firsts = [0, *itertools.accumulate(counts)]
        self.records = self.firsts[-1]

    @functools.cached_property
    def framed_bytes(self) -> int:
        return sum(int(sure_offsets(shard)[-1]) for shard in self.shards)

    def cuts_by_size(self, shard_bytes: int) -> list[int]:
        """Fills each shard as far as it can, as a Writer does."""
        cuts, filled = [], 0
        for first, shard in zip(self.firsts, self.shards, strict=False):
            offsets, at = sure_offsets(shard), 0
            while at < len(offsets) - 1:
                fits = (
                    int(np.searchsorted(offsets, offsets[at] + shard_bytes - filled, "right")) - 1
                )
                if fits <= at and filled:
                    cuts.append(first + at)
                    filled = 0
                else:
                    stop = max(fits, at + 1)
                    filled, at = filled + int(offsets[stop] - offsets[at]), stop
        return cuts

    def task_starts(self, cuts: Sequence[int]) -> list[int]:
        """The cuts at which a task may start. It has to inflate a file from its start."""
        chosen: dict[tuple[int, int], int] = {}
        for cut in cuts:
            if 0 < cut < self.records:
                file = bisect.bisect_right(self.firsts, cut) - 1
                is_cheap = cut == self.firsts[file] or not self.shards[file].compression
                chosen.setdefault((file, cut if is_cheap else -1), cut)
        return list(chosen.values())

    def spans_between(self, cuts: Sequence[int]) -> Iterator[list[SpanTask]]:
        """The spans up to the first of these rising cuts, those up to the next, and so on."""
        spans: list[SpanTask] = []
        for (first, after), shard in zip(itertools.pairwise(self.firsts), self.shards, strict=True):
            inside = cuts[bisect.bisect_left(cuts, first) : bisect.bisect_left(cuts, after)]
            for task in split_before(shard, [cut - first for cut in inside if cut > first]):
                if task.span.start or first in inside[:1]:
                    yield spans
                    spans = []
                spans.append(task)
        yield spans


def even_edges(total: int, parts: int) -> list[int]:
    """The first parts are the larger, so any empty ones come last."""
    size, extra = divmod(total, parts)
    return [part * size + min(part, extra) for part in range(parts + 1)]


def checked_shard_count(shards: int) -> int:
    if shards > MAX_SHARDS:
        raise ValueError(f"that size makes {shards} shards, and the most is {MAX_SHARDS}")
    return shards
