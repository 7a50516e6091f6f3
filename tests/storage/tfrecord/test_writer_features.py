"""A Writer with `features=`: what it stores is what its specs read."""

import copy
import dataclasses
import random
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from prefetchd import (
    EncodedImage,
    FeatureList,
    Fixed,
    Key,
    Loader,
    Padded,
    Payload,
    Ragged,
    RandomAccess,
    Raw,
    SerializedTensor,
    Text,
    Writer,
    read_records,
)
from tests.support import comparable, example, floats, ints, steps, strings, write

NUMBERS = ["int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
SHAPES = [(), (1,), (3,), (2, 3), (0,)]
OPEN_SHAPES = [(None,), (2, None)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.tfrecord"


def written(path, features, *batches):
    with Writer(path, features=features) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return list(read_records(path))


def any_spec(rng, may_be_list=True):
    dtype, shape = rng.choice([*NUMBERS, "bytes"]), rng.choice(SHAPES)
    exotic = rng.choice([*NUMBERS, "bool", "complex64"])
    channels, first = rng.choice([1, 3, 4]), rng.random() < 0.5
    key, compression = f"axis{rng.getrandbits(32)}", rng.choice([None, "zlib"])
    named, clip = [key, (key, None, 2), (key, f"{key}b")], rng.choice([None, None, 3])
    return rng.choice(
        [
            Fixed(dtype, shape),
            Ragged(rng.choice([dtype, "bool"])),
            Padded(dtype, rng.choice([None, 4, [2, 6]]), b"-" if dtype == "bytes" else 7),
            Raw(rng.choice([exotic, ">i2", "S3", "U2", "datetime64[s]"]), shape),
            SerializedTensor(rng.choice([exotic, "bytes"]), shape),
            EncodedImage(rng.choice([None, (2, 5)]), channels, channels_first=first),
            EncodedImage(None, channels, "float32", mean=0.4, std=0.2),
            Text(),
            Fixed(rng.choice([dtype, "bool"]), rng.choice(OPEN_SHAPES), rng.choice([None, []])),
            rng.choice([Fixed, Ragged, Padded])("uint64", wrap=True),
            Raw(exotic, rng.choice([shape, *OPEN_SHAPES, *named]), compression=compression),
            Raw(rng.choice([">i2", "bfloat16"]), rng.choice([shape, *named])),
            SerializedTensor(rng.choice([exotic, "bytes"]), rng.choice([None, (None, None)])),
            *[FeatureList(any_spec(rng, False), steps=clip) for _ in range(5 * may_be_list)],
        ]
    )


def any_value(spec, rng):
    if isinstance(spec, FeatureList):
        return [any_value(spec.spec, rng) for _ in range(rng.integers(4))]
    if isinstance(spec, Text):
        return "é" * rng.integers(3)
    if isinstance(spec, EncodedImage):
        pixels = rng.integers(256, size=(2, 5, spec.channels), dtype=np.uint8)
        return pixels.transpose(2, 0, 1) if spec.channels_first else pixels
    shape = getattr(spec, "shape", (rng.integers(5),))
    shape = shape if isinstance(shape, tuple) else (None, None)
    least = isinstance(spec, Raw) and len(shape) == 3  # or its None would be lost
    shape = [
        rng.integers(least, 3) if size is None or isinstance(size, str) else size for size in shape
    ]
    if getattr(spec, "wrap", False):
        return np.asarray(rng.integers(2**64, size=shape, dtype=np.uint64))
    if spec.dtype == "bytes":
        values = [rng.bytes(rng.integers(3)) + b"\0" for _ in range(int(np.prod(shape)))]
        return np.array(values, object).reshape(shape)
    dtype = np.dtype(spec.dtype)
    if dtype.kind in "fc":
        return np.asarray(rng.normal(size=shape), np.float32).astype(dtype)
    return np.asarray(rng.integers(2 if dtype.kind == "b" else 100, size=shape)).astype(dtype)


def all_batches(path, size, **options):
    with Loader(path, size, **options) as loader:
        return list(loader), loader.features


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(80))
def test_a_loaders_batches_are_written_again_as_they_were(tmp_path, seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    features = {f"c{n}": any_spec(rng) for n in range(rng.randint(1, 5))}
    for name in rng.sample(list(features), rng.randint(0, len(features))):
        features[name] = dataclasses.replace(features[name], key=f"stored/{name}")
    rows = [
        {spec.key or name: any_value(spec, values) for name, spec in features.items()}
        for _ in range(7)
    ]
    write(tmp_path / "a", rows, features=features)
    for row, read in zip(rows, RandomAccess(tmp_path / "a"), strict=True):
        for name, spec in features.items():
            if isinstance(spec, Fixed | Raw | SerializedTensor | Ragged):
                assert np.array(read[name], row[spec.key or name].dtype).tolist() == (
                    row[spec.key or name].tolist()
                )
    remainder = rng.choice(["keep", "pad", "pad", "drop"])
    batches, stored = all_batches(tmp_path / "a", 4, remainder=remainder)
    again = written(tmp_path / "b", stored, *batches)
    assert again == list(read_records(tmp_path / "a"))[: 4 if remainder == "drop" else 7]
    read_again, _ = all_batches(tmp_path / "b", 4, remainder=remainder)
    assert list(map(comparable, read_again)) == list(map(comparable, batches))
    # The same rows as lists, with a mask of any pattern.
    valid = values.random(7) < 0.6
    as_lists = {key: [row[key] for row in rows] for key in rows[0]} | {"valid": valid}
    kept = [record for record, is_valid in zip(read_records(tmp_path / "a"), valid) if is_valid]  # noqa: B905
    assert written(tmp_path / "c", features, as_lists) == kept
    (whole,), _ = all_batches(tmp_path / "a", 7)
    assert written(tmp_path / "d", features, whole | {"valid": valid}) == kept


@pytest.mark.parametrize(
    ("spec", "value", "feature"),
    [
        (Raw("float16", 2), np.float32([1, 0.1]), strings(np.float16([1, 0.1]).tobytes())),
        (Raw(">u2", (2, 1)), [1, 2], strings(b"\0\1\0\2")),
        (Raw("uint8", (2, 2)), np.uint8([[1, 2], [3, 4]]).T, strings(b"\1\3\2\4")),
        (Raw("uint64", 2), [2**64 - 1, 1], strings(b"\xff" * 8 + b"\1" + bytes(7))),
        (Raw("float32", ()), np.float32("nan"), strings(np.float32("nan").tobytes())),
        (Raw("uint8", 9), b"as it is", strings(b"as it is")),
        (Raw("uint8", 9), float("nan"), b""),
        (EncodedImage(), b"as it is", strings(b"as it is")),
        (SerializedTensor("int8", 1), b"as it is", strings(b"as it is")),
        (Fixed("float32", 2), np.array([1, 2]), floats(1, 2)),
        (Fixed("float32"), 3, floats(3)),
        (Fixed("float64"), 0.1, floats(0.1)),
        (Fixed("int64"), 3.0, ints(3)),
        (Fixed("int64", (2, 2)), [1, 2, 3, 4], ints(1, 2, 3, 4)),
        (Fixed("int64", default=1), [], b""),
        (Fixed("bytes"), np.float64("nan"), b""),
        (Fixed("bytes"), None, b""),
        (Padded("int64", 1, truncate=True), np.array([1, 2]), ints(1, 2)),
    ],
    ids=range(18),
)
def test_what_is_stored(out, spec, value, feature):
    expected = [example(a=feature, other=ints(1))]
    write(out, [{"a": value, "other": 1}], features={"a": spec})
    assert list(read_records(out)) == expected
    column = value[None] if isinstance(value, np.ndarray | np.generic) else [value]
    assert written(out, {"a": spec}, {"a": column, "other": [1]}) == expected


@pytest.mark.parametrize(
    ("spec", "value", "message"),
    [
        (Raw("uint8", 2), np.array([1, 256]), "256 does not fit uint8"),
        (Raw("uint64", 1), np.array([-1]), "-1 does not fit uint64"),
        (Raw("int64", 1), np.array([2.0**63]), "does not fit int64"),
        (Raw("float16", 1), np.array([1e6]), "does not fit float16"),
        (Raw("float32", 1), np.complex64([1j]), "holds complex64"),
        (Raw("S2", 1), np.array([b"abc"]), "does not fit"),
        (Raw("uint8", (2, 3)), np.zeros((3, 2), np.uint8), r"shape is \(3, 2\)"),
        (Raw("uint8", 1), "ab", "holds <U2"),
        (SerializedTensor("bool", 1), np.array([2]), "2 does not fit bool"),
        (SerializedTensor("bytes", 1), np.array([2]), "text or bytes"),
        (Fixed("int64"), np.float32(0.5), "0.5 does not fit int64"),
        (Fixed("int64"), np.float32("nan"), "nan does not fit int64"),
        (Fixed("int64", 2), [2**60 + 1, 1.0], "not all of a type"),
        (Fixed("int8"), 128, "128 does not fit int8"),
        (Fixed("float32"), np.int64(2**24 + 1), "does not fit float32"),
        (Fixed("float16"), 1e6, "does not fit float16"),
        (Fixed("float64"), np.int64(2**24 + 1), "does not fit float32"),
        (Fixed("int64", 2), np.zeros(3, int), r"shape is \(3,\)"),
        (Fixed("int64", (2, 3, 4)), np.zeros((4, 6), int), r"shape is \(4, 6\)"),
        (Fixed("bytes"), np.int64(1), "text or bytes"),
        (Ragged("bool"), np.array([2]), "2 does not fit bool"),
        (Padded("int64", [1, 2]), np.zeros(3, int), "more than the length of 2"),
        (EncodedImage(), np.zeros((3, 8, 8), np.uint8), r"not \(height, width, 3\)"),
        (EncodedImage(), np.full((1, 1, 3), 0.5), "256 levels"),
        (EncodedImage(dtype="float32"), np.full((1, 1, 3), 0.5), "256 levels"),
        (FeatureList(Raw("uint8", 1)), np.array([[1], [-1]]), "-1 does not fit uint8"),
        (FeatureList(Fixed("int64")), np.int64(1), "one value for each step"),
    ],
    ids=range(27),
)
def test_what_would_not_read_back_is_refused(out, spec, value, message):
    column = value[None] if isinstance(value, np.ndarray | np.generic) else [value]
    with Writer(out, features={"a": spec}) as writer:
        with pytest.raises((TypeError, ValueError), match=f"feature 'a', under .*{message}"):
            writer.write({"a": value})
        with pytest.raises((TypeError, ValueError), match=f"column 'a', row 0.*{message}"):
            writer.write_batch({"a": column})
    assert list(read_records(out)) == []


def test_float64_is_rounded_with_a_warning(out, caplog):
    stored = written(out, {"a": Fixed("float64")}, {"a": np.array([0.1])})
    assert stored == [example(a=floats(0.1))]
    assert "'a' will be rounded to float32" in caplog.text


def test_a_misfit_in_the_last_row_refuses_the_batch_and_padding_is_not_looked_at(out):
    values = np.zeros((300, 1000), np.int64)
    values[-1, -1] = 256
    with Writer(out, features={"a": Padded("uint8")}) as writer:
        with pytest.raises(ValueError, match="row 299.*256 does not fit"):
            writer.write_batch({"a": values})
        writer.write_batch({"a": values, "a_length": np.arange(300)})
    assert [row["a_length"] for row in RandomAccess(out)] == list(range(300))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"a_length": [1, 4]}, "from 0 to 3, not 4"),
        ({"a_length": [1, -1]}, "from 0 to 3, not -1"),
        ({"a_length": [1.0, 2.0]}, "must be integers"),
        ({"a_length": [1]}, "integers of shape|same number of rows"),
        ({"valid": [True]}, "same number of rows"),
        ({"valid": [1, 0]}, "needs a bool for each"),
        ({"valid": [True, False], "b": [1, 2], "b_offsets": [0, 1, 3]}, "from 0 to 2"),
    ],
)
@pytest.mark.parametrize("form", [np.array, list])
def test_bad_lengths_and_masks(out, form, more, message):
    with pytest.raises(ValueError, match=message):
        written(out, {"a": Padded("int64")}, {"a": form([[1, 2, 3]] * 2), **more})


