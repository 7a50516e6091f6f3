"""The features that a `Raw` reads its shape from. They are added if absent, and else checked."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..framing import Bytes
from ..shapes import is_like
from ..specs import Raw


def shape_features(spec: Raw, arrays: list[Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `given` lacks, for a record's one array or for the steps of its list."""
    if any(array is None or isinstance(array, Bytes) for array in arrays):
        return {}  # whoever encoded it states its shape
    shapes = [np.shape(array) for array in arrays]
    for shape in shapes:
        if not is_like(shape, spec.shape):
            raise ValueError(f"its shape is {shape}, not {spec.shape}")
        if 0 in shape and None in tuple(spec.shape) and shape[spec.shape.index(None)]:
            raise ValueError(
                f"its shape is {shape}, but the None of {spec.shape} would read back as 0, "
                "since the array is empty; name that axis too"
            )
    missing = {}
    for key in spec.shape_keys:
        forms = _stored_forms(spec, key, shapes)
        if key not in given:
            missing[key] = np.array(forms[0], np.int64)
        elif shapes and (found := np.ravel(given[key]).tolist()) not in forms:
            raise ValueError(f"its shape makes {key!r} {forms[0]}, but {found} was given")
    return missing


def _stored_forms(spec: Raw, key: str, shapes: list[tuple[int, ...]]) -> list[list[int]]:
    """The values of `key` that read back as these shapes, the shortest first."""
    if isinstance(spec.shape, str):
        if len(set(map(len, shapes))) > 1:
            raise ValueError(f"its steps differ in their number of axes, which {key!r} cannot say")
        return [[size for shape in shapes for size in shape]]
    axes = [axis for axis, name in enumerate(spec.shape) if name == key]
    for shape in shapes:
        if len({shape[axis] for axis in axes}) > 1:
            raise ValueError(f"its shape is {shape}, not {spec.shape}")
    sizes = [shape[axes[0]] for shape in shapes]
    return [sizes[:1], sizes] if len(set(sizes)) == 1 else [sizes]
