"""Seeded permutations. `native/order.c` has their twins, and saved states depend on both."""

import math

import numpy as np

from .. import native
from ..codec.arrays import Array
from ..codec.hashing import below, draw
from .frozen import FEISTEL_ROUNDS, MOST_SORTED_ITEMS


class Permutation:
    """Of `range(total)`. A large one is computed on demand, in no memory."""

    def __init__(self, total: int, key: int) -> None:
        self._total = total
        self._key = key
        self._table: Array | None = None
        if total <= MOST_SORTED_ITEMS:
            self._table = np.argsort(draw(key, np.arange(total, dtype=np.uint64)), kind="stable")

    def __call__(self, positions: Array) -> Array:
        if self._table is not None:
            found: Array = self._table[positions]
            return found
        side = math.isqrt(self._total - 1) + 1
        if native.enabled():
            values = positions.astype(np.int64)
            native.ext.permute(values, self._total, side, self._key)
            return values
        values, outside = positions.astype(np.uint64), np.arange(len(positions))
        while len(outside):
            left, right = np.divmod(values[outside], np.uint64(side))
            for turn in range(FEISTEL_ROUNDS):
                offsets = below(self._key, right * FEISTEL_ROUNDS + turn, side)
                left, right = right, (left + offsets) % side
            values[outside] = left * side + right
            outside = outside[values[outside] >= self._total]
        return values.astype(np.int64)


def shuffle_refs(refs: Array, key: int) -> None:
    """Fisher and Yates's shuffle, in place."""
    if native.enabled():
        native.ext.shuffle(refs, key)
        return
    rows = np.arange(len(refs), dtype=np.uint64)
    order = list(range(len(refs)))
    for row, other in enumerate(below(key, rows, rows + 1).tolist()):
        order[row], order[other] = order[other], order[row]
    refs[:] = refs[order]
