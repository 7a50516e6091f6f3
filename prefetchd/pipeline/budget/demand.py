"""What the data and the options will ask of memory, as far as a sample or a survey tells."""

import contextlib
import dataclasses
import math
import sys

import numpy as np

from ...codec.arrays import Array, batch_bytes
from ...codec.decoder import Decoder
from ...codec.records import RECORD_OVERHEAD
from ...errors import DataError
from ...order.buckets import LARGEST_WINDOW_BATCHES
from ...order.plan import Plan
from ...order.spans import Span
from ...storage.sources.base import RecordSource
from ...storage.tfrecord.reader import ReadOptions
from ..opened_source import OpenedSource
from ..options import Options
from . import bounds
from .memory import BUCKETS, Demand
from .survey import Survey

# A shuffled run outgrows its survey once in this many at most. An endless one counts as so long.
_ODDS, _ENDLESS_EPOCHS = 1000, 1000
# A run of more cycles of a source than this weighs about their mean.
_MOST_CYCLES = 32
_GLANCE_SECONDS = 0.25


def estimate_demand(options: Options, source: OpenedSource, window: int | None) -> Demand:
    plan = dataclasses.replace(source.plan, shuffle_buffer=window)
    sampled = _sampled_demand(options, source, plan)
    return sampled._replace(survey=lambda: _surveyed_demand(options, source, plan, sampled))


