"""A rank's part of one pass over a source: spans that are read in sequence, or single records."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..codec.arrays import Array
from .bookmarks import Bookmarks
from .mix import Draws
from .shuffle import ShuffleWindows, quotas
from .spans import Span


class SpanPass(NamedTuple):
    """Its lanes are drawn on in windows. Without `windows` there is one lane, taken as it is."""

    source: int
    lanes: list[list[Span]]
    windows: ShuffleWindows | None = None
    position: int = 0  # in the pass, where the lanes start
    skip: int = 0  # records that were delivered before a resume
    # If it is read without counts: where the lanes start, and how often to note them unshuffled.
    bookmarks: Bookmarks | None = None
    bookmark_interval: int = 0

    def record_numbers(self, counts: Sequence[int], first_numbers: Sequence[int]) -> Array:
        """What reading it would give, if each file's records count from its `first_numbers`."""
        lanes = [
            [
                first_numbers[span.file] + record
                for span in spans
                for record in range(span.start, span.start + span.length(counts))
            ]
            for spans in self.lanes
        ]
        if self.windows is None:
            return np.array(lanes[0][self.skip :], np.int64)
        refs = np.zeros((sum(map(len, lanes)), 4), np.int64)
        start = 0
        while start < len(refs):
            position = self.position + start
            wanted = quotas(self.windows.size_at(position), [len(lane) for lane in lanes])
            stop = start + sum(wanted)
            refs[start:stop, 0] = [
                number for lane, count in zip(lanes, wanted, strict=True) for number in lane[:count]
            ]
            lanes = [lane[count:] for lane, count in zip(lanes, wanted, strict=True)]
            self.windows.permute(refs[start:stop], position)
            start = stop
        return refs[self.skip :, 0]


class NumberedPass(NamedTuple):
    """Records that are read by number. `draws` says which, for any run of `positions`."""

    positions: range
    draws: Callable[[range], list[Draws]]


Pass = SpanPass | NumberedPass
