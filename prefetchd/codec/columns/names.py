"""The names of a batch's arrays, some of which are made from a column's own."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence

from ..specs import Features, as_source
from .base import Column
from .by_spec import column_for


def check_names(features: Features, columns: Sequence[Column], reserved: Sequence[str]) -> None:
    """Refuses two arrays of one name, and shows features that have none."""
    if shared := [name for name, count in _uses(columns, reserved).items() if count > 1]:
        advice = "in features=, give one another name, and its stored name as key="
        if all(name in features for name in shared):
            advice += f", as in features={as_source(with_distinct_names(features, reserved))}"
        raise ValueError(f"two columns would be named {shared[0]!r}; {advice}")


def with_distinct_names(features: Features, reserved: Sequence[str] = ()) -> Features:
    """A column with the name of another's array gains an underscore."""
    uses = _uses((column_for(name, spec) for name, spec in features.items()), reserved)
    renamed: Features = {}
    for name, spec in features.items():
        if uses[name] > 1:
            spec = dataclasses.replace(spec, key=name if spec.key is None else spec.key)
            while name in uses or name in renamed:
                name += "_"
        renamed[name] = spec
    return renamed


def _uses(columns: Iterable[Column], reserved: Sequence[str]) -> collections.Counter[str]:
    return collections.Counter([*reserved, *(name for column in columns for name in column.blanks)])
