"""TFDS's `features.json`."""

import json
import math

from prefetchd import TFDS, DataError, RandomAccess
from prefetchd.codec import spec_dicts
from prefetchd.codec.columns.names import with_distinct_names
from prefetchd.codec.specs import step_of
from prefetchd.storage.sources.opening import open_source
from tests.support import environment, ints, strings
from tests.tfds import (
    as_node,
    dimensions,
    image,
    label,
    node,
    sequence,
    tensor,
    text,
    write_dataset,
)

from ..scratch import put, scratch

_MOST_VALUES_DECODED = 1 << 16


def seeds(rng):
    leaves = [
        text(),
        label(2),
        image((None, None, 3)),
        image((2, 2, 1), "float32"),
        tensor("uint64", optional=True),
        tensor("int16", (None, 2), "bytes"),
        tensor("float32", (None, None), "zlib"),
        node("Video", "video", shape=dimensions((None, 2, 2, 3))),
        node("Audio", "audio", shape=dimensions([None]), encoding="NONE"),
        node("Translation", "translation", languages=["de", "en"]),
        {"type": "Tensor", "content": {"shape": [None], "dtype": "int32"}},
        {"type": "ClassLabel", "proto_cls": "ClassLabel", "content": '{"numClasses": "2"}'},
        {"pythonClassName": "Custom", "jsonFeature": {"json": "{}"}},
    ]
    for leaf in leaves:
        features = {"n": leaf, "s": sequence(leaf), "deep": sequence({"s": sequence(leaf)})}
        yield json.dumps(as_node(features)).encode()


def check(data):
    folder = scratch("tfds-features")
    if not (folder / "dataset_info.json").exists():
        record = {"n": ints(1), "s": strings(b"ab", b"cd")}
        write_dataset(folder, None, {"train": [[record]]}, labels={"n": ["a", "b"]})
    put(folder / "features.json", data)
    source = TFDS(folder, "train")
    with environment(PREFETCHD_CACHE_DIR=str(scratch("cache") / "cache")):
        try:
            features = open_source(source, "auto", None).stored_features()
            assert spec_dicts.from_dicts(spec_dicts.to_dicts(features)) == features
            assert all(names == ["a", "b"] for names in source.classes.values())
            if all(_values(spec) <= _MOST_VALUES_DECODED for spec in features.values()):
                RandomAccess(source, features=with_distinct_names(features))[0]
        except DataError as error:
            assert error.path


def _values(spec):
    step = step_of(spec)
    shape = getattr(step, "shape", None) or getattr(step, "size", None) or ()
    return math.prod(size or 1 for size in shape if isinstance(size, int))
