"""The sidecar's requests. An input is a stream, or with an odd first byte one message's body."""

import contextlib

from prefetchd.order.batching import StepsTaken
from prefetchd.order.state import ResumePoint, checked_resume_point
from prefetchd.sidecar import protocol


def seeds(rng):
    requests = [
        protocol.Open("train", 1, 2),
        protocol.Open("train", None, None),
        protocol.Status(),
        protocol.Ask("a1", "stats"),
        protocol.Start(list(ResumePoint(2, 1, (StepsTaken(2, 8, "keep", 5),), (1, 2, 3), 100))),
        protocol.Stop(1),
        protocol.Ack(3, [0, 1], [2]),
    ]
    frames = list(map(protocol.frame_request, requests))
    yield b"\x00" + b"".join(frames)
    yield from (b"\x01" + frame[4:] for frame in frames)


def check(data):
    stream = data[1:]
    if sum(data[:1]) % 2:
        stream = len(stream).to_bytes(4, "little") + stream
    try:
        requests = protocol.take_requests(bytearray(stream))
    except protocol.ProtocolError:
        return
    half = len(stream) // 2
    buffer = bytearray(stream[:half])
    in_halves = protocol.take_requests(buffer) + protocol.take_requests(buffer + stream[half:])
    assert repr(in_halves) == repr(requests)
    for request in requests:
        if isinstance(request, protocol.Start):
            with contextlib.suppress(ValueError):
                checked_resume_point(request.place)
