import pickle

import pytest

from prefetchd import DataError
from prefetchd.codec import framing
from prefetchd.codec.sizes import format_bytes, parse_bytes
from tests.support import flipped, framed, header, offsets_of


def test_the_bytes_of_a_record(path_kind):
    assert framing.frame(b"").hex() == "000000000000000029039807d8ea82a2"
    assert framing.frame(b"abc").hex() == "0300000000000000b099490e6162636e57f121"


def test_scan_lists_the_leading_sound_records(path_kind):
    payloads = [b"abc", b"", b"12345"] * 1000
    data, offsets = framed(*payloads), offsets_of(payloads)
    refs, end = framing.scan(memoryview(data + b"junk" * 9))
    assert end == len(data)
    assert refs.tolist() == [[0, offsets[n] + 12, len(p), n] for n, p in enumerate(payloads)]
    assert framing.scan(memoryview(data), 2)[1] == offsets[2]
    assert framing.scan(memoryview(flipped(data, offsets[5] + 13)))[1] == offsets[5]


@pytest.mark.parametrize("length", [2**31, 2**63, 2**64 - 1, 2**64 - 16])
def test_a_huge_length_with_a_good_crc_is_no_record(path_kind, length):
    data = memoryview(header(length) + bytes(64))
    assert framing.scan(data)[1] == 0
    assert framing.find_header(data) == -1


@pytest.mark.parametrize("length", [0, 1, 0x1234, 0x7ABBCCDD, 2**31 - 1])
def test_find_header(path_kind, length):
    assert framing.find_header(memoryview(bytes(100) + header(length) * 2)) == 100
    assert framing.find_header(memoryview(bytes(100) + header(length)[:-1])) == -1


@pytest.mark.parametrize("at", range(8))
def test_one_damaged_byte_of_a_length_is_mended(at):
    assert framing.mended_length(flipped(header(70_000), at, 0x55)) == 70_000


def test_a_data_error_pickles_and_prints_safely():
    error = pickle.loads(pickle.dumps(DataError("bad", "a\x1b[2J", 3, 40, "x")))
    assert (error.path, error.record, error.offset, error.feature) == ("a\x1b[2J", 3, 40, "x")
    assert str(error) == "a\\x1b[2J, record 3, offset 40, feature 'x': bad"


@pytest.mark.parametrize(
    ("size", "count"),
    [("512MB", 512_000_000), ("1GiB", 2**30), (" 1.5 kb ", 1500), ("7", 7), (1e6, 10**6)],
)
def test_sizes(size, count):
    assert parse_bytes(size, "memory") == count


@pytest.mark.parametrize(
    "size", ["", "MB", "-1", "1 XB", 0, float("nan"), 10**400, True, None], ids=range(9)
)
def test_bad_sizes(size):
    with pytest.raises((ValueError, TypeError), match="memory must be"):
        parse_bytes(size, "memory")


def test_sizes_as_text():
    assert list(map(format_bytes, (12, 999.9, 2.5e6))) == ["12 B", "1 kB", "2.5 MB"]
