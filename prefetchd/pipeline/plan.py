"""The plan: which records this rank reads in each epoch, and in what order.

Everything here is arithmetic on the seed and the counts. It is pinned by `ORDER_VERSION`.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from ..codec.arrays import Array
from ..codec.hashing import derive
from ..codec.records import Records
from ..storage.sources.tfrecords import TFRecords
from ..storage.tfrecord.reader import Span
from . import buckets, budget, shares
from .data import Data
from .epoch import Epoch
from .lanes import Bookmark, Lane
from .mixing import Mixed, woven
from .options import Options
from .permutations import BUCKETS, FILES, RECORDS, ROTATION, WINDOWS, Permutation
from .picks import Pick
from .record_queue import InOrder, Mark, Marks, Shuffled, Windows
from .state import Place
from .steps import Layout, Stint, records_left, trace_back
from .streams import Chain, Part, Stream
from .supply import Supply

# An unshuffled resume reads this much again, at most.
_MARK_BYTES = 4 << 20


class Plan:
    def __init__(self, options: Options, data: Data, start: Place, supply: Supply) -> None:
        self._options = options
        self._data = data
        self._start = start
        self._supply = supply
        self._layout = options.layout

    def needs_counts(self, place: Place) -> bool:
        history, steps = place.history(self._layout)
        is_marked = bool(place.mark) or not steps
        is_alone = self._layout.world_size == 1 and not history
        return not (self._data.is_streamed and is_alone and is_marked)

    def epochs(self) -> Iterator[Epoch]:
        start, end = self._start, self._start.end_epoch(self._options.epochs)
        yield self._epoch(start)
        for number in itertools.takewhile(lambda n: n != end, itertools.count(start.epoch + 1)):
            yield self._epoch(start._replace(epoch=number, stints=(), mark=()))

    def _epoch(self, place: Place) -> Epoch:
        layout, rank = self._layout, self._options.rank
        history, steps = place.history(layout)
        if not self.needs_counts(place):
            return self._streamed_epoch(place, steps * layout.batch_size)
        total = self._data.epoch_records()
        left = records_left(total, history)
        share = layout.share(left, rank)
        done = layout.taken(left, steps)
        stream: Stream
        if self._options.shuffle == "global" and self._options.bucket_by is None:
            # Ranks take turns, so each step is one run of the permutation, whatever the layout.
            turns = range(total - left + rank, total, layout.world_size)
            stream = self._supply.picking_lane(self._global_pick(place.epoch), turns[done:])
        else:
            stream = Chain(self._inherited(place.epoch, total, history, share[done:]))
        return Epoch(stream, place, layout, left, len(share))

    def _streamed_epoch(self, place: Place, position: int) -> Epoch:
        """One rank's, with no counts: it resumes from the bookmarks in the state."""
        size = self._layout.batch_size
        is_bucketed = self._options.bucket_by is not None
        floor = functools.partial(buckets.window_start, batch_size=size) if is_bucketed else int
        spans = shares.whole_spans(*self._files(0, place.epoch))
        dealt = shares.dealt_into_lanes(spans, self._data.most_lanes())
        mark: Mark = place.mark or (0,) * (1 + 3 * len(dealt))
        if len(mark) != 1 + 3 * len(dealt) or mark[0] > floor(position):
            raise ValueError("the state is damaged: its mark does not fit its step or the files")
        bookmarks = [Bookmark(*mark[at : at + 3]) for at in range(1, len(mark), 3)]
        lanes = [
            self._supply.reading_lane(shares.after_bookmark(of_lane, bookmark), bookmark)
            for of_lane, bookmark in zip(dealt, bookmarks, strict=True)
        ]
        marks = Marks(mark, floor)
        stream: Stream
        if self._options.shuffle:
            stream = self._shuffled(0, lanes, self._windows(0, place.epoch, 0), mark[0], marks)
        else:
            interval = max(size, _MARK_BYTES // self._data.record_bytes)
            stream = InOrder(lanes[0], mark[0], marks, interval)
        stream = Part(stream, floor(position) - mark[0])
        if is_bucketed:
            stream = self._bucketed(stream, place.epoch, 0, size, position)
        return Epoch(stream, place, self._layout, marks=marks)

    def _inherited(
        self, epoch: int, total: int, history: tuple[Stint, ...], part: range
    ) -> Iterator[Stream]:
        """The epoch's first layout fixes its order, and later ones read pieces of its shares."""
        first = history[0].layout if history else self._layout
        for whole in trace_back(total, history, part):
            for rank, piece in first.split_by_rank(total, whole):
                share = first.share(total, rank)
                stream = self._share(epoch, first, share, piece.start - share.start)
                yield stream if piece.stop == share.stop else Part(stream, 0, len(piece))

    def _share(self, epoch: int, layout: Layout, share: range, skip: int) -> Stream:
        if self._options.bucket_by is None:
            return self._unsorted_share(epoch, layout, share, skip)
        start = buckets.window_start(skip, layout.batch_size)
        stream = self._unsorted_share(epoch, layout, share, start)
        return self._bucketed(stream, epoch, share.start, layout.batch_size, skip)

    def _unsorted_share(self, epoch: int, layout: Layout, share: range, skip: int) -> Stream:
        if self._options.shuffle == "global":
            return self._supply.picking_lane(self._global_pick(epoch), share[skip:])
        if (blend := self._data.blend) is None:
            return self._pass(0, epoch, share, skip, is_whole=layout.world_size == 1)
        start = epoch * self._data.epoch_records() + share.start
        stop = start + len(share)
        bounds = zip(*map(blend.counts, (start, start + skip, stop)), strict=True)
        sources: list[Stream] = [
            Chain(self._cycles(source, range(first, last), reached))
            for source, (first, reached, last) in enumerate(bounds)
        ]
        return Mixed(sources, blend, range(start + skip, stop))

    def _cycles(self, source: int, draws: range, reached: int) -> Iterator[Stream]:
        """A Mix's source goes round and round, and `draws` is this share's part of that."""
        total = self._data.datasets[source].total()
        while reached < draws.stop:
            cycle = reached // total
            part = range(
                max(0, draws.start - cycle * total), min(total, draws.stop - cycle * total)
            )
            yield self._pass(source, cycle, part, reached % total - part.start, is_whole=False)
            reached = (cycle + 1) * total

    def _pass(self, source: int, cycle: int, part: range, skip: int, is_whole: bool) -> Stream:
        """A part of one pass over a source, less its first `skip` records."""
        dataset = self._data.datasets[source]
        if not isinstance(dataset, TFRecords):
            numbers = self._record_order(source, cycle) if self._options.shuffle else np.asarray
            return self._supply.picking_lane(
                lambda positions: dataset.pick(numbers(positions), self._supply.blocks), part[skip:]
            )
        spans: list[Span]
        if is_whole:
            spans = shares.whole_spans(*self._files(source, cycle))
        else:
            rotation = self._key(ROTATION, source, cycle) if self._options.shuffle else 0
            spans = shares.spans_in(*self._files(source, cycle), part, rotation)
        if not self._options.shuffle:
            return self._supply.reading_lane(shares.after_records(spans, skip))
        dealt = shares.dealt_into_lanes(spans, self._data.most_lanes())
        windows = self._windows(source, cycle, part.start)
        start, taken = windows.locate([sum(map(shares.length_of, lane)) for lane in dealt], skip)
        lanes = [
            self._supply.reading_lane(shares.after_records(lane, count))
            for lane, count in zip(dealt, taken, strict=True)
        ]
        return Part(self._shuffled(source, lanes, windows, start), skip - start)

    def _global_pick(self, epoch: int) -> Pick:
        datasets, blend, blocks = self._data.datasets, self._data.blend, self._supply.blocks
        if blend is None:
            order = self._record_order(0, epoch)
            return lambda positions: datasets[0].pick(order(positions), blocks)

        def from_source(source: int, draws: Array) -> Records:
            cycles, numbers = np.divmod(draws, datasets[source].total())
            for cycle in np.unique(cycles).tolist():
                numbers[cycles == cycle] = self._record_order(source, cycle)(
                    numbers[cycles == cycle]
                )
            return datasets[source].pick(numbers, blocks)

        def pick(positions: Array) -> Records:
            drawn = blend.draws(positions + epoch * self._data.epoch_records())
            parts = [from_source(n, draws) for n, (rows, draws) in enumerate(drawn) if len(rows)]
            return woven(parts, [rows for rows, _ in drawn])

        return pick

    def _files(self, source: int, cycle: int) -> tuple[TFRecords, Array]:
        """A source's files, and their order in a pass."""
        files = self._data.datasets[source]
        assert isinstance(files, TFRecords)
        order = np.arange(len(files.shards))
        if self._options.shuffle:
            order = Permutation(len(order), self._key(FILES, source, cycle))(order)
        return files, order

    def _record_order(self, source: int, cycle: int) -> Permutation:
        return Permutation(self._data.datasets[source].total(), self._key(RECORDS, source, cycle))

    def _windows(self, source: int, cycle: int, share_start: int) -> Windows:
        assert self._start.window
        size = self._data.window_of(source, self._start.window)
        return Windows(size, self._key(WINDOWS, source, cycle, share_start))

    def _shuffled(
        self, source: int, lanes: list[Lane], windows: Windows, at: int, marks: Marks | None = None
    ) -> Stream:
        on_growth = functools.partial(self._supply.budget.see_window, f"source {source}")
        return Shuffled(lanes, windows, at, marks, on_growth)

    def _bucketed(
        self, stream: Stream, epoch: int, share_start: int, batch_size: int, position: int
    ) -> Stream:
        """`stream` starts with the bucket window that holds `position`, and the result there."""
        start, key = (
            buckets.window_start(position, batch_size),
            self._key(BUCKETS, epoch, share_start),
        )
        on_growth = functools.partial(self._supply.budget.see_window, budget.BUCKETS)
        sorter = buckets.Bucketed(stream, start, batch_size, key, self._supply.measure, on_growth)
        return Part(sorter, position - start)

    def _key(self, *purpose: int) -> int:
        return derive(self._options.seed, *purpose)
