"""The features in an `opened` message, in a form that the first clients cannot misread.

Those would refuse a later spec as if it were a mistake. So `features` then holds one entry whose
unknown type tells them to upgrade, and the real ones go in a field that they ignore.
"""

from ..codec.spec_dicts import from_dicts, to_dict, to_dicts
from ..codec.specs import FeatureList, Features, Spec, is_fixed
from .protocol import Message

_UPGRADE = "this stream's features need a newer prefetchd; upgrade it where connect() runs"

# All that the first clients know: these types and keys, less these values.
_FIRST_TYPES = set(
    [
        "fixed",
        "ragged",
        "padded",
        "raw",
        "serialized_tensor",
        "encoded_image",
        "feature_list",
        "key",
        "payload",
        "text",
    ]
)
_FIRST_KEYS = set(
    [
        "type",
        "key",
        "dtype",
        "shape",
        "default",
        "length",
        "value",
        "truncate",
        "spec",
        "allow_missing",
        "size",
        "channels",
        "crop",
        "crop_fraction",
        "crop_area",
        "crop_ratio",
        "flip",
        "antialias",
        "upright",
        "mean",
        "std",
        "channels_first",
    ]
)
_LATER_VALUES = [("dtype", "bfloat16"), ("size", "stored"), ("crop", "pad")]
_LATER_DTYPES = [("fixed", "bool"), ("encoded_image", "uint16")]


def to_fields(features: Features) -> Message:
    if all(map(_is_in_first_release, features.values())):
        return {"features": to_dicts(features)}
    return {"features": {"": {"type": _UPGRADE}}, "later_features": to_dicts(features)}


def from_fields(opened: Message) -> Features:
    return from_dicts(opened.get("later_features") or opened["features"])


def _is_in_first_release(spec: Spec) -> bool:
    fields = to_dict(spec)
    return (
        fields["type"] in _FIRST_TYPES
        and fields.keys() <= _FIRST_KEYS
        and not any(field in _LATER_VALUES for field in fields.items())
        and (fields["type"], fields.get("dtype")) not in _LATER_DTYPES
        and is_fixed(getattr(spec, "shape", ()))
        and (not isinstance(spec, FeatureList) or _is_in_first_release(spec.spec))
    )
