import errno
import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefetchd import DataError, SidecarError
from prefetchd.sidecar import protocol
from prefetchd.sidecar.protocol import Ack, Ask, Open, ProtocolError, Seek, Start, Status, Stop

REQUESTS = [
    Open("träin", 1, 2),
    Open("train", None, None),
    Status(),
    Ask("abc", "stats"),
    Start([1, None, [2]]),
    Seek([1, 1, [], [], None]),
    Stop(1),
    Ack(3, [0, 2], [1]),
]


def framed(body):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return bytearray(struct.pack("<I", len(body)) + body)


@pytest.mark.parametrize("chunk", [1, 7, 10_000])
def test_requests_survive_any_split(chunk):
    data = b"".join(map(protocol.frame_request, REQUESTS))
    buffer, parsed = bytearray(), []
    for start in range(0, len(data), chunk):
        buffer += data[start : start + chunk]
        parsed += protocol.take_requests(buffer)
    assert [(type(r), r) for r in parsed] == [(type(r), r) for r in REQUESTS]
    assert not buffer


def test_the_bytes_of_version_1():
    assert protocol.frame_request(Status()) == b'\x1d\0\0\0{"type":"status","version":1}'


def test_a_long_message_is_refused_at_its_length():
    with pytest.raises(ProtocolError, match="65,537 bytes is over the limit of 65,536"):
        protocol.take_requests(bytearray(struct.pack("<I", 65537)))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b"\xff", "not JSON"),
        (b"[" * 60_000, "not JSON"),
        (b"1" * 60_000, "not JSON"),
        ([], "not an object"),
        ({"type": 1}, "not an object"),
        ({"type": "run"}, "no request 'run'"),
        ({"type": "status"}, "needs a version"),
        ({"type": "status", "version": True}, "needs a version"),
        ({"type": "open", "version": 2}, "version 2, and the sidecar version 1"),
        ({"type": "stop", "run": 1, "source": "other.tfrecord"}, "exactly the fields"),
        (
            {"type": "ack", "taken": -1, "released": [], "kept": [], "wait_share": 0},
            "invalid 'taken'",
        ),
        (
            {"type": "ack", "taken": 1, "released": [[]], "kept": [], "wait_share": 0},
            "invalid 'released'",
        ),
        ({"type": "ask", "version": 1, "session": "", "question": "close"}, "invalid 'question'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests_say_why(body, cause):
    with pytest.raises(ProtocolError, match=cause):
        protocol.take_requests(framed(body))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@pytest.mark.slow
@settings(max_examples=200)
@given(st.sampled_from(REQUESTS), st.data())
def test_any_value_in_any_field_is_refused_or_kept(request, data):
    message = json.loads(protocol.frame_request(request)[4:])
    message[data.draw(st.sampled_from(sorted(message)))] = data.draw(VALUES)
    try:
        (parsed,) = protocol.take_requests(framed(message))
    except ProtocolError:
        return
    again = json.loads(protocol.frame_request(parsed)[4:])
    assert json.dumps(again, sort_keys=True) == json.dumps(message, sort_keys=True)


def crossed(error):
    return protocol.error_from_dict(json.loads(json.dumps(protocol.error_to_dict(error))))


@pytest.mark.parametrize(
    "error",
    [
        DataError("bad CRC", "a\udcff.tfrecord", 3, 120, "label"),
        FileNotFoundError(errno.ENOENT, "No TFRecord file matches", "train-*"),
        OSError("no number"),
        SidecarError("no room"),
        KeyError("image"),
        ZeroDivisionError("division by zero"),
    ],
    ids=repr,
)
def test_errors_cross_as_themselves(error):
    copy = crossed(error)
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_other_errors_cross_as_their_built_in_base():
    class Odd(ValueError):
        pass

    assert repr(crossed(Odd("why"))) == "ValueError('Odd: why')"
    assert repr(crossed(SystemExit(3))) == "RuntimeError('SystemExit: 3')"
    assert type(crossed(StopIteration())) is Exception
    assert type(crossed(UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"))) is UnicodeError


@pytest.mark.parametrize("name", ["eval", "SystemExit", "nothing"])
def test_a_reply_can_name_only_an_exception(name):
    assert type(protocol.error_from_dict({"class": name, "args": ["1"]})) is SidecarError