def test_lists_are_cut_by_their_lengths_too(out):
    batch = {"s": [[[1, 2], [3, 0], [0, 0]]], "s_length": [2], "s_step_length": [[2, 1, 0]]}
    expected = example({"s": steps(ints(1, 2), ints(3))})
    assert written(out, {"s": FeatureList(Padded("int64"))}, batch) == [expected]


def test_valid_and_lengths_are_stored_where_they_are_not_a_loaders(out):
    batch = {"a": [[1, 0]], "a_length": [1], "valid": [False]}
    expected = [example(a=ints(1, 0), a_length=ints(1), valid=ints(0))]
    assert written(out, None, batch) == expected
    assert written(out, {"a": Fixed("int64", 2), "valid": Fixed("int64")}, batch) == expected


def test_keys_are_stored_names(out, caplog):
    features = {"x": Raw("uint8", 1, key="k")}
    expected = [example(k=strings(b"\1"), x=ints(2))]
    assert written(out, features, {"k": [[1]], "x": [2]}) == expected
    write(out, [{"x": [2]}], features=features)
    assert list(read_records(out)) == [example(x=ints(2))]
    assert "the records have 'x', but its spec reads 'k'" in caplog.text


@pytest.mark.parametrize(
    "features",
    [
        None,
        {"n": Fixed("int64", key="a"), "a": FeatureList(Fixed("float32"))},
        {"u": Raw("uint8", 2, key="b"), "v": Raw("int16", (), key="b"), "b": Fixed("bytes")},
        {"x": Fixed("int64", key="a"), "a": Fixed("bytes", key="b")},
        {"data": Payload(), "place": Key()},
        {"data": Payload(), "n": Ragged("int64", key="a")},
    ],
)
def test_specs_that_share_names_keys_or_records(tmp_path, features):
    with Writer(tmp_path / "a") as writer:
        for n in range(3):
            writer.write({"a": n, "b": bytes([n, 1])}, {"a": [0.5] * n})
    batches, stored = all_batches(tmp_path / "a", 2, features=features, remainder="pad")
    written(tmp_path / "b", stored, *batches)
    for ours, theirs in zip(
        all_batches(tmp_path / "b", 2, remainder="pad")[0], batches, strict=True
    ):
        assert comparable(ours | {"place": np.zeros(0)}) == comparable(
            theirs | {"place": np.zeros(0)}
        )


