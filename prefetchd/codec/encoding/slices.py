"""An `InputColumn`'s values, made a slice at a time so that a large batch is never copied."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array


class LazyValues:
    """`make(start, stop)` gives those of `count` values."""

    def __init__(self, count: int, make: Callable[[int, int], Any]) -> None:
        self._count = count
        self._make = make
        empty = np.empty(0, object) if isinstance(none := make(0, 0), list) else none
        self.dtype, self.shape = empty.dtype, (count, *empty.shape[1:])

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: slice) -> Any:
        start, stop, _ = rows.indices(self._count)
        return self._make(start, max(start, stop))


def edges_of(counts: Array) -> Array:
    return np.append(0, counts.cumsum())


def places_in_runs(starts: Array, counts: Array) -> Array:
    edges = edges_of(counts)
    places: Array = np.arange(edges[-1]) + np.repeat(starts - edges[:-1], counts)
    return places


def runs(values: Any, starts: Array, counts: Array, axes: int = 1) -> LazyValues:
    """Ascending runs of `values`, end to end. The first `axes` of an array count as one."""
    edges = edges_of(counts)

    def make(start: int, stop: int) -> Any:
        first, after = int(edges.searchsorted(start, "right")) - 1, int(edges.searchsorted(stop))
        bounds = edges[first : max(first, after) + 1]
        cut = bounds.clip(start, stop)
        places = places_in_runs(starts[first:after] + (cut - bounds)[:-1], np.diff(cut))
        if axes > 1:
            if not len(places):
                return np.empty((0, *values.shape[axes:]), values.dtype)
            return values[np.unravel_index(places, values.shape[:axes])]
        low, high = (int(places[0]), int(places[-1]) + 1) if len(places) else (0, 0)
        some = values[low:high]
        if isinstance(some, np.ndarray):
            return some if len(some) == len(places) else some[places - low]
        return [some[place] for place in (places - low).tolist()]

    return LazyValues(int(edges[-1]), make)
