"""The filename queue: every epoch's spans, in the order in which they will be needed."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...order.epoch import Epoch
from ...order.mix import Draws
from ...order.passes import NumberedPass, Pass, SpanPass
from ...order.spans import Span
from ..budget.memory import MemoryBudget


class NumberedSpan(NamedTuple):
    """Records that are read one by one: `draws` gives their numbers, for any of `positions`."""

    positions: range
    draws: Callable[[range], list[Draws]]


# A lane's spans, each with its number in the lane. Several producers may pull from one.
LaneSpans = Iterator[tuple[int, Span | NumberedSpan]]


class FilenameQueue:
    """A loader has one of these, or one for each source of a `Mix`, told apart by `number`.

    Spans are worked out as they are pulled, so the queue may be endless.
    """

    def __init__(
        self, epochs: Iterator[Epoch], number: int, budget: MemoryBudget, batch_size: int
    ) -> None:
        self._epochs = epochs
        self._number = number
        self._budget = budget
        self._batch_size = batch_size

    def __iter__(self) -> Iterator[tuple[Pass, list[LaneSpans]] | None]:
        """Each pass with the spans of each of its lanes, and None at each portion's end."""
        for epoch in self._epochs:
            if not epoch.portions:  # an empty share: without an end to queue, this would spin
                yield None
            for portion in epoch.portions:
                for each in portion.passes(self._number):
                    if isinstance(each, SpanPass):
                        yield each, self._file_spans(each)
                    else:
                        yield each, [enumerate(self._numbered_spans(each))]
                yield None

    def _file_spans(self, the_pass: SpanPass) -> list[LaneSpans]:
        firsts = [at.span for at in the_pass.bookmarks.lanes] if the_pass.bookmarks else []
        lanes = itertools.zip_longest(the_pass.lanes, firsts, fillvalue=0)
        return list(itertools.starmap(enumerate, lanes))

    def _numbered_spans(self, the_pass: NumberedPass) -> Iterator[NumberedSpan]:
        """They start at one batch, so that the first comes quickly, and grow to a block."""
        positions, count = the_pass.positions, self._batch_size
        while positions:
            count = min(count, self._budget.numbers_a_read)
            yield NumberedSpan(positions[:count], the_pass.draws)
            positions, count = positions[count:], 2 * count
