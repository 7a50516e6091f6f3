"""What every spec has, and a dict of specs."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

MAX_FEATURES = 100_000


@dataclass(frozen=True, repr=False)
class Spec:
    """`key` is the stored name, where it differs from the column's."""

    _: KW_ONLY
    key: str | None = None

    # Whether it has a meaning only under `Steps`.
    needs_steps: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.key is not None and not isinstance(self.key, str):
            raise TypeError(f"key must be a str, not {self.key!r}")
        for name, value in self._normalised().items():
            object.__setattr__(self, name, value)

    def _normalised(self) -> dict[str, Any]:
        """The checked arguments, in a form that compares and prints well."""
        return {}

    def arguments(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        fields = sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only))
        values = ((field, getattr(self, field.name)) for field in fields)
        return {field.name: value for field, value in values if value != field.default}

    def __repr__(self) -> str:
        shown = [
            as_source(value) if self._leads(at, name) else f"{name}={as_source(value)}"
            for at, (name, value) in enumerate(self.arguments().items())
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _leads(self, at: int, name: str) -> bool:
        """Whether an argument reads well without its name, and is in its own place."""
        leading: tuple[str, ...] = self.__match_args__[:2]
        return name in ("dtype", "shape", "size", "spec") and leading[at : at + 1] == (name,)


Features = dict[str, Spec]


def step_of(spec: Spec) -> Spec:
    """The spec inside a `FeatureList` or a `Window`. Any other is its own."""
    return getattr(spec, "spec", spec)


def checked_features(features: object) -> Features:
    if not isinstance(features, Mapping):
        raise TypeError(f"features must map names to specs, not be a {type(features).__name__}")
    if not 0 < len(features) <= MAX_FEATURES:
        raise ValueError(f"features needs 1 to {MAX_FEATURES} entries, not {len(features)}")
    for name, spec in features.items():
        if not isinstance(name, str) or not isinstance(spec, Spec):
            raise TypeError(
                f'features must map names to specs such as Fixed("int64"), not {name!r} to {spec!r}'
            )
    return dict(features)


def as_source(value: object) -> str:
    """Python source for a spec, a dict of specs or an argument of one."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_source(k)}: {as_source(v)}" for k, v in value.items()) + "}"
    if isinstance(value, tuple):
        return f"({', '.join(map(as_source, value))}{',' * (len(value) == 1)})"
    if isinstance(value, str) and '"' not in value and "'" not in value:
        return f'"{repr(value)[1:-1]}"'
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)
