"""`inspect`: what a data set holds, and the features that would load it."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..codec import example, sortedness
from ..codec.arrays import Array, Batch, object_array
from ..codec.columns.by_spec import column_for
from ..codec.columns.cells import CellFinder, Cells
from ..codec.example import ABSENT, BYTES, DTYPE_OF_KIND, FLOAT, INT, Slot
from ..codec.records import SIZE, Records
from ..codec.specs import (
    MAX_FEATURES,
    EncodedImage,
    FeatureList,
    Features,
    Fixed,
    Payload,
    Spec,
)
from ..codec.summary import Summary, Tally
from ..errors import DataError
from ..storage.filesystems.base import File, StorageOptions
from ..storage.sources.base import spread_over
from ..storage.sources.tfrecords import TFRecords
from ..storage.tfrecord.compression import Compression
from ..storage.tfrecord.discovery import Paths
from . import contents, pieces
from .head import is_plausible_name
from .sampling import strings_by_row, take_sample

_MOST_CELLS = 1 << 21
_FILES_ASKED = 16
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


@dataclass
class Inspection:
    files: list[File]
    size: int | None  # None for a pipe
    compression: list[Compression]  # each that was seen
    records: int
    is_estimate: bool
    sampled_records: int
    is_sample: bool  # whether only some of the records were read
    record_bytes: tuple[int, int, int] | None  # the least, the mean and the most
    kind: str | None  # "Example", "SequenceExample" or "other"
    contents: list[Feature]
    features: Features
    classes: list[str] | None
    notes: list[str]
    faults: list[DataError]
    passed_over: list[str] = dataclasses.field(default_factory=list)  # files and folders


def inspect(
    source: Paths, *, compression: str | None = "auto", storage_options: StorageOptions = None
) -> Inspection:
    """Reads all of a data set under 32 MB, and a sample of a larger one."""
    data, selection = pieces.open_data(source, compression, storage_options)
    return dataclasses.replace(examine(data), passed_over=list(selection.passed_over))


def examine(data: TFRecords) -> Inspection:
    sample = take_sample(data)
    if sample.faults.count and not len(sample.records):
        raise sample.faults.listed[0]
    summary, records = Summary(), sample.records
    others = summary.add_records(records)
    if len(summary.tallies) > MAX_FEATURES:
        raise DataError(f"there are over {MAX_FEATURES} features", data.shards[0].file.name)
    is_other = all(
        tally.kind not in DTYPE_OF_KIND and not is_plausible_name(slot.key)
        for slot, tally in summary.tallies.items()
    )
    notes: list[str] = []
    described, features = ([], {}) if is_other else _describe(records, summary, notes)
    kind = "SequenceExample" if any(feature.is_list for feature in described) else "Example"
    if len(records) and is_other:
        kind, seems = "other", contents.guess(list(records[:64].payloads())).seems
        seen = f" (they seem to be {seems})" if "text" in seems or "images" in seems else ""
        notes.append(f"The records are not Examples{seen}, so Payload gives their bytes.")
    elif len(others):
        first = others.error(0, "it is not an Example")
        notes.append(f"{len(others):,} of the records read have no features, such as {first}.")
    if (name := _sorted_feature(records, summary)) is not None:
        notes.append(sortedness.sorted_warning(name))
    stored, classes = _stored(data)
    sizes = records.refs[:, SIZE]
    return Inspection(
        files=[shard.file for shard in data.shards],
        size=None if any(shard.file.is_pipe for shard in data.shards) else data.size,
        compression=sample.compressions,
        records=sample.total,
        is_estimate=sample.is_estimate,
        sampled_records=len(records),
        is_sample=not sample.is_whole,
        record_bytes=(int(sizes.min()), round(sizes.mean()), int(sizes.max()))
        if len(sizes)
        else None,
        kind=kind if len(records) else None,
        contents=described,
        features=_best(stored, {} if len(others) else features),
        classes=classes,
        notes=notes,
        faults=sample.faults.listed,
    )


def _sorted_feature(records: Records, summary: Summary) -> str | None:
    """A feature of classes by which the records are sorted."""
    kinds = {
        slot.key: tally.kind
        for slot, tally in summary.tallies.items()
        if not slot.in_lists
        and tally.kind in (INT, BYTES)
        and tally.most == 1
        and 2 * tally.records > len(records)
    }
    names = sortedness.class_columns(kinds)
    if not names or len(records) < _SORTING_GROUPS:
        return None
    finder, groups = CellFinder([Slot(name) for name in names]), []
    for rows in np.array_split(np.arange(len(records)), _SORTING_GROUPS):
        found, _ = finder.find(records[rows[:: max(1, len(rows) // _SORTING_ROWS)]])
        group: Batch = {name: _scalars(found[Slot(name)], kinds[name]) for name in names}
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


def _stored(data: TFRecords) -> tuple[Features | None, list[str] | None]:
    """The features and the class names that some of the files agree on."""
    some = TFRecords(spread_over([shard.file for shard in data.shards], _FILES_ASKED))
    for shard in some.shards:
        shard.catalog = data.shards[0].catalog
    known = (s.catalog.written(s.file, False) for s in some.shards if not s.file.is_pipe)
    abouts = [(found.header or {}).get("about") if found else None for found in known]
    classes = [about.get("classes") if isinstance(about, dict) else None for about in abouts]
    first = classes[0] if classes else None
    is_agreed = isinstance(first, list) and classes.count(first) == len(classes)
    return some.stored_features(), list(map(str, first)) if first and is_agreed else None


def image_slots(data: TFRecords) -> list[Slot]:
    """The features that are declared to hold encoded images, or in which most strings are."""
    try:
        found = examine(data)
    except DataError:
        return []
    slots = [Slot(f.name, f.is_list) for f in found.contents if f.holds_images]
    for name, spec in found.features.items():
        if isinstance(spec.spec if isinstance(spec, FeatureList) else spec, EncodedImage):
            slots.append(Slot(spec.key or name, isinstance(spec, FeatureList)))
    return list(dict.fromkeys(slots))


def _best(stored: Features | None, seen: Features) -> Features:
    """A Writer cannot tell what bytes are, so there the sample knows better."""
    if not stored:
        return seen or {"data": Payload()}
    vague = (Fixed("bytes"), FeatureList(Fixed("bytes")))
    return {name: seen.get(name, spec) if spec in vague else spec for name, spec in stored.items()}


def _describe(
    records: Records, summary: Summary, notes: list[str]
) -> tuple[list[Feature], Features]:
    inferred = summary.features()
    described: dict[Slot, Feature] = {}
    features: Features = {}
    # Numbers go first, since they may state the shape of raw pixels.
    slots = sorted(summary.tallies, key=lambda slot: (summary.tallies[slot].kind == BYTES, slot))
    for slot, cells in _cells(records, slots):
        tally, name = summary.tallies[slot], example.column_name(slot, summary.tallies)
        described[slot] = feature = _measure(slot, tally, cells)
        spec = inferred[name]
        if tally.kind == BYTES and (strings := [value for _, value in strings_by_row(slot, cells)]):
            guess = contents.guess(strings, _stated_sides(list(described.values())))
            sizes = list(map(len, strings))
            feature.sizes, feature.seems = (min(sizes), max(sizes)), guess.seems
            feature.holds_images = guess.are_images
            spec = _refined(spec, guess.spec)
        kinds = set(np.unique((cells.steps() if slot.in_lists else cells).kinds).tolist())
        if len(seen := sorted(DTYPE_OF_KIND[kind] for kind in kinds & DTYPE_OF_KIND.keys())) > 1:
            notes.append(f"No spec fits {slot.key!r}, which holds both {' and '.join(seen)}.")
        else:
            features[name] = spec
    return [described[slot] for slot in sorted(described)], _without_collisions(features)


def _cells(records: Records, slots: Sequence[Slot]) -> Iterator[tuple[Slot, Cells]]:
    step = max(1, _MOST_CELLS // len(records))
    for at in range(0, len(slots), step):
        yield from CellFinder(slots[at : at + step]).find(records)[0].items()


def _measure(slot: Slot, tally: Tally, cells: Cells) -> Feature:
    lengths = (min(tally.fewest, tally.most), tally.most)
    kind = DTYPE_OF_KIND.get(tally.kind)
    feature = Feature(slot.key, slot.in_lists, kind, tally.records, lengths)
    if slot.in_lists:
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
