"""`bucket_by`: sorts a window of records by length, and shuffles the batches cut from it."""

from collections.abc import Awaitable, Callable

import numpy as np

from ..codec.arrays import Array
from ..codec.columns.cells import CellFinder
from ..codec.example import Slot
from ..codec.hashing import derive
from ..codec.records import SIZE, Backlog, Records
from .permutations import Permutation
from .streams import Stream, Wrapper

# In batches. A tail shorter than the least joins the window before it.
_WINDOW, _LEAST = 32, 16
LARGEST_WINDOW = _WINDOW + _LEAST


def window_start(position: int, batch_size: int) -> int:
    """Where a window surely starts, in a stream that reaches the batch before `position`."""
    return max(0, position // batch_size - 1 - _LEAST) // _WINDOW * _WINDOW * batch_size


def lengths_of(records: Records, slot: Slot) -> Array:
    """0 for a damaged record, whose error comes with its batch."""
    lengths = np.zeros(len(records), np.int64)
    sound = np.flatnonzero(records.refs[:, SIZE] >= 0)
    lengths[sound] = CellFinder([slot]).find(records[sound])[0][slot].counts
    return lengths


class Bucketed(Wrapper):
    def __init__(
        self,
        inner: Stream,
        position: int,
        batch_size: int,
        key: int,
        measure: Callable[[Records], Awaitable[Array]],
        on_growth: Callable[[int, float], None],
    ) -> None:
        super().__init__(inner)
        self._position = position  # of the next window
        self._batch_size = batch_size
        self._key = key
        self._measure = measure
        self._on_growth = on_growth
        self._arrived, self._arrived_bytes = Backlog(), 0
        self._window = Backlog()

    async def take(self, most: int) -> Records:
        if not self._window.count:
            window = await self._next_window()
            if len(window):
                self._window.push(window[self._order(await self._measure(window))])
                self._position += len(window)
        return self._window.pop_piece(most)

    def close(self) -> None:
        self._arrived, self._window = Backlog(), Backlog()
        super().close()

    async def _next_window(self) -> Records:
        most = LARGEST_WINDOW * self._batch_size
        while self._arrived.count < most:
            if not len(piece := await self._inner.take(most - self._arrived.count)):
                return self._arrived.pop(most)
            self._arrived.push(piece)
            self._arrived_bytes += piece.nbytes
            self._on_growth(self._arrived_bytes, self._arrived.count / most)
        window = self._arrived.pop(_WINDOW * self._batch_size)
        self._arrived_bytes -= window.nbytes
        return window

    def _order(self, lengths: Array) -> Array:
        # The short batch stays last and unsorted, so that "drop" favours no length.
        batches = len(lengths) // self._batch_size
        whole = batches * self._batch_size
        rows = np.argsort(lengths[:whole], kind="stable").reshape(batches, self._batch_size)
        turns = Permutation(batches, derive(self._key, self._position))(np.arange(batches))
        return np.concatenate([rows[turns].reshape(-1), np.arange(whole, len(lengths))])
