"""The plan: which records a rank reads in each epoch, and in what order."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..codec.arrays import Array
from ..codec.hashing import derive
from . import buckets, frozen
from .batching import Batching, records_left, trace_back
from .bookmarks import Bookmarks
from .buckets import BucketWindows
from .epoch import Epoch, Portion
from .mix import Draws, MixOrder
from .numbers import as_array
from .passes import NumberedPass, Pass, SpanPass
from .permutations import Permutation
from .shuffle import ShuffleWindows
from .spans import Span, after_records, dealt_into_lanes, spans_of
from .state import ResumePoint


class SourceSize(NamedTuple):
    """All that the order knows of a source."""

    files: int  # that can be read in sequence; 0 if its records are only read by number
    payload_bytes: int  # the mean of a sample
    counts: Sequence[int] | None = None  # of each file, or of the whole if it has none
    # The order is the same either way, but a tiny source is quicker to read by number.
    prefers_numbers: bool = False
    has_bookmarks: bool = True  # if not, even one rank goes by the counts


@dataclasses.dataclass(frozen=True)
class Plan:
    """`sources` need their counts, unless `can_stream` says otherwise of where the plan starts."""

    sources: Sequence[SourceSize]
    batching: Batching
    rank: int = 0
    seed: int = 0
    shuffle: bool | Literal["global"] = False
    shuffle_buffer: int | None = None  # None is the default
    is_bucketed: bool = False
    mix: MixOrder | None = None
    mix_epoch_size: int = 0

    @functools.cached_property
    def fractions(self) -> list[float]:
        """Of the records, that go through each queue: one, or one for each source of a Mix."""
        return self.mix.fractions if self.mix and self.shuffle != "global" else [1.0]

    @functools.cached_property
    def window(self) -> int | None:
        """The shuffle buffer in use, or None where the order has none."""
        if self.shuffle is not True or not any(source.files for source in self.sources):
            return None
        least = frozen.LEAST_SHUFFLE_BUFFER_BATCHES * self.batching.batch_size
        return self.shuffle_buffer or max(frozen.SHUFFLE_BUFFER_BYTES // self._record_weight, least)

    @property
    def most_lanes(self) -> int:
        """Of each source."""
        if self.shuffle is not True:
            return 1
        return max(1, min(frozen.MOST_LANES, frozen.MOST_LANES_OF_A_MIX // len(self.sources)))

    def window_of(self, source: int) -> int:
        """A source's part of the shuffle buffer, or 0 if it has none."""
        if self.window is None or not self.sources[source].files:
            return 0
        return math.ceil(self.window * self.fractions[source])

    @property
    def is_countless(self) -> bool:
        """Whether a whole epoch needs no counts, because one rank reads whole files."""
        is_sequential = self.sources[0].files > 0 and not self.mix and self.shuffle != "global"
        return is_sequential and self.sources[0].has_bookmarks and self.batching.world_size == 1

    def can_stream(self, start: ResumePoint) -> bool:
        """Whether the rest of an epoch needs none either: it starts at the top, or a bookmark."""
        history, steps = start.split_history(self.batching)
        return self.is_countless and not history and bool(start.bookmarks or not steps)

    def epochs(self, start: ResumePoint, count: int | None) -> Iterator[Epoch]:
        """Those of one `for` of `count` epochs. A damaged `start` raises at once."""
        end = start.end_epoch(count)
        later = itertools.takewhile(lambda number: number != end, itertools.count(start.epoch + 1))
        starts = (start._replace(epoch=number, history=(), bookmarks=()) for number in later)
        return itertools.chain([self.epoch(start)], map(self.epoch, starts))

    def epoch(self, start: ResumePoint) -> Epoch:
        if self.can_stream(start):
            return self._streamed_epoch(start)
        history, steps = start.split_history(self.batching)
        total = self._epoch_records
        left = records_left(total, history)
        share, done = self.batching.share(left, self.rank), self.batching.taken(left, steps)
        if self.shuffle == "global" and not self.is_bucketed:
            # Ranks take turns, so each step is one run of the permutation, whatever the batching.
            turns = range(total - left + self.rank, total, self.batching.world_size)
            portions = [self._global_portion(start.epoch, turns[done:])]
        else:
            # The epoch's first batching fixes its order, and later ones read parts of its shares.
            first = history[0].batching if history else self.batching
            portions = [
                self._portion(start.epoch, first, first.share(total, rank), part)
                for whole in trace_back(total, history, share[done:])
                for rank, part in first.split_by_rank(total, whole)
            ]
        return Epoch(start, self.batching, portions, left, len(share))

    def _streamed_epoch(self, start: ResumePoint) -> Epoch:
        batch_size = self.batching.batch_size
        position = start.split_history(self.batching)[1] * batch_size
        sorting = self._buckets(start.epoch, 0, batch_size, position)
        wanted = sorting.position if sorting else position
        spans = [Span(file) for file in self._file_order(0, start.epoch)]
        lanes = dealt_into_lanes(spans, self.most_lanes)
        bookmarks = Bookmarks.from_flat(start.bookmarks, len(lanes), wanted)
        only = SpanPass(
            0,
            [at.rest_of(lane) for at, lane in zip(bookmarks.lanes, lanes, strict=True)],
            self._windows(0, start.epoch, 0),
            bookmarks.position,
            wanted - bookmarks.position,
            bookmarks,
            max(batch_size, frozen.BOOKMARK_INTERVAL_BYTES // self._record_weight),
        )
        portion = Portion(lambda _: iter([only]), buckets=sorting, skip=position - wanted)
        return Epoch(start, self.batching, [portion], bookmarks=bookmarks)

    def _portion(self, epoch: int, batching: Batching, share: range, part: range) -> Portion:
        """`part` of a rank's `share`, as `batching` ordered it."""
        position = part.start - share.start
        sorting = self._buckets(epoch, share.start, batching.batch_size, position)
        skip = sorting.position if sorting else position
        if self.shuffle == "global":
            portion = self._global_portion(epoch, share[skip:])
        elif self.mix:
            portion = self._mixed_portion(self.mix, epoch, share, skip)
        else:
            is_whole = batching.world_size == 1
            portion = Portion(lambda _: iter([self._pass(0, epoch, share, skip, is_whole)]))
        length = None if part.stop == share.stop else len(part)
        return portion._replace(buckets=sorting, skip=position - skip, length=length)

    def _mixed_portion(self, mix: MixOrder, epoch: int, share: range, skip: int) -> Portion:
        start = epoch * self.mix_epoch_size + share.start
        positions = range(start + skip, start + len(share))
        firsts, reached, stops = map(mix.counts, (start, positions.start, positions.stop))

        def passes(source: int) -> Iterator[Pass]:
            draws = range(firsts[source], stops[source])
            wanted = range(reached[source], draws.stop)
            if self.sources[source].prefers_numbers:
                numbers = functools.partial(self._draws_of_cycles, source, draws)
                return iter([NumberedPass(wanted, numbers)])
            return self._cycles(source, draws, wanted)

        return Portion(passes, positions)

    def _cycles(self, source: int, draws: range, wanted: range) -> Iterator[Pass]:
        """A Mix's source goes round and round. `draws` is a share's part of that."""
        total, draw = self._totals[source], wanted.start
        while draw < wanted.stop:
            cycle, first = draw // total, draw - draw % total
            part = range(max(0, draws.start - first), min(total, draws.stop - first))
            yield self._pass(source, cycle, part, draw % total - part.start, is_whole=False)
            draw = first + total

    def _draws_of_cycles(self, source: int, draws: range, wanted: range) -> list[Draws]:
        if not self.shuffle or not self.sources[source].files:
            numbers = self._numbers_of_draws(source, as_array(wanted))
        else:
            counts = self._counts(source)
            first_numbers = [0, *itertools.accumulate(counts)]
            cycles = [
                cycle.record_numbers(counts, first_numbers)
                for cycle in self._cycles(source, draws, wanted)
                if isinstance(cycle, SpanPass)
            ]
            numbers = np.concatenate(cycles)[: len(wanted)]
        return [Draws(source, np.arange(len(wanted)), numbers)]

    def _pass(self, source: int, cycle: int, part: range, skip: int, is_whole: bool) -> Pass:
        """A part of one pass over a source, less its first `skip` records."""
        if not self.sources[source].files:
            return self._numbered_pass(source, cycle, part[skip:])
        files, counts = self._file_order(source, cycle), self._counts(source)
        if is_whole:
            spans = [Span(file) for file in files]
        else:
            rotation = self._key(frozen.ROTATION, source, cycle) if self.shuffle else 0
            spans = spans_of(part, files, counts, rotation)
        if (windows := self._windows(source, cycle, part.start)) is None:
            return SpanPass(source, [after_records(spans, skip, counts)])
        lanes = dealt_into_lanes(spans, self.most_lanes)
        if not skip:
            return SpanPass(source, lanes, windows)
        lengths = [sum(span.length(counts) for span in lane) for lane in lanes]
        position, taken = windows.locate(lengths, skip)
        lanes = [after_records(lane, n, counts) for lane, n in zip(lanes, taken, strict=True)]
        return SpanPass(source, lanes, windows, position, skip - position)

    def _numbered_pass(self, source: int, cycle: int, positions: range) -> NumberedPass:
        order = self._record_order(source, cycle) if self.shuffle else np.asarray
        return NumberedPass(
            positions, lambda some: [Draws(source, np.arange(len(some)), order(as_array(some)))]
        )

    def _global_portion(self, epoch: int, positions: range) -> Portion:
        if (mix := self.mix) is None:
            return Portion(lambda _: iter([self._numbered_pass(0, epoch, positions)]))

        def draws(some: range) -> list[Draws]:
            return [
                Draws(source, rows, self._numbers_of_draws(source, drawn))
                for source, rows, drawn in mix.draws(as_array(some) + epoch * self.mix_epoch_size)
            ]

        return Portion(lambda _: iter([NumberedPass(positions, draws)]))

    def _numbers_of_draws(self, source: int, draws: Array) -> Array:
        """The records that these ascending draws take, if each cycle is permuted as a whole."""
        numbers: Array
        cycles, numbers = np.divmod(draws, self._totals[source])
        if self.shuffle:
            edges = [0, *(np.flatnonzero(np.diff(cycles)) + 1).tolist(), len(draws)]
            for start, stop in itertools.pairwise(edges):
                order = self._record_order(source, int(cycles[start]))
                numbers[start:stop] = order(numbers[start:stop])
        return numbers

    def _file_order(self, source: int, cycle: int) -> Sequence[int]:
        files = self.sources[source].files
        if not self.shuffle or files == 1:
            return range(files)
        order = Permutation(files, self._key(frozen.FILES, source, cycle))
        numbers: list[int] = order(np.arange(files)).tolist()
        return numbers

    def _record_order(self, source: int, cycle: int) -> Permutation:
        latest = self._latest_orders.get(source)
        if latest is None or latest[0] != cycle:
            key = self._key(frozen.RECORDS, source, cycle)
            self._latest_orders[source] = latest = cycle, Permutation(self._totals[source], key)
        return latest[1]

    @functools.cached_property
    def _latest_orders(self) -> dict[int, tuple[int, Permutation]]:
        """Of each source, with its cycle. A wide Mix wants a few records of each at a time."""
        return {}

    def _windows(self, source: int, cycle: int, share_start: int) -> ShuffleWindows | None:
        if not (size := self.window_of(source)):
            return None
        return ShuffleWindows(size, self._key(frozen.WINDOWS, source, cycle, share_start))

    def _buckets(
        self, epoch: int, share_start: int, batch_size: int, position: int
    ) -> BucketWindows | None:
        """From the window that holds `position` of a share."""
        if not self.is_bucketed:
            return None
        key = self._key(frozen.BUCKETS, epoch, share_start)
        return BucketWindows(batch_size, key, buckets.window_start(position, batch_size))

    def _counts(self, source: int) -> Sequence[int]:
        counts = self.sources[source].counts
        assert counts is not None
        return counts

    @functools.cached_property
    def _totals(self) -> list[int]:
        return [sum(self._counts(source)) for source in range(len(self.sources))]

    @property
    def _epoch_records(self) -> int:
        return self.mix_epoch_size if self.mix else self._totals[0]

    @functools.cached_property
    def _record_weight(self) -> int:
        fractions = self.mix.fractions if self.mix else [1.0]
        weights = (source.payload_bytes + frozen.RECORD_WEIGHT_BYTES for source in self.sources)
        return math.ceil(sum(w * fraction for w, fraction in zip(weights, fractions, strict=True)))

    def _key(self, *purpose: int) -> int:
        return derive(self.seed, *purpose)
