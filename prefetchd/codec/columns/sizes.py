"""The sizes that columns are weighed by, from records that are held or only outlined."""

import numpy as np

from ..example import BYTES, STEPS
from ..outline import Outline
from .base import Sizes
from .cells import Cells


def sizes_of_cells(cells: Cells, in_lists: bool) -> Sizes:
    counts, nbytes, most_steps = cells.counts, cells.nbytes(), 1
    if in_lists:
        most_steps = int(cells.counts.max(initial=0))
        cells = cells.take(np.flatnonzero(cells.kinds == STEPS).tolist()).steps()

    def first_string() -> bytes:
        rows = np.flatnonzero((cells.kinds == BYTES) & (cells.counts == 1))[:1].tolist()
        return b"".join(cells.take(rows).strings())

    return Sizes(counts, nbytes, int(cells.counts.max(initial=0)), most_steps, first_string)


def sizes_of_outline(outline: Outline | None, in_lists: bool) -> Sizes:
    _, values, nbytes, steps, most_values, head, _ = outline or Outline(steps=0)
    counts = np.array([steps if in_lists else values])
    return Sizes(counts, np.array([nbytes]), most_values, steps, lambda: head)
