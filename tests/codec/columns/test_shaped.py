"""Shapes that come from the data, zlib, "bool" and `wrap`."""

import tracemalloc
import zlib

import numpy as np
import pytest

from prefetchd import FeatureList, Fixed, Padded, Ragged, Raw, SerializedTensor
from prefetchd.codec import tensors
from prefetchd.codec.arrays import batch_bytes
from prefetchd.codec.columns import shaped
from tests.support import comparable, decode, example, field, flipped, floats, ints, steps, strings

pytestmark = pytest.mark.usefixtures("path_kind")

ARRAYS = [np.arange(h * w * 2, dtype="<i2").reshape(h, w, 2) for h, w in ((2, 3), (3, 2), (0, 4))]
FOUR = strings(bytes(4))


def described(arrays):
    return comparable(dict(enumerate(arrays)))


def cause_of(spec, **features):
    [fault] = decode([example(**features)], {"a": spec})[1]
    return fault.cause


def tensor(array):
    return tensors.usual_prefix(array.dtype.name, array.shape) + array.tobytes()


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("shape", [("h", "w", 2), (None, "w", 2), "shape"], ids=str)
@pytest.mark.parametrize("dtype", ["<i2", ">i2"])
def test_raw_shapes(dtype, shape, compression):
    pack = zlib.compress if compression else bytes
    records = [
        example(
            a=strings(pack(array.astype(dtype).tobytes())),
            h=ints(len(array)),
            w=ints(array.shape[1]),
            shape=ints(*array.shape),
        )
        for array in ARRAYS
    ]
    features = {"a": Raw(dtype, shape, compression=compression), "h": Fixed("int64")}
    batch, _ = decode(records, features)
    assert described(batch["a"]) == described(ARRAYS)
    assert all(array.flags.writeable for array in batch["a"])
    assert batch["h"].tolist() == [2, 3, 0]


def test_rows_that_happen_to_match_are_still_an_object_column():
    batch, _ = decode([example(a=ints(1, 2))] * 3, {"a": Fixed("int8", (None,))})
    assert (batch["a"].dtype, batch["a"].shape) == (object, (3,))


@pytest.mark.parametrize(
    ("dtype", "stored", "values"),
    [("int8", ints, [1, 0]), ("bool", ints, [1, 0]), ("float16", floats, [0.5, 2])],
)
def test_a_none_axis_anywhere(dtype, stored, values):
    records = [example(a=stored(*values * count)) for count in (3, 0, 1)]
    batch, _ = decode(records, {"a": Fixed(dtype, (2, None))})
    expected = [np.array(values * count, dtype).reshape(2, count) for count in (3, 0, 1)]
    assert described(batch["a"]) == described(expected)


@pytest.mark.parametrize(
    ("default", "row"), [([], []), (b"x", [[b"x", b"x"]]), ([b"a", b"b"], [[b"a", b"b"]])]
)
def test_the_default_of_a_none_axis(default, row):
    records = [example(), example(a=strings(b"c", b"d")), example()]
    batch, _ = decode(records, {"a": Fixed("bytes", (None, 2), default)})
    assert [array.tolist() for array in batch["a"]] == [row, [[b"c", b"d"]], row]
    assert not np.shares_memory(batch["a"][0], batch["a"][2])


@pytest.mark.parametrize("shape", [None, (None, None, 2)])
def test_tensors_keep_their_stored_shape(shape):
    records = [example(a=strings(tensor(array))) for array in ARRAYS]
    batch, _ = decode(records, {"a": SerializedTensor("int16", shape)})
    assert described(batch["a"]) == described(ARRAYS)


@pytest.mark.parametrize("bits", [0x01, 0x08, 0x80])
def test_a_tensor_with_any_byte_flipped_reads_as_it_does_through_protobuf(monkeypatch, bits):
    usual = tensor(ARRAYS[0])
    changed = [usual, usual[:-1], *(flipped(usual, at, bits) for at in range(len(usual)))]

    def outcome():
        records = [example(a=strings(data)) for data in changed]
        batch, faults = decode(records, {"a": SerializedTensor("int16")})
        return comparable(batch), list(map(str, faults))

    quick = outcome()
    monkeypatch.setattr(tensors, "_usual_layout", lambda head: None)
    assert quick == outcome()


