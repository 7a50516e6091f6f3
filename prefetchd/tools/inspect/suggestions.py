"""The features to suggest: plain specs, bettered by what the records were seen to hold."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

from ...codec.columns.by_spec import column_for
from ...codec.example import DTYPE_OF_KIND, StoredName
from ...codec.specs import (
    Boxes,
    EncodedImage,
    EncodedMask,
    FeatureList,
    Features,
    Fixed,
    Padded,
    Ragged,
    SerializedTensor,
    Spec,
    step_of,
)
from .boxes import BoxGroup, Side, box_groups
from .features import Evidence
from .images import STORED_SIZES

_MOST_NAMED = 3  # in one note
_LEAST_INT = -(2**63)
_DEFAULTED = "A record that has no value gets the default, which none of those read holds."

Remarks = dict[str, list[str]]  # each with the features that it is made of


def suggest(
    inferred: Features,
    stored: Features | None,
    evidence: Mapping[StoredName, Evidence],
    is_whole: bool,
) -> tuple[Features, list[str]]:
    """The features, and notes on them."""
    remarks: Remarks = collections.defaultdict(list)
    features = dict(stored or inferred)
    seen: dict[str, Evidence] = {}
    for name, spec in list(features.items()):
        if isinstance(spec, Boxes):
            continue
        found = evidence.get(StoredName(spec.key or name, isinstance(spec, FeatureList)))
        if found and not stored and len(found.kinds) > 1:
            remarks[f"No spec fits, since it holds both {' and '.join(found.kinds)}."].append(name)
            del features[name]
        elif found and (not stored or _is_vague(spec, inferred.get(name), is_whole)):
            seen[name] = found
            if stored and not is_whole:  # its Ragged may be for records that were not read
                found.is_optional_scalar = False
    _find_paired_masks(seen)
    sides = {name: Side(f.counts_crc, f.values) for name, f in seen.items() if f.values is not None}
    groups = list(box_groups(sides))
    for group in groups:
        _add_boxes(features, group, seen, remarks)
    for name, found in seen.items():
        shares_key = StoredName(found.feature.name, True) in evidence
        features[name], made = _bettered(features[name], found, shares_key)
        for remark in made:
            remarks[remark].append(name)
    if features != stored:
        features = _without_collisions(features)
    _tie_to_pictures(features, seen, groups, remarks)
    return features, list(_notes(remarks))


def _is_vague(stored: Spec, inferred: Spec | None, is_whole: bool) -> bool:
    """A Writer infers as the Loader does, and cannot tell what bytes are."""
    may_be_inferred = not is_whole and stored in [*map(Ragged, DTYPE_OF_KIND.values())]
    return _is_plain_bytes(step_of(stored)) or stored == inferred or may_be_inferred


def _is_plain_bytes(spec: Spec) -> bool:
    return spec == Fixed("bytes", key=spec.key)


def _is_picture(found: Evidence) -> bool:
    guess = found.guess
    return bool(guess and isinstance(guess.spec, EncodedImage) and not guess.mask_if_paired)


def _find_paired_masks(seen: Mapping[str, Evidence]) -> None:
    """Black and white beside a picture of the same size is no scan."""
    sizes = {
        found.guess.image_sizes for found in seen.values() if found.guess and _is_picture(found)
    }
    for found in seen.values():
        if found.guess and found.guess.mask_if_paired and found.guess.image_sizes in sizes:
            found.guess = found.guess.mask_if_paired
            found.feature.seems = found.guess.seems


def _bettered(spec: Spec, found: Evidence, shares_key: bool) -> tuple[Spec, tuple[str, ...]]:
    """`shares_key` says whether a feature list has the same name."""
    one, remarks = (found.guess.spec, found.guess.remarks) if found.guess else (None, ())
    if one and _is_plain_bytes(spec):
        return dataclasses.replace(one, key=spec.key), remarks
    if one and isinstance(spec, FeatureList) and _is_plain_bytes(spec.spec):
        return dataclasses.replace(spec, spec=one), remarks
    if isinstance(one, EncodedImage | EncodedMask | SerializedTensor):
        if found.is_always_there and not shares_key:
            return FeatureList(one, key=spec.key), remarks
        remarks = (f"These stay bytes, since there is not always just one. Each fits {one!r}.",)
    elif one:
        remarks = ()
    if isinstance(spec, Ragged) and (default := _default(spec.dtype, found)) is not None:
        return Fixed(spec.dtype, default=default), (*remarks, _DEFAULTED)
    return spec, remarks


def _default(dtype: str, found: Evidence) -> Any:
    """A value that tells an absent scalar from every present one."""
    feature = found.feature
    if not found.is_optional_scalar:
        return None
    if dtype == "bytes":
        return b"" if feature.sizes and feature.sizes[0] else None
    if dtype == "float32":
        return None if feature.nans else math.nan
    if dtype == "int64" and feature.range:
        return next((value for value in (-1, _LEAST_INT) if value < feature.range[0]), None)
    return None


def _add_boxes(
    features: Features, group: BoxGroup, seen: dict[str, Evidence], remarks: Remarks
) -> None:
    """Takes the features that it settles out of `seen`."""
    if not group.are_fractions:
        remarks["Boxes needs sides from 0 to 1, and these are not."] += group.keys
        return
    name = group.name
    while name in features:
        name += "_"
    for key in group.keys:
        del features[key], seen[key]
    features[name] = Boxes(group.keys)
    if not group.are_inside:
        remark = "Some boxes are inside out or pass the image's edge, and like= would clip them."
        remarks[remark].append(name)
    # What describes each box is padded as the boxes are.
    family = group.name.rpartition("/")[0] + "/"
    for other, found in list(seen.items()):
        spec = features[other]
        is_sibling = other.startswith(family) and found.counts_crc == group.counts_crc
        if found.is_always_there and found.feature.lengths == (1, 1):  # alike by chance, perhaps
            is_sibling = is_sibling and "object" in family
        is_plain = found.values is None and not found.feature.holds_images
        if is_sibling and is_plain and isinstance(spec, Fixed | Ragged):
            features[other] = Padded(spec.dtype)
            del seen[other]


def _tie_to_pictures(
    features: Features, seen: Mapping[str, Evidence], groups: list[BoxGroup], remarks: Remarks
) -> None:
    """With `like`, masks and boxes follow whatever crop and flip their picture is later given."""
    pictures = [name for name, spec in features.items() if isinstance(step_of(spec), EncodedImage)]
    if len(pictures) != 1:
        return
    [picture] = pictures
    is_video = isinstance(features[picture], FeatureList)

    def sizes(name: str) -> list[tuple[int, tuple[int, int]]]:
        """Each image's record and size."""
        found = seen.get(features[name].key or name)
        if not found or not found.guess:
            return []
        return list(zip(found.rows, found.guess.image_sizes, strict=False))

    def fits(mask: str) -> bool:
        own, wanted = sizes(mask), sizes(picture)
        return bool(own) and (own == wanted if is_video else set(own) <= set(wanted))

    inside = {group.keys for group in groups if group.are_inside}
    for name, spec in features.items():
        step = step_of(spec)
        if isinstance(spec, Boxes) and spec.key in inside and not is_video:
            features[name] = dataclasses.replace(spec, like=picture)
        elif isinstance(step, EncodedMask) and fits(name):
            tied = dataclasses.replace(step, size=None, like=picture)
            features[name] = (
                dataclasses.replace(spec, spec=tied) if isinstance(spec, FeatureList) else tied
            )
            if name in remarks.get(STORED_SIZES, ()):  # its size is now the picture's
                remarks[STORED_SIZES].remove(name)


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


def _notes(remarks: Remarks) -> Iterator[str]:
    for remark, names in remarks.items():
        more = len(names) - _MOST_NAMED
        listed = ", ".join(map(repr, names[:_MOST_NAMED])) + f" and {more:,} more" * (more > 0)
        if names:
            yield f"{listed}: {remark}"
