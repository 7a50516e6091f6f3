import numpy as np
import pytest

from prefetchd import FeatureList, Fixed, Key, Padded, Payload, Ragged
from prefetchd.codec.arrays import BufferPool
from prefetchd.codec.decoder import Decoder
from tests.codec.columns.helpers import cause_of
from tests.support import decode, example, floats, in_block, ints, numbered, steps, strings

pytestmark = pytest.mark.usefixtures("path_kind")

UNEVEN = [example(a=ints(1, 2, 3)), example(), example(a=ints(4)), example(a=b"")]


def columns(payloads, **features):
    batch, faults = decode(payloads, features)
    assert not faults
    assert all(array.flags.writeable and array.flags.c_contiguous for array in batch.values())
    return {name: array.tolist() for name, array in batch.items()}


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float16", "float32", "float64"])
def test_fixed_numbers(dtype):
    make = floats if dtype.startswith("float") else ints
    rows = [example(a=make(n), b=make(n, 1, 2, 3)) for n in range(3)]
    batch, _ = decode(rows, {"a": Fixed(dtype), "b": Fixed(np.dtype(dtype), (2, 2))})
    assert batch["a"].dtype == batch["b"].dtype == dtype
    assert batch["a"].tolist() == [0, 1, 2]
    assert batch["b"].tolist() == [[[n, 1], [2, 3]] for n in range(3)]


def test_fixed_bytes_keep_their_nuls():
    rows = [example(a=strings(b"x\0"), b=strings(b"", b"y"))]
    assert columns(rows, a=Fixed("bytes"), b=Fixed("bytes", 2)) == {
        "a": [b"x\0"],
        "b": [[b"", b"y"]],
    }


def test_a_default_stands_in_for_no_key_and_no_kind():
    rows = [example(), example(a=b"", b=b"", c=b""), example(a=ints(1, 2), c=strings(b"z"))]
    found = columns(
        rows, a=Fixed("int16", 2, [8, 9]), b=Fixed("float64", 2, 0.1), c=Fixed("bytes", (), "é")
    )
    assert found == {
        "a": [[8, 9], [8, 9], [1, 2]],
        "b": [[0.1, 0.1]] * 3,
        "c": ["é".encode(), "é".encode(), b"z"],
    }


@pytest.mark.parametrize(
    ("stored", "spec", "message"),
    [
        (ints(), Fixed("int64", default=1), "holds 0 values, but shape () needs 1"),
        (ints(1, 2), Fixed("int64", 3), "holds 2 values, but shape (3,) needs 3"),
        (b"", Fixed("int64"), "no list of values"),
        (floats(1), Fixed("int64"), "holds float32 values, but its spec needs int64"),
        (floats(), Ragged("int64"), "holds float32 values"),
        (ints(1), Padded("bytes"), "holds int64 values, but its spec needs bytes"),
        (ints(1, 256), Ragged("uint8"), "256 does not fit uint8"),
        (ints(-1), Padded("uint64"), "-1 does not fit uint64"),
        (floats(1e6), Fixed("float16"), "does not fit float16"),
        (ints(1, 2, 3), Padded("int64", 2), "3 values, more than the length of 2"),
    ],
)
def test_a_record_that_does_not_fit(stored, spec, message):
    assert message in cause_of(example(a=stored), spec)


def test_a_misspelt_key_lists_those_that_exist():
    _, (fault,) = decode([example(label=ints(1), image=ints(2))], {"lable": Fixed("int64")})
    assert "its keys are 'image', 'label' (did you mean 'label'?)" in fault.cause


def test_ragged():
    assert columns(UNEVEN, a=Ragged("int32")) == {"a": [1, 2, 3, 4], "a_offsets": [0, 3, 3, 4, 4]}
    rows = [example(a=strings(b"x", b"")), example(a=strings(b"y"))]
    assert columns(rows, a=Ragged("bytes")) == {"a": [b"x", b"", b"y"], "a_offsets": [0, 2, 3]}


