"""`features.json` as specs."""

import importlib.util
import json
import os
import sys
import zlib

import numpy as np
import pytest

import prefetchd
from prefetchd import TFDS, DataError, EncodedImage, FeatureList, Fixed, Loader, RandomAccess, Raw
from prefetchd.storage.tfds.json_files import MAX_METADATA_BYTES
from prefetchd.storage.tfds.leaves import MAX_DEPTH
from tests.pictures import encoded, noise
from tests.support import floats, ints, strings
from tests.tfds import (
    as_node,
    dimensions,
    episode,
    image,
    label,
    node,
    sequence,
    tensor,
    text,
    write_dataset,
    write_episodes,
)


@pytest.fixture
def source(tmp_path):
    def make(features, *records, **options):
        splits = {"train": [records or [{}]]}
        return TFDS(write_dataset(tmp_path, features, splits, **options), "train")

    return make


def plain(row):
    return {name: np.asarray(value).tolist() for name, value in row.items()}


def test_episodes(tmp_path, path_kind):
    [batch] = Loader(TFDS(write_episodes(tmp_path), "train"), 5)
    for row, steps in enumerate([3, 1, 5, 4, 2]):
        for key, expected in episode(row, steps).items():
            found = batch[key][row]
            if key.startswith("steps/"):
                assert batch[f"{key}_length"][row] == steps
                found = found[:steps]
            assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


def old(name, **content):
    return {"type": f"tensorflow_datasets.core.features.moved.{name}", "content": content}


def test_the_three_forms_agree(source):
    video = node("Video", "video", dtype="uint8", shape=dimensions((None, 8, 8, 3)))
    audio = node("Audio", "audio", dtype="int16", shape=dimensions([None]), encoding="NONE")
    inner = {"features": sequence({"x": tensor("int32", [2])})}
    current = as_node({"a": inner, "clip": video, "n": label(2), "sound": audio, "t": text()})
    steps = old("FeaturesDict", x=old("Tensor", shape=[2], dtype="int32"))
    older = old(
        "FeaturesDict",
        a=old("FeaturesDict", features=old("Sequence", feature=steps, length=None)),
        clip=old("Video", shape=[None, 8, 8, 3], encoding_format="png"),
        n=old("ClassLabel", num_classes=2),
        sound=old("Audio", shape=[None], dtype="int16", file_format=None),
        t=old("Text"),
    )
    mixed = {"type": "x.FeaturesDict", "proto_cls": "tensorflow_datasets.FeaturesDict"}
    wrapped = {"json": json.dumps(older["content"])}
    for form in (
        current,
        older,
        mixed | {"content": current["featuresDict"]},
        mixed | {"content": json.dumps(current["featuresDict"])},
        {"pythonClassName": "x.FeaturesDict", "jsonFeature": wrapped},
    ):
        assert RandomAccess(source(form)).features == {
            "a/features/x": FeatureList(Fixed("int32", (2,))),
            "clip": FeatureList(EncodedImage(8, resize=False)),
            "n": Fixed("int64"),
            "sound": Fixed("int16", (None,)),
            "t": Fixed("bytes", default=b""),
        }


def test_an_absent_optional_value_gets_the_filler_of_tf_data(source, path_kind):
    fillers = {"bool": False, "int8": -128, "int64": -(2**63), "uint64": 0, "string": b""}
    fillers |= {"float16": -65504.0, "float32": -3.4028234663852886e38, "float64": -np.inf}
    features = {dtype: tensor(dtype, optional=True) for dtype in fillers}
    features |= {"pair": tensor("int16", [2], optional=True), "text": text()}
    features |= {"open": tensor("int32", [None], optional=True)}
    data = RandomAccess(source(features, {}, {"int8": ints(5), "text": strings(b"hi")}))
    expected = fillers | {"pair": [-32768] * 2, "text": b"", "open": []}
    assert plain(data[0]) == expected
    assert plain(data[1]) == expected | {"int8": 5, "text": b"hi"}
    with pytest.raises(DataError, match="'n'.*no such feature"):
        RandomAccess(source({"n": tensor("int8")}))[0]


