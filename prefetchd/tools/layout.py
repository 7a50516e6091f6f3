"""Where every record of a data set lies, so that it can be cut into shards before it is read."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..codec.arrays import Array
from ..codec.framing import FRAME_BYTES
from ..codec.records import SIZE, START
from ..storage.index.catalog import Change, Known
from ..storage.index.scan import sure_offsets
from ..storage.tfrecord.shard import Shard
from . import pieces
from .pieces import Faults, Piece


class Layout:
    """Records are numbered across the files. Damaged ones keep their places."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards
        counts = (shard.known.records for shard in shards if shard.known)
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

    def entries(self, cuts: Sequence[int]) -> list[int]:
        """The cuts at which a task may start. It has to inflate a file from its start."""
        chosen: dict[tuple[int, int], int] = {}
        for cut in cuts:
            if 0 < cut < self.records:
                file = bisect.bisect_right(self.firsts, cut) - 1
                is_cheap = cut == self.firsts[file] or not self.shards[file].compression
                chosen.setdefault((file, cut if is_cheap else -1), cut)
        return list(chosen.values())

    def stretches(self, cuts: Sequence[int]) -> Iterator[list[Piece]]:
        """The pieces between rising cuts, each of which is before a record."""
        stretch: list[Piece] = []
        for (first, after), shard in zip(itertools.pairwise(self.firsts), self.shards, strict=True):
            inside = cuts[bisect.bisect_left(cuts, first) : bisect.bisect_left(cuts, after)]
            for piece in pieces.cut(shard, [cut - first for cut in inside if cut > first]):
                if piece.start or first in inside[:1]:
                    yield stretch
                    stretch = []
                stretch.append(piece)
        yield stretch


def unindexed(shards: Sequence[Shard]) -> list[Shard]:
    pieces.look_up(shards)
    return [shard for shard in shards if shard.is_cut or shard.offsets() is None]


def survey(shards: Sequence[Shard], salvage: bool, run: Callable[..., Iterable[Any]]) -> None:
    """Gives shards their offsets, by `run(function, tasks)`. A salvage takes what can be read."""
    results = run(functools.partial(_scan, salvage), [pieces.cut(shard)[0] for shard in shards])
    for shard, (offsets, is_sound) in zip(shards, results, strict=True):
        compression = shard.judge_compression()
        if (counted := shard.known) and counted.records >= len(offsets):  # so that it is listed
            change = Change(counted.authority, counted.records, is_cut=True)
            shard.catalog.changes.setdefault(shard.file.path, change)
        if is_sound:
            shard.known = shard.catalog.remember(shard.file, compression, offsets)
        else:
            shard.known = Known(len(offsets) - 1, "a first reading", offsets, compression)


def _scan(salvage: bool, piece: Piece) -> tuple[Array, bool]:
    faults = Faults()
    starts, end = [], 0
    for records in piece.read(faults if salvage else None):
        starts.append(records.refs[:, START] - records.refs[0, START] + records.origin(0).offset)
        end = int(starts[-1][-1] + records.refs[-1, SIZE]) + FRAME_BYTES
    return np.concatenate([*starts, [end]]).astype(np.int64), not faults.count
