"""`FeatureList` on plain features, clips, and the tables of steps under both."""

import numpy as np
import pytest

from prefetchd import EncodedImage, FeatureList, Fixed, Loader, Padded, Raw, Slices
from prefetchd.codec.arrays import BufferPool
from prefetchd.codec.decoder import Decoder
from prefetchd.codec.images.encoding import png_of
from tests.codec.columns.helpers import cause_of
from tests.support import (
    comparable,
    decode,
    example,
    floats,
    in_block,
    ints,
    steps,
    strings,
    write_file,
)

pytestmark = pytest.mark.usefixtures("path_kind")


def frame(value):
    return png_of(np.full((2, 2, 3), value, np.uint8))


@pytest.mark.parametrize(
    ("stored", "dtype", "values"),
    [
        (ints, "int64", [0, -1, 300, 2**62, 127, 128]),
        (floats, "float32", [0.5, -1, 3, 4, 5, 6]),
        (strings, "bytes", [b"", b"a", b"b" * 200, b"\n\1", b"d", b"e"]),
    ],
)
@pytest.mark.parametrize("width", [1, 2, 3, 6])
def test_a_plain_feature_reads_as_the_list_of_its_steps(stored, dtype, values, width):
    rows = [values, [], values[:width], values[::-1]]
    plain = [example(a=stored(*row)) for row in rows]
    lists = [
        example({"a": steps(*(stored(*row[at:][:width]) for at in range(0, len(row), width)))})
        for row in rows
    ]
    features = {"a": FeatureList(Fixed(dtype, width))}
    expected, faults = decode(lists, features)
    assert not faults
    assert expected["a"][0].ravel().tolist() == values
    for records in (plain, plain[:2] + lists[2:]):
        assert comparable(decode(records, features)[0]) == comparable(expected)


def test_a_feature_list_comes_before_a_plain_feature_of_its_name():
    record = example({"a": steps(ints(1))}, a=ints(2, 3))
    batch, _ = decode([record], {"a": FeatureList(Fixed("int64")), "b": Padded("int64", key="a")})
    assert (batch["a"].tolist(), batch["b"].tolist()) == ([[1]], [[2, 3]])


@pytest.mark.parametrize(
    "spec", [FeatureList(Fixed("int64"), allow_missing=True), FeatureList(Padded("int64"))]
)
def test_a_list_that_may_be_missing_does_not_read_a_plain_feature(spec):
    assert decode([example(a=ints(1, 2))], {"a": spec})[0]["a_length"].tolist() == [0]


@pytest.mark.parametrize(
    ("record", "spec", "message"),
    [
        (example(a=ints(1, 2, 3)), Fixed("int64", 2), "3 values, which is not a whole number"),
        (example(a=ints(1, 2)), Fixed("int64", (None,)), "needs a step of a fixed size"),
        (example(a=ints(1, 300)), Fixed("uint8"), "step 1: the value 300 does not fit"),
        (example(a=floats(1)), Fixed("int64"), "step 0: it holds float32 values"),
        (example(b=ints(1)), Fixed("int64"), "no such feature; its keys are 'b'"),
    ],
)
def test_what_cannot_be_cut(record, spec, message):
    assert message in cause_of(record, FeatureList(spec))


def test_the_advice_for_a_list_of_images_works():
    record = example(a=strings(frame(1), frame(2)))
    assert "in a FeatureList" in cause_of(record, EncodedImage())
    batch, _ = decode([record], {"a": FeatureList(EncodedImage())})
    assert batch["a"][0, :, 0, 0, 0].tolist() == [1, 2]
    nested = example({"a": steps(strings(frame(1), frame(2)))})
    assert "FeatureList" not in cause_of(nested, FeatureList(EncodedImage()))


@pytest.mark.parametrize(
    ("options", "clips"),
    [
        ({}, [[1, 2, 3], [1, 2, 0], [0, 0, 0]]),
        ({"stride": 4}, [[1, 5, 9], [1, 0, 0], [0, 0, 0]]),
        ({"start": "center"}, [[4, 5, 6], [1, 2, 0], [0, 0, 0]]),
        ({"start": "center", "stride": 2}, [[3, 5, 7], [1, 0, 0], [0, 0, 0]]),
        ({"start": "random", "stride": 9}, [[1, 10, 0], [1, 0, 0], [0, 0, 0]]),
    ],
)
def test_clips(options, clips):
    records = [example(a=ints(*range(1, count + 1))) for count in (10, 2, 0)]
    batch, _ = decode(records, {"a": FeatureList(Fixed("int32"), steps=3, **options)})
    assert batch["a"].tolist() == clips
    assert batch["a_length"].tolist() == np.count_nonzero(clips, axis=1).tolist()


