import json
import pickle

import numpy as np
import pytest

from prefetchd import (
    Boxes,
    FeatureList,
    Fixed,
    Key,
    Padded,
    Payload,
    Ragged,
    Raw,
    SerializedTensor,
    Window,
)
from prefetchd.codec.spec_dicts import from_dict, to_dict
from prefetchd.codec.specs import MAX_FEATURES, checked_features

SPECS = [
    Fixed("int64"),
    Fixed(np.float32, [2, 2], default=[1, 2], key='a"b'),
    Fixed("int64", (5000, 2), default=[1, 2]),
    Fixed("bytes", (2, 5000), default=[[b"a"], [b"b"]]),
    Fixed("float32", default=float("inf")),
    Fixed(bytes, default=b"\xff"),
    Ragged("string"),
    Padded("int32", [16, 8], -1, truncate=True),
    Raw(">u2", 3),
    SerializedTensor("bool", ()),
    FeatureList(Padded("bytes", key="x"), allow_missing=True),
    Fixed("bool", (None, 2), default=[]),
    Fixed("uint64", default=2**63, wrap=True),
    Raw("uint8", ("height", None, 3), compression="zlib"),
    Raw("float32", "a/shape"),
    Fixed("float32", 2, default=[float("inf"), 0]),
    SerializedTensor("bytes", None),
    SerializedTensor("int32", [None, None, 2]),
    FeatureList(Ragged("uint64", wrap=True), steps=8, stride=2, start="random"),
    Key(),
    Payload(),
]


@pytest.mark.parametrize("spec", SPECS, ids=repr)
def test_a_spec_survives_repr_pickle_and_json(spec):
    assert eval(repr(spec)) == spec
    assert pickle.loads(pickle.dumps(spec)) == spec
    assert from_dict(json.loads(json.dumps(to_dict(spec)))) == spec


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Fixed("int65"), "not a NumPy dtype"),
        (lambda: Fixed(None), "not a NumPy dtype"),
        (lambda: Fixed("complex64"), "integer or float"),
        (lambda: Fixed("int64", -1), "negative"),
        (lambda: Fixed("int64", 1.5), "whole numbers"),
        (lambda: Fixed("int64", (2**20, 2**20)), "2 GiB"),
        (lambda: Fixed("int64", (1,) * 31), "shape"),
        (lambda: Raw("float32", 2**29), "2 GiB"),
        (lambda: Fixed("uint8", default=256), "does not fit uint8"),
        (lambda: Fixed("int64", default=0.5), "does not fit int64"),
        (lambda: Fixed("bytes", default=1), "does not fit bytes"),
        (lambda: Fixed("int64", 3, default=[1, 2]), "does not fit shape"),
        (lambda: Fixed("int64", key=3), "key must be a str"),
        (lambda: Padded("int64", []), "at least one size"),
        (lambda: Padded("int64", value=[1, 2]), "single value"),
        (lambda: Raw(object, 1), "fixed size"),
        (lambda: SerializedTensor("S3", 1), "cannot hold"),
        (lambda: FeatureList(Key()), "spec of one step"),
        (lambda: FeatureList(Fixed("int64"), steps=0), "steps"),
        (lambda: FeatureList(Fixed("int64"), stride=2), "need steps="),
        (lambda: FeatureList(Fixed("int64"), steps=2, start="last"), "start must be"),
        (lambda: Fixed("int64", (None, None)), "only one axis"),
        (lambda: Fixed("int64", (None, 0)), "always 0"),
        (lambda: Fixed("int64", ("n",)), "whole numbers"),
        (lambda: Fixed("int64", (None, 2), default=[1, 2, 3]), "does not fit shape"),
        (lambda: Raw("uint8", ("n", -1)), "negative"),
        (lambda: Raw("uint8", 3, compression="gzip"), 'None or "zlib"'),
        (lambda: Ragged("int64", wrap=True), '"uint64"'),
        (lambda: checked_features({}), "needs 1 to"),
        (lambda: checked_features({"a": "int64"}), "such as Fixed"),
        (lambda: checked_features(dict.fromkeys(range(MAX_FEATURES + 1))), "100000"),
        (lambda: from_dict({"type": "fixd"}), "did you mean 'fixed'"),
        (lambda: from_dict({"type": "raw", "dtype": "uint8"}), "needs 'shape'"),
        (lambda: from_dict({"type": "fixed", "dtpye": "uint8"}), "did you mean 'dtype'"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize("around", [FeatureList, Window])
def test_a_key_cannot_replace_the_four_of_boxes(around):
    with pytest.raises(ValueError, match="name their four features"):
        around(Boxes(list("abcd")), key="boxes")
