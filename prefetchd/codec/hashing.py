"""Randomness as arithmetic on counters, the same on every machine and NumPy version.

Saved states depend on every bit of this. `native/order.c` has the same functions.
"""

from typing import TypeVar

from .arrays import Array

# A Python int, or an array of uint64.
Bits = TypeVar("Bits", int, Array)

_GOLDEN = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1


def scramble(x: Bits) -> Bits:
    """SplitMix64's finaliser."""
    x = x & _MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _MASK
    return x ^ x >> 31


def draw(key: int, counter: Bits) -> Bits:
    """The 64 random bits at `counter` in the stream that `key` names."""
    bits: Bits = scramble(counter * _GOLDEN + key)
    return bits


def below(key: int, counter: Bits, bound: Bits | int) -> Bits:
    """A random number under `bound`, which is at most 2^32."""
    return (draw(key, counter) >> 32) * bound >> 32


def derive(key: int, *parts: int) -> int:
    """A key of its own for each sequence of `parts`."""
    for part in parts:
        key = draw(scramble(key), part + 1)
    return key