@pytest.mark.parametrize(("encoding", "pack"), [("bytes", bytes), ("zlib", zlib.compress)])
def test_an_absent_encoded_tensor_gets_the_same_filler(source, path_kind, encoding, pack):
    shapes = {"pair": [2], "open": [None], "both": [None, None]}
    features = {k: tensor("int16", shape, encoding, optional=True) for k, shape in shapes.items()}
    features["flag"] = tensor("bool", (), encoding, optional=True)
    data = strings(pack(np.array([1, 2], "<i2").tobytes()))
    full = {"pair": data, "open": data, "both/value": data, "both/shape": ints(2, 1)}
    full["flag"] = strings(pack(b"\1"))
    made = source(features, {}, full, {}, full | {"pair": strings(pack(b"odd"))})
    batches = iter(Loader(made, 2))
    batch = next(batches)
    assert {name: [row.tolist() for row in rows] for name, rows in batch.items()} == {
        "pair": [[-32768, -32768], [1, 2]],
        "open": [[], [1, 2]],
        "both": [[], [[1], [2]]],
        "flag": [False, True],
    }
    with pytest.raises(DataError, match="record 3.*'pair'.* 3 bytes"):
        next(batches)
    alone = RandomAccess(made)[0]
    assert (alone["pair"].tolist(), alone["both"].dtype) == ([-32768] * 2, np.int16)


@pytest.mark.parametrize(("shape", "default"), [((2,), ()), ((2,), 300), ((None,), 0), ("s", 0)])
def test_a_default_must_suit_its_raw(shape, default):
    with pytest.raises(ValueError, match="default"):
        Raw("int8", shape, default=default)


def test_what_cannot_be_decoded_comes_as_stored(source, caplog):
    features = {
        "custom": {"pythonClassName": "never.imported.Mesh", "jsonFeature": {"json": "{}"}},
        "flow": old("OpticalFlow"),
        "lazy": node("Audio", "audio", dtype="int16", shape=dimensions([None]), lazyDecode=True),
        "open": sequence(tensor("int32", [None])),
        "two": image((2, 2, 2)),
        "deep": sequence(sequence(tensor("uint8", [None, None], "bytes"))),
    }
    grey_alpha = encoded(noise(2, 2, 2))
    record = {
        "custom/faces": ints(1, 2),
        "custom/points": floats(0.5),
        "customer": ints(9),
        "lazy": strings(b"RIFF"),
        "open": ints(1, 2, 3),
        "two": strings(grey_alpha),
        "deep/value/ragged_flat_values": strings(b"ab"),
        "deep/value/ragged_row_lengths_0": ints(1),
        "deep/shape/ragged_flat_values": ints(1, 2),
        "deep/shape/ragged_row_lengths_0": ints(1),
    }
    row = RandomAccess(source(features, record))[0]
    assert set(row) == set(record) - {"customer"}
    assert (row["custom/faces"].tolist(), row["open"].tolist()) == ([1, 2], [1, 2, 3])
    assert (row["lazy"], row["two"]) == (b"RIFF", grey_alpha)
    assert "'flow' is left out" in caplog.text and "'two' has the shape" in caplog.text
    assert "never" not in sys.modules


def test_a_sequence_at_the_top_and_images_of_any_size(source):
    pictures = [noise(2, 3), noise(5, 4)]
    features = sequence({"frame": image((None, None, 3))}, "Dataset")
    row = RandomAccess(source(features, {"frame": strings(*map(encoded, pictures))}))[0]
    assert [frame.tolist() for frame in row["frame"]] == [each.tolist() for each in pictures]


