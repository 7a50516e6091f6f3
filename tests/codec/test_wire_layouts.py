"""Whatever protobuf accepts is read as protobuf reads it, and whatever it refuses is refused."""

import pytest
from google.protobuf.internal import api_implementation

from prefetchd import Fixed, Ragged
from tests.support import decode, example, field, floats, ints, strings

pytestmark = pytest.mark.usefixtures("path_kind")

KEY, UNKNOWN = field(1, b"a"), b"\x28\x01"


def entries(*contents):
    return field(1, b"".join(field(1, content) for content in contents))


def int_list(content):
    return example(a=field(3, content))


ACCEPTED = {
    "unpacked": (int_list(b"\x08\x01\x08\x02"), [1, 2]),
    "two packed chunks": (int_list(field(1, b"\x01") + field(1, b"\x02")), [1, 2]),
    "packed, then unpacked": (int_list(field(1, b"\x01") + b"\x08\x02"), [1, 2]),
    "unpacked, then packed": (int_list(b"\x08\x01" + field(1, b"\x02")), [1, 2]),
    "an empty chunk": (int_list(field(1, b"")), []),
    "negative": (example(a=ints(-1)), [-1]),
    "one kind twice": (example(a=ints(1) + ints(2)), [1, 2]),
    "the last kind wins": (example(a=strings(b"x") + ints(2)), [2]),
    "the last key wins": (entries(KEY + field(2, ints(1)), KEY + field(2, ints(2))), [2]),
    "even over another kind": (entries(KEY + field(2, floats(1)), KEY + field(2, ints(2))), [2]),
    "two Examples end to end": (example(a=ints(1)) + example(a=ints(2)), [2]),
    "value before key": (entries(field(2, ints(1)) + KEY), [1]),
    "no value": (entries(KEY), []),
    "no kind": (example(a=b""), []),
    "no bytes at all": (b"", []),
    "unknown in Example": (example(a=ints(1)) + UNKNOWN, [1]),
    "unknown in Features": (field(1, field(1, KEY + field(2, ints(1))) + UNKNOWN), [1]),
    "unknown in Feature": (example(a=UNKNOWN + ints(1)), [1]),
    "feature lists": (example({"s": field(1, ints(2))}, a=ints(1)), [1]),
}

REFUSED = {
    "cut short": example(a=ints(1))[:-1],
    "a varint of 11 bytes": int_list(field(1, b"\xff" * 10 + b"\x01")),
    "5 bytes of floats": example(a=ints(1), b=field(2, field(1, bytes(5)))),
    "another key is not UTF-8": entries(KEY + field(2, ints(1)), field(1, b"\xff")),
    "another key is a surrogate": entries(field(1, b"\xed\xa0\x80") + field(2, ints(1))),
    "another feature is cut": example(a=ints(1), b=field(3, field(1, b"\x80"))),
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_accepted(case):
    payload, values = ACCEPTED[case]
    batch, faults = decode([payload] * 3, {"a": Ragged("int64")})
    assert (batch["a"].tolist(), list(faults)) == (values * 3, [])
    batch, faults = decode([payload] * 3, {"a": Fixed("int64", len(values), default=0)})
    assert (batch["a"].tolist(), list(faults)) == ([values] * 3, [])


@pytest.mark.parametrize("case", REFUSED)
@pytest.mark.parametrize("spec", [Ragged("int64"), Fixed("int64")])
def test_refused(case, spec):
    batch, (fault,) = decode([example(a=ints(7)), REFUSED[case]], {"a": spec})
    assert batch["a"].tolist() == [7]
    assert fault.record == 1
    assert "not an Example" in fault.cause


@pytest.mark.parametrize("form", [lambda bits: field(1, bits), lambda bits: b"\x0d" + bits])
@pytest.mark.xfail(api_implementation.Type() == "python", reason="that protobuf quiets a NaN")
def test_a_signalling_nan_keeps_its_bits(form):
    bits = bytes.fromhex("0100807f")
    batch, _ = decode([example(a=field(2, form(bits)))], {"a": Fixed("float32")})
    assert batch["a"].tobytes() == bits
