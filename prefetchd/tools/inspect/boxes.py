"""Bounding boxes that are stored as the Object Detection API stores them, a feature a side."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...codec.arrays import Array

_SIDES = ("ymin", "xmin", "ymax", "xmax")
_MOST_OVERSHOOT = 0.5  # beyond which the sides must be in pixels


class Side(NamedTuple):
    counts_crc: int
    values: Array


class BoxGroup(NamedTuple):
    name: str  # for the column
    keys: tuple[str, ...]
    counts_crc: int
    are_fractions: bool
    are_inside: bool  # so that clipping them to their image changes nothing


def may_be_side(key: str) -> bool:
    return key.endswith(_SIDES)


def box_groups(sides: Mapping[str, Side]) -> Iterator[BoxGroup]:
    """Each four features that have the same stem, and as many values in every record."""
    for stem in (key.removesuffix(_SIDES[0]) for key in sides if key.endswith(_SIDES[0])):
        keys = tuple(stem + side for side in _SIDES)
        if not all(key in sides for key in keys):
            continue
        if len({(sides[key].counts_crc, len(sides[key].values)) for key in keys}) > 1:
            continue
        boxes = np.array([sides[key].values for key in keys])
        overshoot = np.maximum(-boxes, boxes - 1).max(initial=0)
        are_inside = overshoot == 0 and (boxes[:2] <= boxes[2:]).all()
        name = stem.rstrip("/_.") or "boxes"
        are_fractions = bool(overshoot <= _MOST_OVERSHOOT)
        yield BoxGroup(name, keys, sides[keys[0]].counts_crc, are_fractions, bool(are_inside))
