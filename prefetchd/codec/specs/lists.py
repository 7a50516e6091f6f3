"""Specs for lists of steps."""

from dataclasses import dataclass
from typing import Any

from .base import Spec
from .whole_records import Key, Payload


@dataclass(frozen=True, repr=False)
class FeatureList(Spec):
    """A SequenceExample's feature list: `(B, steps, ...)`, padded, and `<name>_length`.

    `spec` describes one step. With `Padded` or `Ragged` the steps are padded too, and
    `<name>_step_length` has their lengths. A missing list is an error unless `allow_missing`.
    """

    spec: Spec
    allow_missing: bool = False

    def _normalised(self) -> dict[str, Any]:
        if not isinstance(self.spec, Spec) or isinstance(self.spec, FeatureList | Key | Payload):
            raise TypeError(f"FeatureList needs the spec of one step, not {self.spec!r}")
        return {"key": self.spec.key if self.key is None else self.key}
