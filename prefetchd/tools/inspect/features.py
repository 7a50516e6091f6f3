"""Describes each stored feature of a sample."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...codec import sortedness
from ...codec.arrays import Array, Batch, object_array
from ...codec.columns.cells import CellFinder, Cells
from ...codec.example import ABSENT, BYTES, DTYPE_OF_KIND, FLOAT, INT, STEPS, StoredName
from ...codec.records import Records
from ...codec.summary import Summary
from ...codec.tally import Tally
from .boxes import may_be_side
from .guess import Guess
from .stated_shapes import MOST_AXES, may_state_axes, stated_shapes
from .strings import guess

_MOST_CELLS = 1 << 21
_SORTING_GROUPS, _SORTING_ROWS = 16, 64


@dataclass
class SampledFeature:
    """One stored feature over the sample. A pair is the least and the most."""

    name: str
    is_list: bool  # one of a SequenceExample's feature lists
    kind: str | None  # "int64", "float32" or "bytes"; None if no record gives it one
    present: int  # records that have its key
    lengths: tuple[int, int]  # values in a record, or in a step of a list
    steps: tuple[int, int] | None = None
    range: tuple[float, float] | None = None
    nans: int = 0
    sizes: tuple[int, int] | None = None  # of its strings
    seems: str | None = None
    holds_images: bool = False


@dataclass
class Evidence:
    """What the choice of a feature's spec rests on."""

    feature: SampledFeature
    kinds: list[str]  # all that its values have
    counts_crc: int  # of how many values each record has, to find features that go together
    is_always_there: bool  # as a list of its kind, if perhaps an empty one
    is_optional_scalar: bool  # one value or no list at all, as a default needs
    guess: Guess | None = None  # for strings
    rows: tuple[int, ...] = ()  # each string's record
    values: Array | None = None  # for what may be a side of boxes


def describe_features(records: Records, summary: Summary) -> dict[StoredName, Evidence]:
    tallies = summary.tallies
    described: dict[StoredName, Evidence] = {}
    axes: dict[str, Array] = {}
    # Numbers go first, since they may state the shape of raw pixels.
    stored_names = sorted(tallies, key=lambda name: (tallies[name].kind == BYTES, name))
    for stored_name, cells in _cells(records, stored_names):
        tally, key = tallies[stored_name], stored_name.key
        described[stored_name] = found = _gather(stored_name, tally, cells)
        if tally.kind == BYTES:
            _guess_strings(found, strings_by_row(stored_name, cells), axes)
        elif stored_name.in_lists or len(found.kinds) > 1:
            continue
        elif tally.kind == FLOAT and may_be_side(key):
            found.values = _numbers(cells, FLOAT)
        elif tally.kind == INT and 0 < tally.most <= MOST_AXES and may_state_axes(key):
            full = np.flatnonzero(cells.counts == tally.most)
            axes[key] = np.full((len(records), tally.most), -1)
            axes[key][full] = _numbers(cells.take(full.tolist()), INT).reshape(-1, tally.most)
    return dict(sorted(described.items()))


def _gather(stored_name: StoredName, tally: Tally, cells: Cells) -> Evidence:
    kinds = np.unique((cells.steps() if stored_name.in_lists else cells).kinds).tolist()
    has_list = cells.kinds == tally.kind
    return Evidence(
        _measure(stored_name, tally, cells),
        kinds=sorted(DTYPE_OF_KIND[kind] for kind in kinds if kind in DTYPE_OF_KIND),
        counts_crc=zlib.crc32(cells.counts.tobytes()),
        is_always_there=bool(has_list.all()),
        is_optional_scalar=tally.most == 1 and bool((cells.counts == has_list).all()),
    )


def _guess_strings(
    found: Evidence, strings: Sequence[tuple[int, bytes]], axes: Mapping[str, Array]
) -> None:
    if not strings:
        return
    feature, (rows, values) = found.feature, zip(*strings, strict=True)
    shapes = stated_shapes(feature.name, axes, np.array(rows))
    if feature.is_list:  # whose steps cannot take an axis from the record's features
        shapes = (shape for shape in shapes if (shape.axes == shape.axes[0]).all())
    found.guess, found.rows = guess(values, feature.name, shapes), rows
    feature.sizes = (min(map(len, values)), max(map(len, values)))
    feature.seems, feature.holds_images = found.guess.seems, found.guess.are_images


