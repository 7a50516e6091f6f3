import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefetchd import DataError
from prefetchd.storage.filesystems.base import File
from prefetchd.storage.filesystems.local import LOCAL
from prefetchd.storage.filesystems.remote.ranges import RangedStream

CONTENT = bytes(range(251)) * 8


class Recorded(File):
    def __init__(self, unit=1, before_read=lambda: None):
        super().__init__(LOCAL, "a", "a", len(CONTENT), "1")
        self.unit, self.before_read, self.content, self.reads = unit, before_read, CONTENT, []

    def open(self, start=0, stop=None, ahead_bytes=0):
        return RangedStream(self, start, stop, ahead_bytes)

    def read(self, offset, size):
        self.reads.append((offset, size))
        self.before_read()
        return self.content[offset : offset + size]

    def request_unit(self):
        return self.unit


@given(
    start=st.integers(0, 2100),
    stop=st.none() | st.integers(0, 2100),
    ahead=st.integers(0, 3000),
    read_bytes=st.integers(50, 900),
    unit=st.sampled_from([1, 32]),
)
def test_each_byte_is_fetched_once_and_within_the_bound(start, stop, ahead, read_bytes, unit):
    file, out, got = Recorded(unit), memoryview(bytearray(read_bytes)), b""
    stream = file.open(start, stop, ahead)
    while size := stream.readinto(out):
        assert sum(count for _, count in file.reads) - len(got) <= ahead + read_bytes
        got += out[:size]
    assert got == CONTENT[start:stop] and sum(count for _, count in file.reads) == len(got)
    assert all(offset % unit == 0 for offset, _ in sorted(file.reads)[1:])


def test_requests_run_at_the_same_time():
    together = threading.Barrier(4, timeout=30)
    stream = Recorded(before_read=together.wait).open(0, 400, ahead_bytes=300)
    assert stream.readinto(memoryview(bytearray(100))) == 100


def test_a_failed_request_is_never_passed_over():
    file = Recorded()
    file.content = CONTENT[:150]
    stream, out = file.open(ahead_bytes=300), memoryview(bytearray(100))
    assert stream.readinto(out) == 100
    for _ in range(2):
        with pytest.raises(DataError, match="replaced"):
            stream.readinto(out)
