"""One Example or SequenceExample at a time, read by protobuf."""

import re
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from . import protos
from .arrays import Array

# What a record holds under a key. `native/wire.h` has the same list.
ABSENT, BYTES, FLOAT, INT, UNSET, STEPS = range(6)
DTYPE_OF_KIND = {BYTES: "bytes", FLOAT: "float32", INT: "int64"}

NOT_AN_EXAMPLE = (
    "the record is not an Example or SequenceExample; "
    'features={"data": Payload()} or read_records gives its bytes'
)

# Empty `features` and `feature_lists` fields, and nothing else.
_EMPTY = re.compile(rb"(?:[\x0a\x12]\x80*+\x00)*+")

Values = Array | list[Any]


class StoredName(NamedTuple):
    """Where a feature is stored: under `key`, among the features or the feature lists."""

    key: str
    in_lists: bool = False


class StoredFeature(NamedTuple):
    """A feature's kind and values. The values of STEPS are `StoredFeature` themselves."""

    kind: int
    values: Values


NOTHING = StoredFeature(ABSENT, [])


def parse_message(payload: bytes, with_lists: bool) -> Any:
    return protos.parse("SequenceExample" if with_lists else "Example", payload)


def stored_in(message: Any, stored_name: StoredName) -> StoredFeature:
    entries = (
        message.feature_lists.feature_list if stored_name.in_lists else message.context.feature
    )
    if stored_name.key not in entries:
        return NOTHING
    if stored_name.in_lists:
        return StoredFeature(STEPS, [_stored(step) for step in entries[stored_name.key].feature])
    return _stored(entries[stored_name.key])


def parse_all(payload: bytes) -> dict[StoredName, StoredFeature] | None:
    """Everything in a record, in key order. None if it is no Example."""
    message = parse_message(payload, with_lists=True)
    lists = () if message is None else message.feature_lists.feature_list
    if message is None and (message := parse_message(payload, with_lists=False)) is None:
        return None
    stored_names = [StoredName(key) for key in sorted(message.context.feature)]
    stored_names += [StoredName(key, True) for key in sorted(lists)]
    return {stored_name: stored_in(message, stored_name) for stored_name in stored_names}


def is_empty(payload: bytes) -> bool:
    """Tells an empty Example from another proto, in which protobuf finds no features either."""
    return bool(_EMPTY.fullmatch(payload))


def column_name(stored_name: StoredName, all_stored_names: Container[StoredName]) -> str:
    """The stored name, unless a feature list shares it with a feature."""
    return (
        f"{stored_name.key}_steps"
        if stored_name.in_lists and StoredName(stored_name.key) in all_stored_names
        else stored_name.key
    )


def plain_values(stored: StoredFeature) -> Values:
    if stored.kind == STEPS:
        return [step.values for step in stored.values]
    return stored.values


def _stored(feature: Any) -> StoredFeature:
    kind = feature.WhichOneof("kind")
    if kind == "bytes_list":
        return StoredFeature(BYTES, list(feature.bytes_list.value))
    if kind == "int64_list":
        values = feature.int64_list.value
        return StoredFeature(INT, np.fromiter(values, np.int64, len(values)))
    if kind == "float_list":
        # Through bytes, because a Python float would change the bits of a signalling NaN.
        packed, count = feature.float_list.SerializeToString(), len(feature.float_list.value)
        return StoredFeature(
            FLOAT, np.frombuffer(packed, "<f4", count, len(packed) - 4 * count).copy()
        )
    return StoredFeature(UNSET, [])
