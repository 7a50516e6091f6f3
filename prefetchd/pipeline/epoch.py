"""One epoch on this rank: its stream of records, the batches to cut, and the place after each."""

from ..codec.records import Records
from .record_queue import Marks
from .state import Place
from .steps import Layout, Stint
from .streams import Stream, Wrapper


class Epoch(Wrapper):
    """`records` are those that this layout shares out, and `share` are this rank's, if counted."""

    def __init__(
        self,
        stream: Stream,
        start: Place,
        layout: Layout,
        records: int | None = None,
        share: int = 0,
        marks: Marks | None = None,
    ) -> None:
        super().__init__(stream)
        self.start = start
        self.is_counted = records is not None
        self._history, self.step = start.history(layout)
        self.steps_before = sum(stint.steps for stint in self._history)
        self._layout = layout
        self._records = records
        self._share = share
        self._marks = marks

    async def take(self, most: int) -> Records:
        return await self._inner.take(most)

    def next_sizes(self, most: int) -> list[int]:
        """Of the next batches. Without a count, the stream's end tells where they stop."""
        layout, records = self._layout, self._records
        if records is None or self.step + most <= (last := layout.steps(records)) - 2:
            return [layout.batch_size] * most
        steps = range(self.step, min(last, self.step + most) + 1)
        ends = [min(self._share, layout.taken(records, step)) for step in steps]
        return [stop - start for start, stop in zip(ends, ends[1:], strict=False)]

    def take_step(self) -> Place:
        self.step += 1
        start = self.start
        stints = (*self._history, Stint(*self._layout, self.step))
        mark = self._marks.for_position(self.step * self._layout.batch_size) if self._marks else ()
        return Place(start.epoch, start.first_epoch, stints, mark, start.window)
