"""`Boxes` that are stored as four features, one for each side."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import specs
from ..masked_arrays import MASKED_REFUSAL, has_masked


def side_features(spec: specs.Spec) -> specs.Features:
    """The spec of each of those four, by its key. Any other spec has none."""
    step = spec.spec if isinstance(spec, specs.FeatureList) else spec
    if not isinstance(step, specs.Boxes) or isinstance(step.key, str):
        return {}
    side = specs.Padded("float32")
    return dict.fromkeys(step.key, side if step is spec else specs.FeatureList(side))


def by_side(values: Mapping[str, Any], split: Mapping[str, specs.Features]) -> dict[str, Any]:
    """`values`, with each of the `split` names and its lengths replaced by its four sides'."""
    values = dict(values)
    for name in [name for name in split if name in values]:
        boxes = values.pop(name)
        suffixes = [each for each in ("_length", "_step_length") if name + each in values]
        lengths = {suffix: values.pop(name + suffix) for suffix in suffixes}
        for number, key in enumerate(split[name]):
            if key in values:
                raise ValueError(f"{name!r} and {key!r} are both stored as {key!r}; leave one out")
            values[key] = _side(boxes, number, name)
            values.update({key + suffix: counts for suffix, counts in lengths.items()})
    return values


def _side(boxes: Any, number: int, name: str) -> Any:
    """One value of each box, in an array or in lists of any depth."""
    if boxes is None:
        return None
    if hasattr(boxes, "__array__"):
        boxes = np.asanyarray(boxes)  # which keeps a mask
        if boxes.dtype != object and boxes.ndim > 1 and boxes.shape[-1] == 4:
            return boxes[..., number]
        if boxes.dtype != object and has_masked(boxes):
            raise ValueError(f"a box of {name!r}: {MASKED_REFUSAL}")
        boxes = boxes.tolist()
    if isinstance(boxes, list | tuple):
        if not boxes:
            return np.empty(0, np.float32)
        if not any(map(np.isscalar, boxes)):
            return [_side(item, number, name) for item in boxes]
        if len(boxes) == 4:
            return boxes[number]
    raise ValueError(f"{name!r} must hold boxes of four values each")
