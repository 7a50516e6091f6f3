"""The sizes that columns are weighed by, from records that are held or only outlined."""

from collections.abc import Callable

import numpy as np

from ..arrays import Array
from ..example import BYTES
from ..outline import Outline
from .base import FeatureSizes
from .cells import Cells


def sizes_of_cells(cells: Cells, in_lists: bool) -> FeatureSizes:
    counts, nbytes, most_steps = cells.counts, cells.nbytes(), 1
    owners = np.arange(len(counts))  # of each cell, or step
    if in_lists:
        most_steps = int(cells.counts.max(initial=0))
        cells, owners = cells.steps(), owners.repeat(counts)

    def by_record(owners: Array, amounts: Array | list[int]) -> Array:
        return np.bincount(owners, amounts, len(counts)).astype(np.int64)

    def first_string() -> bytes:
        rows = np.flatnonzero((cells.kinds == BYTES) & (cells.counts > 0))[:1]
        return cells.take(rows).steps().take([0]).strings()[0] if len(rows) else b""

    def sum_over_strings(measure: Callable[[memoryview], int]) -> Array:
        rows = np.flatnonzero(cells.kinds == BYTES)
        amounts = list(map(measure, cells.take(rows).steps().views()))
        return by_record(owners[rows].repeat(cells.counts[rows]), amounts)

    values, most_values = by_record(owners, cells.counts), int(cells.counts.max(initial=0))
    readers = first_string, sum_over_strings, sum_over_strings
    return FeatureSizes(counts, nbytes, values, most_values, most_steps, *readers)


def sizes_of_outline(outline: Outline | None, in_lists: bool) -> FeatureSizes:
    """All of its strings are taken to be like the start of the first."""
    _, values, nbytes, steps, most_values, head, _ = outline or Outline(steps=0)
    return FeatureSizes(
        np.array([steps if in_lists else values]),
        np.array([nbytes]),
        np.array([values]),
        most_values,
        steps,
        lambda: head,
        lambda measure: nbytes * measure(head) // len(head) if head else nbytes,
        lambda measure: values * measure(head),
    )
