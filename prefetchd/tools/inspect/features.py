"""Describes each stored feature of a sample, and finds the spec that would read it."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...codec import example, sortedness
from ...codec.arrays import Array, Batch, object_array
from ...codec.columns.by_spec import column_for
from ...codec.columns.cells import CellFinder, Cells
from ...codec.example import ABSENT, BYTES, DTYPE_OF_KIND, FLOAT, INT, STEPS, StoredName
from ...codec.records import Records
from ...codec.specs import FeatureList, Features, Fixed, Spec
from ...codec.summary import Summary, Tally
from .strings import guess

_MOST_CELLS = 1 << 21
_SORTING_GROUPS, _SORTING_ROWS = 16, 64


@dataclass
class Feature:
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


def describe_features(
    records: Records, summary: Summary, notes: list[str]
) -> tuple[list[Feature], Features]:
    inferred = summary.features()
    described: dict[StoredName, Feature] = {}
    features: Features = {}
    # Numbers go first, since they may state the shape of raw pixels.
    stored_names = sorted(
        summary.tallies,
        key=lambda stored_name: (summary.tallies[stored_name].kind == BYTES, stored_name),
    )
    for stored_name, cells in _cells(records, stored_names):
        tally, name = (
            summary.tallies[stored_name],
            example.column_name(stored_name, summary.tallies),
        )
        described[stored_name] = feature = _measure(stored_name, tally, cells)
        spec = inferred[name]
        if tally.kind == BYTES and (
            strings := [value for _, value in strings_by_row(stored_name, cells)]
        ):
            guessed = guess(strings, _stated_sides(list(described.values())))
            sizes = list(map(len, strings))
            feature.sizes, feature.seems = (min(sizes), max(sizes)), guessed.seems
            feature.holds_images = guessed.are_images
            spec = _refined(spec, guessed.spec)
        kinds = set(np.unique((cells.steps() if stored_name.in_lists else cells).kinds).tolist())
        if len(seen := sorted(DTYPE_OF_KIND[kind] for kind in kinds & DTYPE_OF_KIND.keys())) > 1:
            notes.append(
                f"No spec fits {stored_name.key!r}, which holds both {' and '.join(seen)}."
            )
        else:
            features[name] = spec
    return [described[stored_name] for stored_name in sorted(described)], _without_collisions(
        features
    )


def _cells(
    records: Records, stored_names: Sequence[StoredName]
) -> Iterator[tuple[StoredName, Cells]]:
    step = max(1, _MOST_CELLS // len(records))
    for at in range(0, len(stored_names), step):
        yield from CellFinder(stored_names[at : at + step]).find(records)[0].items()


def _measure(stored_name: StoredName, tally: Tally, cells: Cells) -> Feature:
    lengths = (min(tally.fewest, tally.most), tally.most)
    kind = DTYPE_OF_KIND.get(tally.kind)
    feature = Feature(stored_name.key, stored_name.in_lists, kind, tally.records, lengths)
    if stored_name.in_lists:
        steps = cells.counts[cells.kinds != ABSENT]
        feature.steps, cells = (int(steps.min()), int(steps.max())), cells.steps()
    if kind in (None, "bytes"):
        return feature
    if not (is_kind := cells.kinds == tally.kind).all():
        cells = cells.take(np.flatnonzero(is_kind).tolist())
    values: Any = np.empty(int(cells.counts.sum()), kind)
    cells.numbers(values, None)
    if tally.kind == FLOAT:
        is_nan = np.isnan(values)
        values, feature.nans = values[~is_nan], int(is_nan.sum())
    if len(values):
        feature.range = (plain_number(values.min()), plain_number(values.max()))
    return feature


def plain_number(value: Any) -> float:
    """A float32 by its shortest digits, so that 0.1 does not become 0.10000000149."""
    return float(str(value)) if isinstance(value, np.floating) else int(value)


def _stated_sides(features: Sequence[Feature]) -> list[tuple[int, int]]:
    def constants(ending: str) -> list[int]:
        ranges = (
            f.range for f in features if f.kind == "int64" and f.name.lower().endswith(ending)
        )
        return [int(ends[0]) for ends in ranges if ends and ends[0] == ends[1] > 0][:4]

    return [(height, width) for height in constants("height") for width in constants("width")]


def _refined(spec: Spec, one_string: Spec | None) -> Spec:
    if isinstance(spec, FeatureList):
        return dataclasses.replace(spec, spec=_refined(spec.spec, one_string))
    return one_string if one_string and spec == Fixed("bytes") else spec


def _without_collisions(features: Features) -> Features:
    """Renames a feature whose name is also that of another's offsets or lengths."""
    taken: set[str] = set()
    renamed: Features = {}
    for stored, spec in sorted(features.items()):
        name = stored
        while taken & (columns := column_for(name, spec).blanks.keys()):
            name += "_"
        taken |= columns
        renamed[name] = (
            spec if name == stored else dataclasses.replace(spec, key=spec.key or stored)
        )
    return renamed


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
