"""Finds a column of classes by which records are sorted.

In shuffled data, two records share a class as often if they are neighbours as if they lie far
apart. In sorted data, neighbours share one much more often.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Array, Batch

_MOST_COLUMNS = 32
_MOST_ROWS = 64
_LEAST_GROUPS = 8
# Values are counted in this many bins. Those that collide only make sorting look milder.
_BINS = 256
# Larger numbers are ids or times, and longer strings are content.
_NOT_A_CLASS = 1 << 20
_LONGEST_CLASS_NAME = 64
# By how much neighbours must match more often: as a ratio, a difference, and in standard errors.
_LEAST_RATIO, _LEAST_EXCESS, _LEAST_ERRORS = 1.5, 0.04, 7

_CLASS_NAME = re.compile(r"label|class|categor|target", re.IGNORECASE)
_ID_OR_TIME_NAME = re.compile(
    r"(?<![a-z])(u?u?id|index|idx|ts|time|date|day|hour|month|year)(?![a-z])|timestamp|datetime",
    re.IGNORECASE,
)
_DATE_OR_TIME = re.compile(rb"(19|20)\d\d[-/]?[01]\d|1\d{9}")


class ClassCounts(NamedTuple):
    """How often each value comes in a group of neighbouring records. Arrays have a row a column."""

    rows: int
    bins: Array
    matches: Array  # ordered pairs of rows with one value, each row with itself among them
    are_classes: Array


def class_columns(names: Iterable[str]) -> list[str]:
    """Those of these columns whose names allow that they hold classes, the likeliest first."""
    allowed = (n for n in names if _CLASS_NAME.search(n) or not _ID_OR_TIME_NAME.search(n))
    return sorted(allowed, key=lambda name: not _CLASS_NAME.search(name))[:_MOST_COLUMNS]


def count_classes(group: Batch, names: Sequence[str]) -> ClassCounts:
    """Each of the columns `names` has one integer or one bytes value a row."""
    step = max(1, len(group[names[0]]) // _MOST_ROWS)
    chosen = slice(0, step * _MOST_ROWS, step)
    codes = np.array([_codes(group[name][chosen].ravel()) for name in names], np.int64)
    cells = codes % _BINS + _BINS * np.arange(len(names))[:, None]
    bins = np.bincount(cells.ravel(), minlength=_BINS * len(names)).reshape(-1, _BINS)
    are_classes = (codes.min(1) > -_NOT_A_CLASS) & (codes.max(1) < _NOT_A_CLASS)
    return ClassCounts(codes.shape[1], bins, (bins * bins).sum(1), are_classes)


def sorted_column(groups: Sequence[ClassCounts], names: Sequence[str]) -> str | None:
    """The first of `names` that is sorted beyond doubt. `groups` are spread evenly in the data."""
    rows, squares = sum(group.rows for group in groups), sum(group.rows**2 for group in groups)
    near_pairs, far_pairs = squares - rows, rows**2 - squares
    if len(groups) < _LEAST_GROUPS or not near_pairs:
        return None
    matches = np.sum([group.matches for group in groups], axis=0)
    bins = np.sum([group.bins for group in groups], axis=0)
    near, far = (matches - rows) / near_pairs, ((bins * bins).sum(1) - matches) / far_pairs
    # The second term allows for the few chance matches among very many classes.
    error = np.sqrt(2 * far * (1 - far) / near_pairs) + 2 / near_pairs
    is_sorted = (
        np.all([group.are_classes for group in groups], axis=0)
        & (near >= _LEAST_RATIO * far)
        & (near - far >= np.maximum(_LEAST_EXCESS, _LEAST_ERRORS * error))
    )
    return names[int(is_sorted.argmax())] if is_sorted.any() else None


def sorted_warning(name: str) -> str:
    return (
        f"The records seem to be sorted by {name!r}. shuffle=True mixes only nearby records, so a "
        'batch may hold few of its values, which harms training. Use shuffle="global" (for '
        "uncompressed files), or shuffle the files once with `prefetchd convert --shuffle`."
    )


def _codes(values: Array) -> Array | list[int]:
    if not values.dtype.hasobject:
        return values
    return [
        _NOT_A_CLASS
        if len(value) > _LONGEST_CLASS_NAME or _DATE_OR_TIME.match(value)
        else zlib.crc32(value) % _BINS
        for value in values
    ]