def test_zlib_with_a_fixed_shape_is_an_ordinary_column():
    record = example(a=strings(zlib.compress(ARRAYS[0].astype(">i2").tobytes())))
    batch, _ = decode([record] * 2, {"a": Raw(">i2", (2, 3, 2), compression="zlib")})
    assert described([batch["a"]]) == described([np.stack([ARRAYS[0]] * 2)])


@pytest.mark.parametrize("shape", [(4,), (None,)])
def test_the_best_compression_there_is_inflates(shape):
    size = 4 << 20
    record = example(a=strings(zlib.compress(bytes(size), 9)))
    spec = Raw("uint8", (*shape, size // 4), compression="zlib")
    assert decode([record], {"a": spec})[0]["a"][0].shape == (4, size // 4)


@pytest.mark.parametrize("shape", [(2,), (None,)])
def test_bfloat16(shape):
    batch, _ = decode([example(a=strings(b"\x80\x3f\x20\xc0"))], {"a": Raw("bfloat16", shape)})
    assert (batch["a"][0].dtype.name, batch["a"][0].tolist()) == ("bfloat16", [1, -2.5])


@pytest.mark.parametrize(
    ("spec", "features", "message"),
    [
        (Fixed("int64", (None, 2)), {"a": ints(1, 2, 3)}, "3 values, but shape (None, 2) needs a"),
        (Fixed("bool"), {"a": ints(2)}, "the value 2 does not fit bool"),
        (Fixed("uint64"), {"a": ints(-1)}, "wrap=True"),
        (
            Raw("uint8", (None, 3)),
            {"a": FOUR},
            "4 bytes, but uint8 (None, 3) needs a multiple of 3",
        ),
        (Raw("uint8", ("n",)), {"a": FOUR, "n": ints(5)}, "4 bytes, but uint8 (5,) needs 5"),
        (Raw("uint8", ("n", None)), {"a": FOUR, "n": ints(0)}, "(0, None) needs 0"),
        (Raw("uint8", ("n",)), {"a": FOUR}, "needs 'n', but the record has no such feature"),
        (Raw("uint8", ("n",)), {"a": FOUR, "n": floats(4)}, "which holds 1 float32 values"),
        (Raw("uint8", ("n",)), {"a": FOUR, "n": ints(2, 2)}, "needs one int64 in 'n'"),
        (Raw("uint8", "n"), {"a": FOUR, "n": ints(-2, -2)}, "negative"),
        (Raw("uint8", "n"), {"a": FOUR, "n": ints(4, *[1] * 30)}, "up to 30"),
        (Raw("uint8", "n"), {"a": strings(b""), "n": ints(0, 2**62, 4)}, "limit of 2 GiB"),
        (Raw("uint8", 4), {"a": strings(zlib.compress(bytes(4)))}, 'compression="zlib"'),
        (SerializedTensor("int16", (None, 2)), {"a": strings(tensor(ARRAYS[0]))}, "(2, 3, 2), but"),
        (SerializedTensor("int8"), {"a": strings(tensor(ARRAYS[0]))}, "its spec says int8"),
    ],
    ids=range(15),
)
def test_misfits(spec, features, message):
    assert message in cause_of(spec, **features)


@pytest.mark.parametrize("shape", [(4,), ("n",)])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"plain", "not a sound zlib stream"),
        (zlib.compress(b"abcd")[:-1] + b"\0", "not a sound zlib stream"),
        (zlib.compress(b"abcd")[:-2], "cut short"),
        (zlib.compress(b"abcd") + b"!!", "2 bytes follow"),
        (zlib.compress(b"abc"), "3 bytes"),
        (zlib.compress(bytes(1 << 20)), "inflates past the 4 bytes"),
    ],
    ids=range(6),
)
def test_bad_zlib(shape, data, message):
    assert message in cause_of(Raw("uint8", shape, compression="zlib"), a=strings(data), n=ints(4))


