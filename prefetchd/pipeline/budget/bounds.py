"""The most that some of a source's records can weigh together, in each way of choosing them."""

import math

import numpy as np

from ...codec.arrays import Array


def heaviest(weights: Array, count: int) -> float:
    """Any `count` of them."""
    return float(np.sort(weights)[-count:].sum(dtype=float))


def consecutive(weights: Array, count: int) -> float:
    """`count` in a row, which may wrap round."""
    count = min(count, len(weights))
    sums = np.cumsum(np.concatenate([weights, weights[:count]]), dtype=float)
    return float((sums[count:] - sums[:-count]).max())


def interleaved(weights: Array, count: int, lanes: int, file_records: int) -> Array:
    """The heaviest records that about `count` can be, if they come in turn from some files."""
    length = max(1, min(count // (2 * lanes), file_records))
    starts = np.arange(0, len(weights), length)
    is_taken = np.zeros(len(starts), bool)
    is_taken[np.argsort(np.add.reduceat(weights, starts))[-math.ceil(count / length) - 1 :]] = True
    return np.compress(np.repeat(is_taken, length)[: len(weights)], weights)


def drawn(weights: Array, count: int, odds: float) -> float:
    """`count` at random. They weigh more in one of `odds` draws at most, by Chernoff's bound."""
    if not (largest := float(weights.max())):
        return 0
    below = weights / largest - 1
    bound = min(
        count + (count * math.log(np.exp(slope * below).mean()) + math.log(odds)) / slope
        for slope in np.geomspace(0.02, 80, 24).tolist()
    )
    return min(bound * largest, heaviest(weights, count))
