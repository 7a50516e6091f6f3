"""Specs as plain dicts, the form they take in config files, metadata and messages."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ..arguments import nearest
from . import specs
from .specs import Features, Spec

_TYPES: dict[str, type[Spec]] = {
    "fixed": specs.Fixed,
    "ragged": specs.Ragged,
    "padded": specs.Padded,
    "raw": specs.Raw,
    "serialized_tensor": specs.SerializedTensor,
    "encoded_image": specs.EncodedImage,
    "encoded_mask": specs.EncodedMask,
    "boxes": specs.Boxes,
    "feature_list": specs.FeatureList,
    "window": specs.Window,
    "key": specs.Key,
    "payload": specs.Payload,
    "text": specs.Text,
}
_NAMES = {spec_type: name for name, spec_type in _TYPES.items()}
# How a None axis is written, since TOML has no null.
_ANY_SIZE = -1


def to_dict(spec: Spec) -> dict[str, Any]:
    arguments = {name: _plain(value) for name, value in spec.arguments().items()}
    if isinstance(shape := arguments.get("shape"), list):
        arguments["shape"] = [_ANY_SIZE if size is None else size for size in shape]
    return {"type": _NAMES[type(spec)], **arguments}


def from_dict(spec_dict: object) -> Spec:
    if not isinstance(spec_dict, Mapping) or not isinstance(spec_dict.get("type"), str):
        raise ValueError('a feature must be a table such as { type = "fixed", dtype = "int64" }')
    arguments = dict(spec_dict)
    name = arguments.pop("type")
    if name not in _TYPES:
        raise ValueError(f"unknown type {name!r}; {nearest(name, _TYPES)}")
    fields = {field.name: field for field in dataclasses.fields(_TYPES[name])}
    for key in arguments.keys() - fields.keys():
        raise ValueError(f"unknown key {key!r}; {nearest(key, fields)}")
    for key, field in fields.items():
        if field.default is dataclasses.MISSING and key not in arguments:
            raise ValueError(f"type {name!r} needs {key!r}")
    if isinstance(shape := arguments.get("shape"), list):
        arguments["shape"] = [None if size == _ANY_SIZE else size for size in shape]
    if "spec" in arguments:
        arguments["spec"] = from_dict(arguments["spec"])
    return _TYPES[name](**arguments)


def to_dicts(features: Features) -> dict[str, dict[str, Any]]:
    return {name: to_dict(spec) for name, spec in features.items()}


def from_dicts(spec_dicts: Mapping[str, object]) -> Features:
    return {name: from_dict(spec_dict) for name, spec_dict in spec_dicts.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Spec):
        return to_dict(value)
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value
