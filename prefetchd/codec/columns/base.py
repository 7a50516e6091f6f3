"""What every kind of column has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..arrays import Allocator, Array, Batch, object_array
from ..example import ABSENT, BYTES, DTYPE_OF_KIND, UNSET, StoredName
from ..records import Records
from .cells import Cells, NativeField

T = TypeVar("T")

POINTER_BYTES = 8
MISSING = "the record has no such feature"
ONE_A_STEP = "; in a FeatureList, the spec reads each as a step"


# `map`, or one that makes its calls on several threads.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


class Rows(NamedTuple):
    """The records that a column is being built for."""

    records: Records
    allocator: Allocator
    # Random choices for a row follow from the batch's `key` and the row's place in the batch.
    key: int
    places: Array | range
    mapper: Mapper = map
    # Of these rows, for the column's `companions`.
    cells: Mapping[StoredName, Cells] = {}


class DirectFill(NamedTuple):
    """How the C parser can fill a column by itself."""

    field: NativeField
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class FeatureSizes(NamedTuple):
    """A feature in some records, as far as a column's size depends on it."""

    counts: Array  # of each record's values, or steps
    nbytes: Array  # that each record stores
    values: Array  # in each record, all its steps together
    most_values: int = 1  # in a record, or in a step of a feature list
    most_steps: int = 1
    first_string: Callable[[], bytes] = bytes  # or its start
    # Adds up a measure of strings for each record.
    sum_over_strings: Callable[[Callable[[bytes | memoryview], int]], Array | int] = lambda _: 0
    # The same, for a measure that a string's start tells in full.
    sum_over_headers: Callable[[Callable[[bytes | memoryview], int]], Array | int] = lambda _: 0
    companions: Mapping[StoredName, "FeatureSizes"] = {}


class ColumnWeight(NamedTuple):
    """What a column takes of a batch."""

    own: Array | int  # the bytes that each record brings
    # Every row takes their product besides, where each is the greatest over the batch.
    factors: tuple[int, ...]


class UnfitRows(Exception):
    """Some rows do not fit a column's spec. `causes` says why, by row."""

    def __init__(self, causes: dict[int, str]) -> None:
        self.causes = causes


class Column(ABC):
    """Builds the arrays that one spec stands for."""

    direct: DirectFill | None = None
    # Whether a row takes so long that batches should be built one by one, on several threads.
    is_slow = False
    # Whether a record may lack the feature.
    is_optional = False
    # The bytes of a row, where the spec alone tells.
    row_bytes = 0
    # Whether its size depends on the records, so that only `weigh` tells.
    varies = True
    # Whether a few stored bytes may stand for any amount, so that no sample of sizes tells.
    expands = False
    # The features that it reads besides its own. `build` finds them in `rows.cells`.
    companions: tuple[StoredName, ...] = ()
    # Among those, the image's that it is `like`.
    followed: tuple[StoredName, ...] = ()
    # What it reads, and how many of those make a step of a plain feature. 0 if that varies.
    kind = BYTES
    values_a_step = 1

    def __init__(self, name: str, stored_name: StoredName | None) -> None:
        self.name = name
        self.stored_name = stored_name
        # Each array's name, and what fills a row of it that has no record.
        self.blanks: dict[str, Any] = {name: 0}

    @property
    def stored_names(self) -> tuple[StoredName, ...]:
        """Every feature that it reads."""
        return (self.stored_name, *self.companions) if self.stored_name else self.companions

    def link(self, columns: Mapping[str, "Column"]) -> None:  # noqa: B027
        """Shows it the batch's columns, once and before any `build`. It may add `companions`."""

    @abstractmethod
    def build(self, cells: Cells, rows: Rows) -> Batch:
        """The arrays named in `blanks`, or `UnfitRows`."""

    def weigh(self, sizes: FeatureSizes) -> ColumnWeight:
        """This suits a column that holds a copy of what is stored."""
        return ColumnWeight(sizes.nbytes if self.varies else 0, (self.row_bytes or POINTER_BYTES,))

    def lengths(self, cells: Mapping[StoredName, Cells]) -> Array:
        """Of each row's list, for `bucket_by`."""
        assert self.stored_name
        return cells[self.stored_name].counts

    def only_row(self, batch: Batch) -> dict[str, Any]:
        """This column's values in a batch of one record."""
        return {name: batch[name][0] for name in self.blanks}

    def spread(self, batch: Batch, places: Array, size: int, allocator: Allocator) -> None:
        """Moves this column's rows to `places` among `size`, and leaves the others blank."""
        for name, blank in self.blanks.items():
            wide = filled(allocator, (size, *batch[name].shape[1:]), batch[name].dtype, blank)
            wide[places] = batch[name]
            batch[name] = wide


def filled(allocator: Allocator, shape: tuple[int, ...], dtype: np.dtype[Any], value: Any) -> Array:
    array = allocator.empty(shape, dtype)
    if dtype.hasobject:
        array.reshape(-1)[:] = object_array([value])  # which may be an array itself
    else:
        array.fill(np.zeros((), dtype)[()] if value == 0 else value)
    return array


def refuse(rows: Iterable[int] | Array, cause: Callable[[int], str]) -> None:
    """Raises `UnfitRows` if there are any `rows`, which may be a mask."""
    if isinstance(rows, np.ndarray):
        rows = np.flatnonzero(rows).tolist() if rows.any() else []
    if causes := {row: cause(row) for row in rows}:
        raise UnfitRows(causes)


def for_each_row(function: Callable[[int], T], rows: Iterable[int]) -> list[T]:
    """The results, or `UnfitRows` for the rows that raise `ValueError`."""
    results, causes = [], {}
    for row in rows:
        try:
            results.append(function(row))
        except ValueError as error:
            causes[row] = str(error)
    refuse(causes, causes.__getitem__)
    return results


def check_kinds(cells: Cells, kind: int, optional: bool) -> Array | None:
    """Refuses cells of another kind. Returns the mask of those with none, if there are any."""
    other: Array = cells.kinds != kind
    if not other.any():
        return None
    empty: Array = (cells.kinds == ABSENT) | (cells.kinds == UNSET)

    def cause(row: int) -> str:
        found = int(cells.kinds[row])
        if found == ABSENT:
            return MISSING
        if found == UNSET:
            return "the feature holds no list of values, and its spec has no default"
        return f"it holds {DTYPE_OF_KIND[found]} values, but its spec needs {DTYPE_OF_KIND[kind]}"

    refuse(other & ~empty if optional else other, cause)
    return empty


def check_one_string(cells: Cells) -> None:
    check_kinds(cells, BYTES, optional=False)
    refuse(
        cells.counts != 1,
        lambda row: (
            f"it holds {cells.counts[row]} strings, but its spec needs exactly one"
            + ONE_A_STEP * bool(cells.counts[row])
        ),
    )