def test_columns_of_one_feature_must_agree(out):
    features = {"u": Fixed("int64", key="a"), "v": Fixed("int8", key="a"), "data": Payload()}
    with pytest.raises(ValueError, match="'u' and 'v' are both stored as 'a'"):
        written(out, features, {"u": [1], "v": [2]})
    for more in ({"u": [2]}, {"unlisted": [1]}):
        with pytest.raises(ValueError, match="holds whole records"):
            written(out, features, {"data": [example(a=ints(1))], **more})


def test_a_large_batch_is_converted_in_bounded_memory(out):
    rows = np.broadcast_to(np.arange(1 << 14, dtype=np.float32), (1024, 1 << 14))
    tracemalloc.start()
    try:
        with Writer(out, features={"a": Raw("float64", 1 << 14)}) as writer:
            writer.write_batch({"a": rows, "valid": np.arange(1024) != 5})
        assert tracemalloc.get_traced_memory()[1] < 48 << 20
    finally:
        tracemalloc.stop()
    assert np.array_equal(RandomAccess(out)[1022]["a"], rows[0])


@pytest.mark.parametrize(
    ("spec", "column"),
    [
        (Payload(), [bytes(100_000)] * 640),
        (SerializedTensor("bytes", ()), np.full(640, bytes(100_000), object)),
    ],
)
def test_a_large_batch_of_strings_is_not_copied_whole(out, spec, column):
    tracemalloc.start()
    try:
        with Writer(out, features={"a": spec}) as writer:
            writer.write_batch({"a": column})
        assert tracemalloc.get_traced_memory()[1] < 48 << 20
    finally:
        tracemalloc.stop()
    records = RandomAccess(out)
    assert len(records) == 640 and records[639]["a"] == column[0]


