"""The spec for the steps around a row's own."""

import operator
from collections.abc import Iterable, Mapping, Set
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from typing import Any, ClassVar

from .base import Spec
from .lists import FeatureList, key_around
from .whole_records import Key, Payload

_MOST_OFFSETS = 1 << 16
_FARTHEST = 1 << 31


@dataclass(frozen=True, repr=False)
class Window(Spec):
    """Under `Steps`: the step at that distance from the row's, as a column of `(B, ...)`.

    `spec` describes one step. With a list of offsets, the column is `(B, len(offsets), ...)`, and
    has a bool `<name>_valid`. Past an episode's ends, the edge step repeats and is not valid.

    With `allow_missing`, a step that is an empty string, or whose episode lacks the feature, is
    zeros and not valid. Even a single offset then has `<name>_valid`.
    """

    spec: Spec
    offsets: Any = 0
    _: KW_ONLY
    allow_missing: bool = False

    needs_steps: ClassVar[bool] = True

    def _normalised(self) -> dict[str, Any]:
        is_no_step = isinstance(self.spec, FeatureList | Window | Key | Payload)
        if is_no_step or not isinstance(self.spec, Spec):
            raise TypeError(f"Window needs the spec of one step, not {self.spec!r}")
        if self.allow_missing not in (True, False):
            raise TypeError(f"allow_missing must be True or False, not {self.allow_missing!r}")
        return {
            "key": key_around(self.spec, self.key),
            "offsets": _checked_offsets(self.offsets),
            "allow_missing": bool(self.allow_missing),
        }


def _checked_offsets(offsets: Any) -> int | tuple[int, ...]:
    is_list = isinstance(offsets, Iterable) and getattr(offsets, "ndim", 1) > 0
    given = list(islice(offsets, _MOST_OFFSETS + 1)) if is_list else [offsets]
    try:
        is_unfit = isinstance(offsets, str | bytes | Mapping | Set)
        if is_unfit or any(isinstance(offset, bool) for offset in given):
            raise TypeError
        checked = tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(
            f"offsets must be a whole number, or a list of them, not {offsets!r:.80}"
        ) from None
    if not 1 <= len(checked) <= _MOST_OFFSETS:
        raise ValueError(f"a list of offsets needs 1 to {_MOST_OFFSETS:,} of them")
    if (farthest := max(checked, key=abs)) not in range(-_FARTHEST, _FARTHEST + 1):
        raise ValueError(f"an offset can be at most {_FARTHEST:,} either way, not {farthest}")
    return checked if is_list else checked[0]