def _sampled_demand(options: Options, source: OpenedSource, plan: Plan) -> Demand:
    fractions = plan.mix.fractions if plan.mix else [1.0]
    means = [sample.payload_bytes + RECORD_OVERHEAD for sample in source.samples]
    record_bytes = math.ceil(sum(map(math.prod, zip(means, fractions, strict=True))))
    if options.shuffle == "global":  # counted, so the mean need not rest on the files' starts
        counted = zip(source.samples, source.sources, strict=True)
        record_bytes = max(record_bytes, *(s.stored_bytes // (e.total() or 1) for s, e in counted))
    # A small share cannot fill a window.
    rows = source.samples[0].least_records if plan.is_countless else _share(options, source)
    windows = {}
    for number, each in enumerate(source.sources):
        if size := plan.window_of(number):
            count = min(size * 5 / 4, rows * fractions[number])
            count = min(count, each.total()) if plan.mix else count
            windows[number] = math.ceil(count * means[number])
    if plan.is_bucketed:
        windows[BUCKETS] = min(rows, LARGEST_WINDOW_BATCHES * options.batch_size) * record_bytes
    unheld = max(sample.unheld_bytes for sample in source.samples)
    stored = max(min(rows, options.batch_size) * record_bytes, unheld)
    decoded = source.decoder.row_bytes * _batch_rows(options, rows)
    if options.memory and not source.costs.reads_once:
        decoded = max(
            decoded, _expanded_row_bytes(source, options.memory) * _batch_rows(options, rows)
        )
    return Demand(
        window_bytes=windows,
        lanes=source.lanes,
        batch_size=options.batch_size,
        record_bytes=record_bytes,
        largest_record=max(record_bytes, unheld),
        batch_records_bytes=stored,
        batch_bytes=decoded if source.decoder.is_direct else max(decoded, stored),
        costs=source.costs,
        whole_record_bytes=max(sample.whole_record_bytes for sample in source.samples),
        unfinished_bytes=source.unfinished_bytes,
    )


def _expanded_row_bytes(source: OpenedSource, memory: int) -> int:
    """By a glance at the first records, since one batch of zlib could be far past `memory`."""
    most, seconds = 0.0, _GLANCE_SECONDS / len(source.sources)
    for number, each in enumerate(source.sources):
        decoder = source.decoder.of_source(number)
        columns = [column for column in decoder.columns if column.expands]
        if columns and each.row_maker():
            most = max(most, _first_row_bytes(each, decoder))
        elif columns:
            survey = Survey(each, columns, memory, seconds)
            most = max(
                most, survey.weights.totals[1] / (survey.weights.count or 1) + survey.row_bytes
            )
    return math.ceil(most)


def _first_row_bytes(source: RecordSource, decoder: Decoder) -> int:
    """A survey weighs stored records, so a row that is cut from one must be built instead."""
    if source.file_count:
        read_options = ReadOptions()
        reader = source.read_span(Span(0), read_options, 0)
        with contextlib.closing(reader), contextlib.suppress(DataError):
            while not reader.is_done:
                if len(rows := reader.read()):
                    [(batch, _)] = decoder.decode(rows[:1], [1], read_options.allocator)
                    return batch_bytes(batch)
    return 0


def _surveyed_demand(options: Options, source: OpenedSource, plan: Plan, sampled: Demand) -> Demand:
    surveys = source.surveys()
    if not surveys or not all(survey.weights.count for survey in surveys):
        return sampled
    is_whole = all(survey.is_whole for survey in surveys)
    if not plan.is_countless:
        rows = _share(options, source)
    else:
        rows = surveys[0].weights.count if is_whole else sys.maxsize
    fractions = plan.mix.fractions if plan.mix else [1.0]
    windows: dict[int, int] = {}
    batch, record_bytes, largest = np.zeros(2), 0.0, 0
    sorted_rows = LARGEST_WINDOW_BATCHES * options.batch_size
    for number, (survey, fraction) in enumerate(zip(surveys, fractions, strict=True)):
        most = _SourceBounds(survey, options, plan, number, fraction, rows)
        stored, decoded = survey.weights.kept.T
        if plan.window_of(number):
            windows[number] = math.ceil(most.window(stored))
        if plan.is_bucketed:
            windows[BUCKETS] = windows.get(BUCKETS, 0) + math.ceil(most.run(stored, sorted_rows))
        batch += most.batch(stored), most.batch(decoded)
        record_bytes += fraction * survey.weights.totals[0] / survey.weights.count
        largest = max(largest, int(stored.max()), source.samples[number].unheld_bytes)
    row_bytes = max(survey.row_bytes for survey in surveys)
    if options.memory and any(each.row_maker() for each in source.sources):
        row_bytes = max(row_bytes, _expanded_row_bytes(source, options.memory))
    return sampled._replace(
        window_bytes=windows,
        record_bytes=math.ceil(record_bytes),
        largest_record=largest,
        batch_records_bytes=max(math.ceil(batch[0]), largest),
        batch_bytes=math.ceil(batch[1]) + row_bytes * _batch_rows(options, rows),
        is_certain=is_whole,
    )


class _SourceBounds:
    """The most that one source gives to a window, a batch, or a run of a rank's `rows`."""

    def __init__(
        self,
        survey: Survey,
        options: Options,
        plan: Plan,
        number: int,
        fraction: float,
        rows: int,
    ) -> None:
        self._plan = plan
        self._fraction = fraction
        self._rows = rows
        self._window = plan.window_of(number) * 5 // 4 + 1 if plan.window_of(number) else 0
        self._records = survey.weights.count if survey.is_whole else sys.maxsize
        self._is_all_kept = len(survey.weights.kept) == self._records
        files = plan.sources[number].files
        self._lanes = max(1, min(plan.most_lanes, files))
        self._file_records = max(1, survey.weights.count // max(1, files))
        batches = 1 + (survey.weights.count if rows == sys.maxsize else rows) / options.batch_size
        self._odds = _ODDS * batches * options.world_size * (options.epochs or _ENDLESS_EPOCHS)

    def window(self, weights: Array) -> float:
        count = min(self._records, self._window, self._part_of(self._rows))
        return self._in_lanes(weights, count) * max(1, count / len(weights))

    def batch(self, weights: Array) -> float:
        rows = self._plan.batching.batch_size
        if not self._plan.is_bucketed:
            return self.run(weights, rows)
        # Sorting brings the heaviest together.
        count = min(rows, self._part_of(LARGEST_WINDOW_BATCHES * rows))
        cycles = self._cycles(weights, self._part_of(LARGEST_WINDOW_BATCHES * rows))
        heaviest = bounds.heaviest(cycles, count) * max(1, count / len(cycles))
        return min(heaviest, self.run(weights, LARGEST_WINDOW_BATCHES * rows))

    def run(self, weights: Array, rows: int) -> float:
        """Of `rows` consecutive records of the epoch."""
        count = self._part_of(rows)
        weights = self._cycles(weights, count)
        if count >= len(weights):
            return float(weights.mean(dtype=float)) * count
        if not self._plan.shuffle:
            return bounds.consecutive(weights, count)
        if not self._window:
            return bounds.drawn(weights, count, self._odds)
        if self._window < count:
            return min(
                self._in_lanes(weights, count + self._window), bounds.heaviest(weights, count)
            )
        pool = bounds.interleaved(weights, self._window, self._lanes, self._file_records)
        return bounds.drawn(pool, count, self._odds)

    def _in_lanes(self, weights: Array, count: int) -> float:
        pool = bounds.interleaved(weights, count, self._lanes, self._file_records)
        return max(bounds.heaviest(pool, count), bounds.consecutive(weights, count))

    def _part_of(self, rows: int) -> int:
        return math.ceil(min(rows, self._rows) * self._fraction) + bool(self._plan.mix)

    def _cycles(self, weights: Array, count: int) -> Array:
        """A source of a Mix goes round, so a run may hold a record more than once."""
        if not self._plan.mix or not self._is_all_kept or count >= _MOST_CYCLES * len(weights):
            return weights
        return np.tile(weights, -(-count // len(weights)) + bool(self._plan.shuffle))


def _share(options: Options, source: OpenedSource) -> int:
    return -(-source.epoch_records() // options.world_size)


def _batch_rows(options: Options, rows: int) -> int:
    return options.batch_size if options.remainder == "pad" else min(rows, options.batch_size)
