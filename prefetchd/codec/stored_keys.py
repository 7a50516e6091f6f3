"""The sources of a `Mix` may store one column under different names. This renames in specs."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from ..arguments import nearest
from . import specs
from .specs import Features, Spec, step_of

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
        step = spec and step_of(spec)
        needs_four = isinstance(step, specs.Boxes) and not isinstance(step.key, str)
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
    new_names = {stored[str(key)]: name for name, key in keys.items()}
    found: Features = {}
    for own, spec in features.items():
        spec = _following(spec, new_names)
        if names := [name for name, key in keys.items() if stored[str(key)] == own]:
            needs_key = isinstance(step_of(spec), specs.Boxes)
            found |= {name: _renamed(spec, name if needs_key else None, columns) for name in names}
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
    return step.shape_keys if isinstance(step := step_of(spec), specs.Raw) else ()


def _following(spec: Spec, new_names: Mapping[str, str]) -> Spec:
    """With the new name of the column that it is `like`."""
    if isinstance(spec, specs.FeatureList | specs.Window):
        return dataclasses.replace(spec, spec=_following(spec.spec, new_names))
    if isinstance(spec, specs.EncodedMask | specs.Boxes) and spec.like is not None:
        return dataclasses.replace(spec, like=new_names.get(spec.like, spec.like))
    return spec


def _renamed(spec: Spec, key: Any, shape_keys: Mapping[Any, Any]) -> Spec:
    changes = {} if key == spec.key else {"key": key}
    step = step_of(spec)
    if step is not spec and changes and isinstance(step, specs.Boxes):
        # `Boxes` cannot be without a key, and the spec around it inherits that.
        changes = {"key": None, "spec": _renamed(step, key, shape_keys)}
    elif step is not spec:
        changes["spec"] = _renamed(step, None if changes else step.key, shape_keys)
    elif isinstance(spec, specs.Raw) and isinstance(spec.shape, str):
        changes["shape"] = shape_keys.get(spec.shape, spec.shape)
    elif isinstance(spec, specs.Raw) and spec.shape_keys:
        changes["shape"] = tuple(shape_keys.get(axis, axis) for axis in spec.shape)
    return dataclasses.replace(spec, **changes) if changes else spec
