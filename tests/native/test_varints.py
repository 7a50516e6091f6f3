import random

import numpy as np
import pytest

from prefetchd import Fixed, Ragged
from tests.support import decode, example, field, ints, varint

pytestmark = pytest.mark.usefixtures("cpu")

INT_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def packed(content):
    return example(a=field(3, field(1, content)))


@pytest.mark.parametrize("most_bits", [7, 14, 28, 35, 64])
def test_lists_of_every_length(most_bits):
    rng = random.Random(most_bits)
    for count in [*range(150), 1024, 1025, 5000]:
        values = [rng.getrandbits(rng.randint(0, most_bits)) for _ in range(count)]
        expected = np.array(values, np.uint64).view(np.int64).tolist()
        for spec in (Fixed("int64", count), Ragged("int64")):
            batch, faults = decode([example(a=ints(*values))], {"a": spec})
            assert (batch["a"].ravel().tolist(), list(faults)) == (expected, [])


@pytest.mark.parametrize("odd", [2**28, -1])
def test_one_long_value_at_every_place(odd):
    rows = [[300] * place + [odd] + [5, 70_000] * (50 - place // 2) for place in range(100)]
    batch, _ = decode([example(a=ints(*row)) for row in rows], {"a": Ragged("int64")})
    assert batch["a"].tolist() == sum(rows, [])


def test_an_eleven_byte_varint_is_refused_at_every_place_even_if_unwanted():
    contents = [
        b"\x01" * before + b"\xff" * 10 + b"\x01" * after
        for before in range(40)
        for after in range(1, 20)
    ]
    for features in ({"a": Ragged("int64")}, {"other": Ragged("int64")}):
        assert len(decode(list(map(packed, contents)), features)[1]) == len(contents)


def test_padded_varints_keep_their_value():
    rows = [packed(varint(77, size)) for size in range(1, 11)] * 3
    assert decode(rows, {"a": Fixed("uint8")})[0]["a"].tolist() == [77] * 30


@pytest.mark.parametrize("dtype", INT_TYPES)
@pytest.mark.parametrize("count", [1, 50])
def test_each_type_takes_exactly_its_range(dtype, count):
    low, high = np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)
    outside = [value for value in (low - 1, high + 1) if -(2**63) <= value < 2**63]
    rows = [example(a=ints(*[0] * (count - 1), value)) for value in (low, high, 0, *outside)]
    batch, faults = decode(rows, {"a": Fixed(dtype, count)})
    assert batch["a"][:, -1].tolist() == [low, high, 0]
    advice = "; wrap=True keeps its bits" if dtype == "uint64" else ""
    assert [fault.cause for fault in faults] == [
        f"the value {value} does not fit {dtype}{advice}" for value in outside
    ]