@pytest.mark.parametrize(
    ("options", "first", "third", "lengths"),
    [
        ({}, [1, 2, 3], [4, 0, 0], [3, 0, 1, 0]),
        ({"length": 4, "value": -1}, [1, 2, 3, -1], [4, -1, -1, -1], [3, 0, 1, 0]),
        ({"length": [8, 2, 4]}, [1, 2, 3, 0], [4, 0, 0, 0], [3, 0, 1, 0]),
        ({"length": 2, "truncate": True}, [1, 2], [4, 0], [2, 0, 1, 0]),
    ],
)
@pytest.mark.parametrize("dtype", ["int64", "int8", "float32", "float64"])
def test_padded(dtype, options, first, third, lengths):
    make = floats if dtype.startswith("float") else ints
    rows = [example(a=make(1, 2, 3)), example(), example(a=make(4)), example(a=b"")]
    blank = [options.get("value", 0)] * len(first)
    assert columns(rows, a=Padded(dtype, **options)) == {
        "a": [first, blank, third, blank],
        "a_length": lengths,
    }


def test_padded_bytes():
    rows = [example(a=strings(b"x", b"y", b"z")), example(a=strings(b"w"))]
    assert columns(rows, a=Padded("bytes", 2, truncate=True))["a"] == [[b"x", b"y"], [b"w", b""]]


def test_a_value_that_is_truncated_away_need_not_fit():
    assert columns([example(a=ints(1, 999))], a=Padded("uint8", 1, truncate=True))["a"] == [[1]]


def test_one_stored_key_can_feed_two_columns():
    found = columns(
        [example(**{"x/y": ints(5)})], a=Fixed("int64", key="x/y"), b=Ragged("int8", key="x/y")
    )
    assert found == {"a": [5], "b": [5], "b_offsets": [0, 1]}


def test_feature_lists():
    rows = [
        example({"s": steps(ints(1, 2), ints(3, 4)), "t": steps(floats(1), floats())}, s=ints(9)),
        example({"s": steps()}, s=ints(8)),
    ]
    found = columns(
        rows,
        s=FeatureList(Fixed("int64", 2)),
        context=Fixed("int64", key="s"),
        t=FeatureList(Ragged("float32")),
    )
    assert found == {
        "s": [[[1, 2], [3, 4]], [[0, 0], [0, 0]]],
        "s_length": [2, 0],
        "context": [9, 8],
        "t": [[[1], [0]], [[0], [0]]],
        "t_step_length": [[1, 0], [0, 0]],
        "t_length": [2, 0],
    }


def test_feature_list_errors():
    spec = FeatureList(Fixed("int64"))
    uneven = example({"a": steps(ints(1), ints(1, 2))})
    assert cause_of(uneven, spec).startswith("step 1: it holds 2")
    assert "read 'a' with FeatureList" in cause_of(example({"a": steps()}), Fixed("int64"))
    assert "no such feature; its keys are 'b'" in cause_of(example(b=ints(1)), spec)
    assert columns([example()], a=FeatureList(Fixed("int64"), allow_missing=True))["a_length"] == [
        0
    ]


def test_key_and_payload_need_no_example():
    assert columns([b"\xff", b""], at=Key(), data=Payload()) == {
        "at": ["f:0", "f:1"],
        "data": [b"\xff", b""],
    }


@pytest.mark.parametrize(
    ("features", "pad_to"),
    [
        ({"a": Ragged("int64"), "a_offsets": Fixed("int64")}, None),
        ({"a": Padded("int64"), "a_length": Fixed("int64")}, None),
        ({"valid": Fixed("int64")}, 4),
    ],
)
def test_generated_names_must_not_collide(features, pad_to):
    with pytest.raises(ValueError, match="two columns would be named"):
        Decoder(features, pad_to)


def test_padding_masks_faults_and_fills_the_rest():
    rows = [example(a=ints(1), b=strings(b"x")), b"\xff", example(a=ints(2), b=strings(b"y"))]
    features = {"a": Fixed("int64"), "b": Fixed("bytes"), "c": Ragged("int64", key="a")}
    batch, faults = decode(rows, features, pad_to=4)
    assert [fault.record for fault in faults] == [1]
    assert {name: array.tolist() for name, array in batch.items()} == {
        "a": [1, 0, 2, 0],
        "b": [b"x", b"", b"y", b""],
        "c": [1, 2],
        "c_offsets": [0, 1, 1, 2, 2],
        "valid": [True, False, True, False],
    }


def test_a_fault_touches_only_its_own_batch_of_a_run():
    payloads = numbered(9)
    payloads[4] = example(id=floats(4))
    run = Decoder({"id": Fixed("int64")}).decode(in_block(payloads), [4, 0, 3, 2], BufferPool())
    assert [(batch["id"].tolist(), len(faults)) for batch, faults in run] == [
        ([0, 1, 2, 3], 0),
        ([], 0),
        ([5, 6], 1),
        ([7, 8], 0),
    ]