def test_a_payload_that_is_too_large_refuses_its_whole_batch(out, monkeypatch):
    monkeypatch.setattr("prefetchd.codec.framing.MAX_RECORD_BYTES", 4)
    with Writer(out, features={"a": Payload()}) as writer:
        with pytest.raises(ValueError, match="at most 4 bytes, not 5"):
            writer.write_batch({"a": [b"fits", b"large"]})
        writer.write_batch({"a": [b"next"]})
    assert list(read_records(out)) == [b"next"]


@pytest.mark.parametrize(
    ("spec", "columns"),
    [
        (Fixed("uint8"), {"a": np.array([0, 1, 300])}),
        (Fixed("uint8"), {"a": [0, 1, 300]}),
        (Fixed("int64"), {"a": [0, 1, 2**70]}),
        (Fixed("int64"), {"unlisted": np.array([0, 1, 1e300])}),
        (Ragged("uint8"), {"a": np.array([0, 1, 300]), "a_offsets": [0, 1, 2, 3]}),
        (Padded("uint8"), {"a": np.array([[0], [1], [300]]), "a_length": [1, 1, 1]}),
        (Padded("uint8"), {"a": [[0], [1], [300]], "a_length": [1, 1, 1]}),
        (FeatureList(Padded("uint8")), {"a": np.array([[[0]], [[1]], [[300]]])}),
        (EncodedImage(None, 1), {"a": np.array([0, 1, 300]).reshape(3, 1, 1, 1)}),
    ],
)
def test_a_refusal_counts_the_rows_that_are_not_valid_too(out, spec, columns):
    with pytest.raises(ValueError, match="row 2"):
        written(out, {"a": spec}, {**columns, "valid": [False, True, True]})


