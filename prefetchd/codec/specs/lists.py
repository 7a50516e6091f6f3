"""Specs for lists of steps."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from ...arguments import whole_number
from .base import Spec
from .images import Boxes
from .whole_records import Key, Payload

_MOST_STEPS = 1 << 24


@dataclass(frozen=True, repr=False)
class FeatureList(Spec):
    """A SequenceExample's feature list: `(B, steps, ...)`, padded, and `<name>_length`.

    `spec` describes one step. With `Padded` or `Ragged` the steps are padded too, and
    `<name>_step_length` has their lengths. A missing list is an error unless `allow_missing`.
    Where it would be one, a plain feature of that name is cut into steps of `spec`'s size.

    With `steps`, each row is a clip of so many, `stride` apart, and padded if the list is short.
    `start` is "first", "center" or "random".
    """

    spec: Spec
    allow_missing: bool = False
    _: KW_ONLY
    steps: int | None = None
    stride: int = 1
    start: str = "first"

    def _normalised(self) -> dict[str, Any]:
        if not isinstance(self.spec, Spec) or isinstance(self.spec, FeatureList | Key | Payload):
            raise TypeError(f"FeatureList needs the spec of one step, not {self.spec!r}")
        if self.spec.needs_steps:
            raise TypeError(f"a FeatureList cannot hold {self.spec!r}; use one or the other")
        steps = None if self.steps is None else whole_number(self.steps, "steps", 1, _MOST_STEPS)
        stride = whole_number(self.stride, "stride", 1, _MOST_STEPS)
        start = "center" if self.start == "centre" else self.start
        if start not in ("first", "center", "random"):
            raise ValueError(f'start must be "first", "center" or "random", not {start!r}')
        if steps is None and (stride, start) != (1, "first"):
            raise ValueError("stride and start describe a clip, so they need steps=")
        key = key_around(self.spec, self.key)
        return {"key": key, "steps": steps, "stride": stride, "start": start}


def key_around(step: Spec, key: str | None) -> str | None:
    """For the spec that holds `step`: its own `key`, or else the step's, if that is one name."""
    if not isinstance(step, Boxes) or len(step.stored_keys) == 1:
        return step.key if key is None else key
    if key is not None:
        raise ValueError("these Boxes name their four features, so leave out key")
    return None