@pytest.mark.parametrize(
    ("spec", "data", "message"),
    [
        (Raw("uint8", ("n",), compression="zlib"), zlib.compress(b"a"), "limit of 256 MiB"),
        (Raw("uint8", 1 << 30, compression="zlib"), zlib.compress(b"a"), "cannot inflate"),
        (SerializedTensor("int8"), tensors.description("int8", (1 << 30,)), "limit of 256 MiB"),
        (SerializedTensor("int8"), tensors.description("int8", (1 << 40,)), "limit of 2 GiB"),
    ],
    ids=range(4),
)
def test_a_huge_claim_is_refused_before_memory_is_taken(spec, data, message):
    cause_of(spec, a=strings(data))  # for its imports
    tracemalloc.start()
    try:
        assert message in cause_of(spec, a=strings(data), n=ints(1 << 30))
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("spec", "data"),
    [
        (Raw("uint8", (None,), compression="zlib"), zlib.compress(bytes(400))),
        (SerializedTensor("int8"), tensors.description("int8", (400,)) + field(7, b"\1")),
    ],
    ids=["zlib", "tensor"],
)
def test_the_steps_of_a_record_share_one_limit(monkeypatch, spec, data):
    monkeypatch.setattr(shaped, "MAX_EXPANDED_BYTES", 1000)
    records = [example(a=strings(*[data] * count)) for count in (2, 3, 2)]
    batch, [fault] = decode(records, {"a": FeatureList(spec)})
    assert fault.record == 1
    assert fault.cause.startswith("step 2: ")
    assert "past the limit" in fault.cause
    assert [array.size for array in batch["a"].flat] == [400] * 4


def test_rows_without_a_record_hold_empty_arrays():
    records = [example(a=ints(1)), example(a=ints(1, 2))]
    batch, _ = decode(records, {"a": Fixed("int8", (None, 2))}, pad_to=3)
    assert [array.shape for array in batch["a"]] == [(0, 2), (1, 2), (0, 2)]
    assert batch["valid"].tolist() == [False, True, False]


def test_a_batchs_bytes_include_its_arrays():
    record = example(a=floats(*[0] * 25_000), b=strings(bytes(100_000)))
    batch, _ = decode([record], {"a": Fixed("float32", (1, None)), "b": Fixed("bytes", (None,))})
    assert 200_000 < batch_bytes(batch) < 201_000


def test_bool_and_wrap():
    record = example({"l": steps(ints(-2))}, b=ints(1, 0), u=ints(-1, 5))
    features = {
        "b": Fixed("bool", 2),
        "u": Fixed("uint64", 2, wrap=True),
        "absent": Fixed("uint64", default=2**63, wrap=True),
        "l": FeatureList(Ragged("uint64", wrap=True)),
    }
    batch, _ = decode([record], features)
    assert batch["b"].dtype == bool
    assert [batch[name][0].tolist() for name in features] == [
        [True, False],
        [2**64 - 1, 5],
        2**63,
        [[2**64 - 2]],
    ]
    for spec in (Ragged("uint64", wrap=True), Padded("uint64", wrap=True), features["u"]):
        assert decode([record], {"u": spec})[0]["u"].ravel().tolist() == [2**64 - 1, 5]


@pytest.mark.parametrize(("dtype", "two"), [("int8", ints(1, 2)), ("bytes", strings(b"a", b"b"))])
def test_a_feature_with_no_kind_is_an_empty_row(dtype, two):
    records = [example(a=b""), example(b=two), example(a=two)]
    batch, [fault] = decode(records, {"a": Fixed(dtype, (None, 2))})
    assert [row.shape for row in batch["a"]] == [(0, 2), (1, 2)]
    assert "no such feature; its keys are 'b'" in fault.cause
