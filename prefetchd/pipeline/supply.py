"""Makes the lanes that a plan asks for, wired to one run's filename queue, memory and threads."""

from ..codec.arrays import Array
from ..codec.example import Slot
from ..codec.records import Records
from ..storage.tfrecord.reader import ReadOptions, Span, SpanReader
from . import buckets
from .budget import Budget
from .engine import Engine
from .filename_queue import FilenameQueue
from .lanes import Bookmark, Lane
from .picks import Pick, pick_readings
from .shares import readings_of
from .stats import Stats


class Supply:
    def __init__(
        self,
        filenames: FilenameQueue,
        budget: Budget,
        read_options: ReadOptions,
        engine: Engine,
        stats: Stats,
        batch_size: int,
        bucket_slot: Slot | None,
    ) -> None:
        self.budget = budget
        self.blocks = read_options.allocator
        self._filenames = filenames
        self._read_options = read_options
        self._engine = engine
        self._stats = stats
        self._batch_size = batch_size
        self._bucket_slot = bucket_slot

    def reading_lane(self, spans: list[Span], start: Bookmark | None = None) -> Lane:
        readings = readings_of(spans, start.span if start else 0, self._reader)
        return Lane(readings, self._filenames, start)

    def picking_lane(self, pick: Pick, positions: range) -> Lane:
        return Lane(pick_readings(pick, positions, self._batch_size, self.budget), self._filenames)

    async def measure(self, window: Records) -> Array:
        """The lengths that `bucket_by` sorts on."""
        stage = self._stats.decoding
        return await self._engine.work(stage, buckets.lengths_of, window, self._bucket_slot)

    def _reader(self, span: Span) -> SpanReader:
        self._read_options.block_bytes = self.budget.block_bytes
        return SpanReader(span, self._read_options, self.budget.fetch_bytes)