def test_only_a_clips_frames_are_decoded_and_a_fault_names_the_stored_step():
    record = example(a=strings(b"junk", frame(1), b"junk", frame(3), b"junk"))
    clip = FeatureList(EncodedImage(2), steps=2, stride=2, start="center")
    assert decode([record], {"a": clip})[0]["a"][0, :, 0, 0, 0].tolist() == [1, 3]
    assert cause_of(record, FeatureList(EncodedImage(2), steps=1, start="center"))[:7] == "step 2:"


def test_random_clips_reach_every_start_agree_across_lists_and_follow_the_seed(tmp_path):
    record = example({"b": steps(*map(floats, range(7)))}, a=ints(*range(7)))
    path = write_file(tmp_path / "clips.tfrecord", [record] * 100)
    features = {
        name: FeatureList(Fixed(dtype), steps=2, stride=2, start="random")
        for name, dtype in (("a", "int64"), ("b", "float32"))
    }

    def starts(seed):
        with Loader(path, 50, features=features, seed=seed, epochs=2) as loader:
            batches = list(loader)
        assert all((batch["a"] == batch["b"]).all() for batch in batches)
        return [tuple(batch["a"][:, 0].tolist()) for batch in batches]

    assert {start for batch in starts(0) for start in batch} == set(range(5))
    assert len({*starts(0), *starts(0), *starts(1)}) == 8


def test_a_skipped_record_changes_no_other_rows_clip():
    features = {"a": FeatureList(Fixed("int64"), steps=1, start="random")}
    records = [example(a=ints(*range(1000)))] * 4
    whole, _ = decode(records, features)
    rest, [_] = decode([example(), *records[1:]], features)
    assert rest["a"].tolist() == whole["a"][1:].tolist()


@pytest.mark.parametrize(
    ("record", "outcome"),
    [
        (example(a=strings(b"ab", b"cdef"), n=ints(1, 2)), [(1, 2), (2, 2)]),
        (example(a=strings(b"ab", b"cdef"), n=ints(2)), [(2, 1), (2, 2)]),
        (example({"n": steps(ints(2), ints(4))}, a=strings(b"ab", b"cdef")), [(2, 1), (4, 1)]),
        (example({"n": steps(ints(2))}, a=strings(b"ab", b"cd")), "2 steps, but 'n' has 1 steps"),
        (example(a=strings(b"ab", b"cd"), n=ints(1, 1, 1)), "3 values, which do not divide"),
        (example(a=strings(b"ab")), "step 0: its shape needs 'n'"),
    ],
)
def test_a_named_axis_is_one_for_each_step_or_one_for_all(record, outcome):
    spec = FeatureList(Raw("uint8", ("n", None)))
    if isinstance(outcome, str):
        assert outcome in cause_of(record, spec)
    else:
        assert [step.shape for step in decode([record], {"a": spec})[0]["a"][0]] == outcome


def test_a_clip_takes_each_steps_own_shape_and_pads_with_empty_arrays():
    record = example(a=strings(b"ab", b"x", b"cdef"), shape=ints(1, 2, 1, 1, 4, 1))
    spec = FeatureList(Raw("uint8", "shape"), steps=3, stride=2)
    [clip] = decode([record], {"a": spec})[0]["a"]
    assert [(step.shape, step.tobytes()) for step in clip] == [
        ((1, 2), b"ab"),
        ((4, 1), b"cdef"),
        ((0,), b""),
    ]


def test_buckets_count_the_steps_of_plain_features():
    decoder = Decoder({"a": FeatureList(Fixed("int64", 2))})
    records = in_block([example(a=ints(*range(6))), example({"a": steps(ints(1, 2))}), example()])
    assert decoder.lengths(records, "a").tolist() == [3, 1, 0]
    assert len(next(decoder.decode(records, [3], BufferPool())).faults) == 1


def test_the_rows_of_slices_are_cut_too():
    rows = np.array([np.arange(4) / 3, np.arange(2) / 7], object)
    features = {"a": FeatureList(Fixed("float64", 2))}
    with Loader(Slices({"a": rows}), 2, features=features) as loader:
        [batch] = loader
    assert batch["a"].reshape(2, 4).tolist() == [rows[0].tolist(), [0, 1 / 7, 0, 0]]


def test_a_list_that_passes_over_a_plain_feature_says_how_to_cut_it(tmp_path, caplog):
    path = write_file(tmp_path / "a", [example(a=ints(1, 2))])
    with Loader(path, 1, features={"a": FeatureList(Fixed("int64", default=0))}) as loader:
        assert [batch["a_length"].tolist() for batch in loader] == [[0]]
    assert "cut it into steps with a FeatureList that has no allow_missing, default" in caplog.text
