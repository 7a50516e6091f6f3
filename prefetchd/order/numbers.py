"""Ascending record numbers, which may repeat. A range stands for them without holding any."""

import bisect

import numpy as np

from ..codec.arrays import Array

Numbers = range | Array


def as_array(numbers: Numbers) -> Array:
    if isinstance(numbers, range):
        return np.arange(numbers.start, numbers.stop, numbers.step, dtype=np.int64)
    return numbers


def taken(numbers: Numbers, places: Numbers) -> Numbers:
    """`numbers[places]`. An array of places may be in any order."""
    if isinstance(places, range):
        return numbers[places.start : places.stop : places.step]
    return numbers.start + numbers.step * places if isinstance(numbers, range) else numbers[places]


def shifted(numbers: Numbers, by: int) -> Numbers:
    if isinstance(numbers, range):
        return range(numbers.start + by, numbers.stop + by, numbers.step)
    return numbers + by


def count_below(numbers: Numbers, bound: int) -> int:
    if isinstance(numbers, range):
        return bisect.bisect_left(numbers, bound)
    return int(numbers.searchsorted(bound))


def counts_below(numbers: Numbers, bounds: Array) -> Array:
    if isinstance(numbers, range):
        counts: Array = -((numbers.start - bounds) // numbers.step)
        return counts.clip(0, len(numbers))
    return numbers.searchsorted(bounds)


def runs(ascending: Array, widest_gap: int = 0) -> list[slice]:
    """The places of each run of numbers that are equal, or at most `widest_gap` apart."""
    cuts = (np.flatnonzero(np.diff(ascending) > widest_gap) + 1).tolist()
    return list(map(slice, [0, *cuts], [*cuts, len(ascending)]))


def simplest(numbers: Numbers) -> Numbers:
    """One form for equal numbers: a range wherever they are evenly spaced."""
    if not len(numbers):
        return range(0)
    first, last = int(numbers[0]), int(numbers[-1])
    step = int(numbers[1]) - first if len(numbers) > 1 else 1
    if isinstance(numbers, range) or (step and (np.diff(numbers) == step).all()):
        return range(first, last + 1, step)
    return numbers