def _cells(
    records: Records, stored_names: Sequence[StoredName]
) -> Iterator[tuple[StoredName, Cells]]:
    step = max(1, _MOST_CELLS // len(records))
    for at in range(0, len(stored_names), step):
        yield from CellFinder(stored_names[at : at + step]).find(records)[0].items()


def _measure(stored_name: StoredName, tally: Tally, cells: Cells) -> SampledFeature:
    lengths = (min(tally.fewest, tally.most), tally.most)
    kind = DTYPE_OF_KIND.get(tally.kind)
    feature = SampledFeature(stored_name.key, stored_name.in_lists, kind, tally.records, lengths)
    if stored_name.in_lists:
        steps = cells.counts[cells.kinds != ABSENT]
        feature.steps, cells = (int(steps.min()), int(steps.max())), cells.steps()
    if kind in (None, "bytes"):
        return feature
    values = _numbers(cells, tally.kind)
    if tally.kind == FLOAT:
        is_nan = np.isnan(values)
        values, feature.nans = values[~is_nan], int(is_nan.sum())
    if len(values):
        feature.range = (plain_number(values.min()), plain_number(values.max()))
    return feature


def _numbers(cells: Cells, kind: int) -> Array:
    """All those of one kind, end to end."""
    if not (is_kind := cells.kinds == kind).all():
        cells = cells.take(np.flatnonzero(is_kind).tolist())
    values = np.empty(int(cells.counts.sum()), DTYPE_OF_KIND[kind])
    cells.numbers(values, None)
    return values


def plain_number(value: Any) -> float:
    """A float32 by its shortest digits, so that 0.1 does not become 0.10000000149."""
    return float(str(value)) if isinstance(value, np.floating) else int(value)


def sorted_feature(records: Records, summary: Summary) -> str | None:
    """A feature of classes by which the records are sorted."""
    kinds = {
        stored_name.key: tally.kind
        for stored_name, tally in summary.tallies.items()
        if not stored_name.in_lists
        and tally.kind in (INT, BYTES)
        and tally.most == 1
        and 2 * tally.records > len(records)
    }
    names = sortedness.class_columns(kinds)
    if not names or len(records) < _SORTING_GROUPS:
        return None
    finder, groups = CellFinder([StoredName(name) for name in names]), []
    for rows in np.array_split(np.arange(len(records)), _SORTING_GROUPS):
        found, _ = finder.find(records[rows[:: max(1, len(rows) // _SORTING_ROWS)]])
        group: Batch = {name: _scalars(found[StoredName(name)], kinds[name]) for name in names}
        groups.append(sortedness.count_classes(group, names))
    return sortedness.sorted_column(groups, names)


def _scalars(cells: Cells, kind: int) -> Array:
    """Each record's one value, or a blank."""
    rows = np.flatnonzero((cells.kinds == kind) & (cells.counts == 1))
    present = cells.take(rows.tolist())
    if kind == BYTES:
        column = np.full(len(cells.counts), b"", object)
        column[rows] = object_array(present.strings())
    else:
        column, numbers = np.full(len(cells.counts), -1), np.empty(len(rows), np.int64)
        present.numbers(numbers, None)
        column[rows] = numbers
    return column


def strings_by_row(stored_name: StoredName, cells: Cells) -> list[tuple[int, bytes]]:
    """All of a feature's strings, each with the row of its record."""
    rows = np.arange(len(cells.counts))
    if stored_name.in_lists:
        rows = rows.repeat(cells.counts * (cells.kinds == STEPS))
        cells = cells.steps()
    chosen = np.flatnonzero(cells.kinds == BYTES)
    owners = rows[chosen].repeat(cells.counts[chosen]).tolist()
    return list(zip(owners, cells.take(chosen.tolist()).strings(), strict=True))


def is_plausible_name(key: str) -> bool:
    """Many another message parses as an Example, with no features or with nonsense for names."""
    return bool(key) and key.isprintable()