@pytest.mark.parametrize("form", ["PNG", "JPEG"])
@pytest.mark.parametrize("is_list", [False, True])
def test_an_image_of_another_size_is_never_resized_unasked(source, path_kind, form, is_list):
    stated = image((8, 8, 3))
    records = [{"x": strings(encoded(noise(side, 8), form))} for side in (8, 16)]
    made = source({"x": sequence(stated) if is_list else stated}, *records)
    assert RandomAccess(made)[0]["x"].shape[-3:] == (8, 8, 3)
    with pytest.raises(DataError, match=r"record 1.*'x'.*is \(16, 8\), and not \(8, 8\)") as caught:
        list(Loader(made, 2))
    assert 'EncodedImage("stored"), or resize it with EncodedImage((8, 8))' in str(caught.value)
    [batch] = Loader(made, 2, features={"x": EncodedImage((8, 8))})
    assert batch["x"].shape == (2, 8, 8, 3)


def test_bfloat16_is_left_out_without_ml_dtypes(source, monkeypatch, caplog):
    made = source({"b": tensor("bfloat16", [2], "bytes"), "n": tensor("int64")})
    assert RandomAccess(made).features["b"] == Raw("bfloat16", (2,))
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert importlib.util.find_spec("ml_dtypes") is None
    assert list(RandomAccess(made).features) == ["n"]
    assert "'b' is left out" in caplog.text


@pytest.mark.parametrize("name", ["words_length", "valid"])
def test_a_colliding_leaf_shows_the_features_to_write(source, name):
    features = {"words": sequence(text()), name: tensor("int64")}
    made = source(features, {"words": strings(b"a", b"b"), name: ints(7)})
    with pytest.raises(ValueError, match=f"two columns would be named '{name}'") as caught:
        list(Loader(made, 1, remainder="pad"))
    specs = {"Fixed": prefetchd.Fixed, "FeatureList": prefetchd.FeatureList}
    advised = eval(str(caught.value).rpartition("features=")[2], specs)
    [batch] = Loader(made, 1, remainder="pad", features=advised)
    assert (batch[f"{name}_"].tolist(), batch["words_length"].tolist()) == ([7], [2])


def test_label_files(source, tmp_path):
    features = {"a": {"b/c": sequence(label(2))}, "d": sequence(sequence(label(1))), "e": label(4)}
    labels = {"a-b.c": [" één\r", "", "a\u2028b"], "d": ["x"]}
    assert source(features, labels=labels).classes == {
        "a/b/c": ["één", "a\u2028b"],
        "d/ragged_flat_values": ["x"],
    }
    with pytest.raises(
        DataError, match="e.labels.txt: it names 1 classes, but features.json has 4"
    ):
        _ = source(features, labels={"e": ["only"]}).classes


def nested(depth):
    return text() if depth == 1 else {"x": nested(depth - 1)}


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        ({"a": tensor("float8")}, "'a': 'float8' is not a dtype"),
        ({"a": tensor("int8", [-2])}, "'a': an axis must be a whole number"),
        ({"a": tensor("int8", [2**40])}, "'a': shape"),
        ({"a": node("Sequence", "sequence")}, "'a': a feature must be an object, not null"),
        ({"a/b": text(), "a": {"b": text()}}, "stored as 'a/b' too"),
        ({"a" * 5000: text()}, "at most 4,096 characters"),
        ({}, "no feature that can be read"),
        (nested(MAX_DEPTH + 1), "nested over 32 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_features_name_the_file_and_can_be_overruled(source, features, cause):
    made = source(features, {"n": ints(3)})
    with pytest.raises(DataError, match=f"features.json: .*{cause}"):
        RandomAccess(made)
    assert RandomAccess(made, features={"n": Fixed("int64")})[0] == {"n": 3}


@pytest.mark.parametrize("name", ["features.json", "dataset_info.json"])
def test_metadata_has_limits(source, tmp_path, name):
    for content, cause in [
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "must be an object"),
        (b"{", "not JSON"),
        (b"\xff", "not UTF-8"),
        (None, "at most 64 MiB"),
    ]:
        made = source(nested(MAX_DEPTH))
        if content:
            (tmp_path / name).write_bytes(content)
        else:
            os.truncate(tmp_path / name, MAX_METADATA_BYTES + 1)
        with pytest.raises(DataError, match=f"{name}: .*{cause}"):
            RandomAccess(made)
