"""A block of steps, whose features have been found already, and a batch's rows in such blocks."""

import copy
from collections.abc import Callable, Mapping

import numpy as np

from ...errors import DataError
from ..arrays import Array
from ..columns.cells import Cells
from ..columns.kept_cells import gathered, gathered_rows, kept, scattered
from ..records import BLOCK, ROW, Block, Origin, Records

# The columns of `StepBlock.index`. ENTRY is the step's place in the cells of a `Window`.
EPISODE, ENTRY, STEP, LENGTH = range(4)

# A column's name, and which of the features that it reads.
Slot = tuple[str, int]

_NO_BYTES = memoryview(b"")


class StepBlock(Block):
    """It holds only what its rows need of their episodes, once, in `cells`.

    A `Window` has a cell for each step that is near a row, and another spec one for each episode.
    """

    __slots__ = ("cells", "index")

    def __init__(
        self,
        cells: dict[Slot, Cells],
        index: Array,
        locate: Callable[[int, int], Origin],
        faults: dict[int, DataError],
    ) -> None:
        super().__init__(_NO_BYTES, locate, faults)
        self.cells = cells
        self.index = index

    def only_for(self, rows: Array, offsets: Mapping[str, Array]) -> "StepBlock":
        """A copy that serves only these sound rows. `offsets` are those of each `Window`."""
        episodes, entries, steps, lengths = self.index[rows].T[:, :, None]
        needed = {
            name: entries + np.clip(steps + each, 0, lengths - 1) - steps
            for name, each in offsets.items()
        }
        left = []
        for (name, _), cells in self.cells.items():
            used = np.zeros(len(cells.kinds), bool)
            used[needed.get(name, episodes)] = True
            left.append(scattered(cells.take(np.flatnonzero(used)), used))
        smaller = copy.copy(self)
        smaller.cells = dict(zip(self.cells, kept(left)[0], strict=True))
        return smaller


class StepRows:
    """Some sound rows, of any number of `StepBlock`s."""

    def __init__(self, records: Records) -> None:
        used, self._which = np.unique(records.refs[:, BLOCK], return_inverse=True)
        blocks = map(records.blocks.__getitem__, used.tolist())
        self._blocks = [block for block in blocks if isinstance(block, StepBlock)]
        assert len(self._blocks) == len(used)
        self._index = np.empty((0, LENGTH + 1), np.int64)
        if self._blocks:
            indexes = [block.index for block in self._blocks]
            self._index = gathered_rows(indexes, self._which, records.refs[:, ROW])
        # Each row's step, and the steps of its episode, with an axis for offsets.
        self.steps, self.lengths = self._index[:, [STEP]], self._index[:, [LENGTH]]

    def of_episodes(self, slot: Slot) -> Cells:
        return gathered(self._parts(slot), self._which, self._index[:, EPISODE])

    def of_steps(self, slot: Slot, steps: Array) -> Cells:
        """Each row's `steps`, row after row."""
        entries = self._index[:, [ENTRY]] + (steps - self.steps)
        return gathered(self._parts(slot), self._which.repeat(steps.shape[1]), entries.ravel())

    def _parts(self, slot: Slot) -> list[Cells]:
        return [block.cells[slot] for block in self._blocks]