@pytest.mark.parametrize("masked", ["a", "b_length", "c_offsets", "valid"])
def test_what_lies_under_a_mask_is_not_used(out, masked):
    features = {"a": Raw("complex64", ()), "b": Padded("int64"), "c": Ragged("int64")}
    batch = {"a": [1j], "b": [[1]], "b_length": [1], "c": [1], "c_offsets": [0, 1], "valid": [True]}
    assert len(written(out, features, batch)) == 1
    with pytest.raises(ValueError, match=f"'{masked}' has masked values"):
        written(out, features, {**batch, masked: np.ma.array(batch[masked], mask=True)})


@pytest.mark.parametrize("spec", [Fixed("int64", 2, default=7), Fixed("bytes", default=b"-")])
def test_no_values_read_back_as_the_default(out, spec):
    with Writer(out, features={"a": spec}) as writer:
        writer.write({"a": []})
        writer.write({"a": np.zeros(0)})
        writer.write_batch({"a": [[]]})
        writer.write_batch({"a": np.zeros((2, 0))})
        writer.write_batch({"a": np.zeros(0), "a_offsets": [0, 0]})
    (batch,), _ = all_batches(out, 6)
    assert len(batch["a"]) == 6 and set(batch["a"].flat) in ({7}, {b"-"})


