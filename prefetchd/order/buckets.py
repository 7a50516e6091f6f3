"""`bucket_by`: a window of records is sorted by length, and its batches are shuffled."""

from typing import NamedTuple

import numpy as np

from ..codec.arrays import Array
from ..codec.hashing import derive
from .frozen import BUCKET_WINDOW_BATCHES, LEAST_BUCKET_WINDOW_BATCHES
from .permutations import Permutation

LARGEST_WINDOW_BATCHES = BUCKET_WINDOW_BATCHES + LEAST_BUCKET_WINDOW_BATCHES


def window_start(position: int, batch_size: int) -> int:
    """Where a window surely starts, in a share that reaches the batch before `position`."""
    batches = max(0, position // batch_size - 1 - LEAST_BUCKET_WINDOW_BATCHES)
    return batches // BUCKET_WINDOW_BATCHES * BUCKET_WINDOW_BATCHES * batch_size


class BucketWindows(NamedTuple):
    batch_size: int
    key: int
    position: int  # of the first one

    @property
    def look_ahead(self) -> int:
        """The records that must be at hand to tell that a window is not the last."""
        return LARGEST_WINDOW_BATCHES * self.batch_size

    def size(self, at_hand: int) -> int:
        return at_hand if at_hand < self.look_ahead else BUCKET_WINDOW_BATCHES * self.batch_size

    def order(self, lengths: Array, position: int) -> Array:
        """Of the window that starts at `position`, whose records have these lengths."""
        # The short batch stays last and unsorted, so that "drop" favours no length.
        batches = len(lengths) // self.batch_size
        whole = batches * self.batch_size
        rows = np.argsort(lengths[:whole], kind="stable").reshape(batches, self.batch_size)
        turns = Permutation(batches, derive(self.key, position))(np.arange(batches))
        return np.concatenate([rows[turns].reshape(-1), np.arange(whole, len(lengths))])
