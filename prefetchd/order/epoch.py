"""One epoch on one rank: the records that it takes, the batches to cut, and where each resumes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from . import buckets
from .batching import Batching, StepsTaken
from .bookmarks import Bookmarks
from .buckets import BucketWindows
from .passes import Pass
from .state import ResumePoint


class Portion(NamedTuple):
    """Consecutive records of one rank's share. An epoch has several only after an elastic resume.

    The sources' passes are mixed, then sorted into buckets, and then `skip` records are left out.
    """

    passes: Callable[[int], Iterator[Pass]]  # of each of the plan's queues
    mix_positions: range | None = None
    buckets: BucketWindows | None = None
    skip: int = 0
    length: int | None = None  # if it ends before the share does


class Epoch(NamedTuple):
    start: ResumePoint
    batching: Batching
    portions: list[Portion]
    # If the files are counted: the records that the ranks share out, and this rank's of those.
    records: int | None = None
    share: int = 0
    bookmarks: Bookmarks | None = None  # at the start, if they are not

    @property
    def first_step(self) -> int:
        """Steps count from where this batching took over."""
        return self.start.split_history(self.batching)[1]

    @property
    def earlier_steps(self) -> int:
        """Those of the batchings before it."""
        return sum(taken.steps for taken in self.start.split_history(self.batching)[0])

    def batch_sizes(self, step: int, most: int) -> list[int]:
        """Of up to `most` batches from `step` on. Without counts, the records' end stops them."""
        batching, records = self.batching, self.records
        if records is None or step + most <= (last := batching.steps(records)) - 2:
            return [batching.batch_size] * most
        steps = range(step, min(last, step + most) + 1)
        ends = [min(self.share, batching.taken(records, step)) for step in steps]
        return [stop - start for start, stop in zip(ends, ends[1:], strict=False)]

    def read_again_from(self, steps: int) -> int:
        """The latest position from which reading can reach the batch after `steps`."""
        position = steps * self.batching.batch_size
        if self.portions[0].buckets:
            return buckets.window_start(position, self.batching.batch_size)
        return position

    def resume_point(self, noted: Sequence[Bookmarks], steps: int) -> ResumePoint:
        """After `steps`. `noted` are in order, and include the latest that will do, if any is."""
        history = (*self.start.split_history(self.batching)[0], StepsTaken(*self.batching, steps))
        usable = [each for each in noted if each.position <= self.read_again_from(steps)]
        epoch, first_epoch, _, _, shuffle_buffer = self.start
        flat = usable[-1].flat() if usable else ()
        return ResumePoint(epoch, first_epoch, history, flat, shuffle_buffer)