@pytest.mark.parametrize(
    ("spec", "record", "message"),
    [
        (Fixed("int8", (None, 2)), {"a": [1, 2, 3]}, r"\(3,\), not \(None, 2\)"),
        (Raw("int8", ("n", 2)), {"a": [1, 2]}, r"\(2,\), not \('n', 2\)"),
        (Raw("int8", ("n", "n")), {"a": [[1, 2]]}, r"\(1, 2\), not \('n', 'n'\)"),
        (Raw("int8", ("n", None)), {"a": np.zeros((0, 3))}, "would read back as 0"),
        (Raw("int8", ("n",)), {"a": [1, 2], "n": 3}, r"makes 'n' \[2\], but \[3\] was given"),
        (FeatureList(Raw("int8", "n")), {"a": [[1], [[1]]]}, "differ in their number of axes"),
        (SerializedTensor("int8", (None, 2)), {"a": [1, 2]}, r"\(2,\), not \(None, 2\)"),
    ],
)
def test_a_shape_that_would_read_back_otherwise_is_refused(out, spec, record, message):
    with Writer(out, features={"a": spec}) as writer:
        with pytest.raises(ValueError, match=message):
            writer.write(record)
        with pytest.raises(ValueError, match=f"row 0.*{message}"):
            writer.write_batch({key: [value] for key, value in record.items()})


def test_named_axes_are_stored_beside_the_array(out):
    features = {"a": Raw("uint8", ("h", "w"))}
    [record] = written(out, features, {"a": np.zeros((1, 2, 3), np.uint8), "w": [3]})
    assert record == example(a=strings(bytes(6)), w=ints(3), h=ints(2))


def test_clips_with_a_stride_are_not_written_to_be_strided_again(out):
    features = {"a": FeatureList(Fixed("int64"), steps=2, stride=2)}
    assert written(out, features, {"a": [[1, 2, 3]]})
    [batch], _ = all_batches(out, 1)
    assert batch["a"].tolist() == [[1, 3]]
    with pytest.raises(ValueError, match="no stride"):
        written(out.with_name("again"), features, batch)


@pytest.mark.parametrize(
    ("spec", "buffer"),
    [
        (Fixed("int64", (2,)), np.zeros(2, np.int64)),
        (Fixed("int64", (2,)), [0, 0]),
        (Ragged("float32"), np.zeros(2, np.float32)),
        (Raw("uint8", (2,)), np.zeros(2, np.uint8)),
        (Raw("uint8", (2,)), bytearray(2)),
        (Raw("uint8", ("width",)), np.zeros(2, np.uint8)),
        (EncodedImage(2), np.zeros((2, 2, 3), np.uint8)),
    ],
)
def test_an_iterator_may_refill_one_buffer_for_every_step(tmp_path, spec, buffer):
    def refilled():
        for step in range(3):
            buffer[0] = step
            yield buffer

    for name, given in [("refilled", refilled()), ("copied", list(map(copy.copy, refilled())))]:
        with Writer(tmp_path / name, features={"a": FeatureList(spec)}) as writer:
            writer.write({}, {"a": given})
    assert (tmp_path / "refilled").read_bytes() == (tmp_path / "copied").read_bytes()
    features, expected = {"a": FeatureList(spec)}, list(read_records(tmp_path / "copied"))
    assert written(tmp_path / "batch", features, {"a": [refilled(), refilled()]}) == expected * 2
    write(tmp_path / "among values", [{"a": refilled()}], features=features)
    assert list(read_records(tmp_path / "among values")) == expected
    buffer[0] = 0
    rows = written(tmp_path / "rows", features, {"a": [[buffer], refilled()]})
    buffer[0] = 0
    assert rows == written(tmp_path / "first row", features, {"a": [[buffer]]}) + expected


@pytest.mark.parametrize(("mode", "channels"), [("P", 1), ("YCbCr", 3), ("CMYK", 4)])
def test_a_pillow_image_is_not_taken_for_another_mode(out, mode, channels):
    image, spec = Image.new(mode, (2, 2)), EncodedImage(channels=channels)
    with Writer(out, features={"a": spec, "s": FeatureList(spec)}) as writer:
        for record in [({"a": image},), ({}, {"s": iter([image])})]:
            with pytest.raises(ValueError, match=f"its mode is {mode}"):
                writer.write(*record)
        writer.write({"a": image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])})
