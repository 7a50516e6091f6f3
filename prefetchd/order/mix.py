"""`Mix`: which source each position of one endless sequence draws on."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..codec.arrays import Array
from ..codec.hashing import Bits
from .frozen import LARGEST_MIX_DENOMINATOR


class Draws(NamedTuple):
    """Which rows of a run of records come from one source, and the number of each in it."""

    source: int
    rows: Array
    numbers: Array


class MixOrder:
    """Each source takes its proportion, evenly spaced, of the positions that those before left."""

    def __init__(self, weights: Sequence[float]) -> None:
        total = math.fsum(weights)
        self.fractions = [weight / total for weight in weights]
        exact = [Fraction(weight) for weight in weights]
        rests = reversed(list(itertools.accumulate(reversed(exact))))
        self.proportions = [
            (weight / rest).limit_denominator(LARGEST_MIX_DENOMINATOR)
            for weight, rest in zip(exact, rests, strict=True)
        ]

    def counts(self, position: int) -> list[int]:
        """How many records each source has given before `position`."""
        counts = []
        for proportion in self.proportions:
            counts.append(_drawn(position, proportion)[0])
            position -= counts[-1]
        return counts

    def draws(self, positions: Array) -> list[Draws]:
        """Of each source that `positions` draw on. The numbers count on across its cycles."""
        draws, rows = [], np.arange(len(positions))
        for source, proportion in enumerate(self.proportions):
            before, is_next = _drawn(positions, proportion)
            positions = positions - before
            if len(ours := is_next.nonzero()[0]):
                draws.append(Draws(source, rows[ours], before[ours]))
                rows, positions = rows[~is_next], positions[~is_next]
        return draws


def _drawn(count: Bits, proportion: Fraction) -> tuple[Bits, Bits]:
    """`count * proportion`, rounded, and whether one more would raise it."""
    top, bottom = proportion.numerator, proportion.denominator
    # In two parts, so that int64 does not overflow.
    whole = count // bottom
    scaled = (count - whole * bottom) * top + bottom // 2
    part = scaled // bottom
    return whole * top + part, scaled + top >= (part + 1) * bottom
