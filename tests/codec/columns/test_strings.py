import numpy as np
import pytest

from prefetchd import FeatureList, Raw, SerializedTensor
from tests.support import decode, example, field, ints, steps, strings, varint

pytestmark = pytest.mark.usefixtures("path_kind")


def tensor(code, shape, body):
    dims = b"".join(field(2, b"\x08" + varint(size) if size else b"") for size in shape)
    return b"\x08" + varint(code) + field(2, dims) + body


def read(data, spec):
    batch, faults = decode([example(a=strings(data))] * 2, {"a": spec})
    return faults[0].cause if faults else batch["a"][1]


@pytest.mark.parametrize("dtype", ["uint8", "bool", "float16", ">i4", "complex64", "S3", "M8[s]"])
def test_raw(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    found = read(array.tobytes(), Raw(dtype, (2, 3)))
    assert found.dtype == array.dtype.newbyteorder("=")
    assert found.tolist() == array.tolist()


@pytest.mark.parametrize("dtype", ["S4", "U1", ">i4"])
def test_the_raw_that_would_fit_keeps_an_unusual_dtype(dtype):
    assert read(b"a" * 12, Raw(dtype, 2)).endswith(f"{Raw(dtype, 3)!r} would fit")


def test_raw_steps():
    row = example({"a": steps(strings(b"\1\2"), strings(b"\3\4"))})
    assert decode([row], {"a": FeatureList(Raw("uint8", 2))})[0]["a"].tolist() == [[[1, 2], [3, 4]]]


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (bytes(8 * 8 * 3 * 4), 'Raw("float32", (8, 8, 3)) would fit'),
        (bytes(8 * 8), 'Raw("uint8", (8, 8, 1)) would fit'),
        (bytes(9 * 9 * 3 * 4), 'Raw("float32", (9, 9, 3)) would fit'),
        (bytes(7), 'Raw("uint8", (7,)) would fit'),
        (b"\xff\xd8\xff\xe0JFIF", "a JPEG image, which EncodedImage decodes"),
        (tensor(3, [2], field(4, bytes(8))), 'SerializedTensor("int32", (2,)) would fit'),
    ],
    ids=range(6),
)
def test_a_wrong_raw_size_says_what_would_fit(data, advice):
    cause = read(data, Raw("uint8", (8, 8, 3)))
    assert f"it holds {len(data)} bytes" in cause
    assert "needs 192" in cause
    assert advice in cause


@pytest.mark.parametrize(
    ("stored", "message"), [(strings(b"a", b"b"), "2 strings"), (ints(1), "holds int64")]
)
def test_raw_needs_one_string(stored, message):
    assert message in decode([example(a=stored)], {"a": Raw("uint8", 1)})[1][0].cause


@pytest.mark.parametrize(
    ("data", "dtype", "shape", "values"),
    [
        (tensor(3, [2], field(4, np.int32([1, 2]).tobytes())), "int32", 2, [1, 2]),
        (tensor(1, [], field(4, np.float32(1).tobytes())), "float32", (), 1),
        (tensor(1, [0, 2], b""), "float32", (0, 2), []),
        (tensor(7, [2], field(8, b"x") + field(8, b"yz")), "bytes", 2, [b"x", b"yz"]),
        (tensor(3, [4], field(7, b"\1\2")), "int32", 4, [1, 2, 2, 2]),
        (tensor(9, [2], b""), "int64", 2, [0, 0]),
        (tensor(19, [1], field(13, varint(0x3C00))), "float16", 1, [1.0]),
        (tensor(8, [1], field(9, np.float32([1, 2]).tobytes())), "complex64", 1, [1 + 2j]),
    ],
)
def test_serialized_tensors(data, dtype, shape, values):
    assert read(data, SerializedTensor(dtype, shape)).tolist() == values


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (tensor(1, [2], field(4, bytes(8))), "a tensor of float32 (2,), but its spec says int32"),
        (tensor(3, [2**40], b""), "(1099511627776,)"),
        (tensor(3, [2], field(4, bytes(7))), "7 bytes are not"),
        (tensor(3, [2], field(7, b"\1\2\3")), "3 values are too many"),
        (bytes(8), "not a serialized tensor"),
    ],
)
def test_bad_tensors(data, message):
    assert message in read(data, SerializedTensor("int32", 2))
