"""The sources of a `Mix` may store one column under different names. This renames in specs."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from ..arguments import nearest
from . import specs
from .specs import Features, Spec

# A column's name, or that of a feature that a shape is read from, and what one source calls it.
# `Boxes` may have four names.
Keys = Mapping[str, str | tuple[str, ...]]


def as_stored(features: Features, keys: Keys, source: int = 0) -> Features:
    """The specs that read these columns from the source of a Mix that has `keys`."""
    what = _keys_of(source)
    shape_keys = {key for spec in features.values() for key in _shape_keys(spec)}
    for name, key in keys.items():
        spec = features.get(name)
        if spec is None and name not in shape_keys:
            raise ValueError(f"{what} name {name!r}, which is no column; {nearest(name, features)}")
        if isinstance(spec, specs.Key | specs.Payload):
            raise ValueError(f"{what} name {name!r}, but {spec!r} reads no feature")
        needs_four = isinstance(spec, specs.Boxes) and not isinstance(spec.key, str)
        if needs_four == isinstance(key, str):
            wanted = "four names, as its Boxes has" if needs_four else "one name"
            raise ValueError(f"{what} must give {name!r} {wanted}, not {key!r}")
    return {name: _renamed(spec, keys.get(name, spec.key), keys) for name, spec in features.items()}


def as_columns(features: Features, keys: Keys, source: int) -> Features:
    """A source's own features under the names that `keys` gives them. It undoes `as_stored`.

    A feature is left out if another has taken its name.
    """
    stored = {spec.key or name: name for name, spec in features.items()}
    stored |= {name: name for name, spec in features.items() if spec.key is None}
    check_present(keys, stored, source)
    columns: dict[Any, Any] = {key: name for name, key in keys.items()}
    found: Features = {}
    for own, spec in features.items():
        if (like := getattr(spec, "like", None)) in columns:
            spec = dataclasses.replace(spec, **{"like": columns[like]})
        if names := [name for name, key in keys.items() if stored[str(key)] == own]:
            found |= dict.fromkeys(names, _renamed(spec, None, columns))
        elif own not in keys:
            found[own] = _renamed(spec, spec.key, columns)
    return found


def with_keys_of(features: Features, others: Features) -> Features:
    return {name: _renamed(spec, others[name].key, {}) for name, spec in features.items()}


def check_present(keys: Keys, present: Collection[str], source: int) -> None:
    what = _keys_of(source)
    for name, key in keys.items():
        if not isinstance(key, str):
            raise ValueError(f"{what} give {name!r} several names, so features= is needed")
        if key not in present:
            raise ValueError(f"{what} give {key!r}, which it lacks; {nearest(key, present)}")


def _keys_of(source: int) -> str:
    return f"the keys for source {source} of the Mix"


def _shape_keys(spec: Spec) -> tuple[str, ...]:
    while isinstance(inner := getattr(spec, "spec", None), Spec):
        spec = inner
    return spec.shape_keys if isinstance(spec, specs.Raw) else ()


def _renamed(spec: Spec, key: Any, shape_keys: Mapping[Any, Any]) -> Spec:
    changes = {} if key == spec.key else {"key": key}
    if isinstance(inner := getattr(spec, "spec", None), Spec):
        changes["spec"] = _renamed(inner, None if changes else inner.key, shape_keys)
    elif isinstance(spec, specs.Raw) and isinstance(spec.shape, str):
        changes["shape"] = shape_keys.get(spec.shape, spec.shape)
    elif isinstance(spec, specs.Raw) and spec.shape_keys:
        changes["shape"] = tuple(shape_keys.get(axis, axis) for axis in spec.shape)
    return dataclasses.replace(spec, **changes) if changes else spec
