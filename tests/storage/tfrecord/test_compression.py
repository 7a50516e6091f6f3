import gzip
import io
import random
import zlib

import pytest

from prefetchd import DataError, read_records
from tests.support import COMPRESSIONS, framed, numbered, packed, read_past_damage, write_file

PAYLOADS = numbered(20)
CONTENT = framed(*PAYLOADS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.tfrecord"


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("payloads", [[], [b""], PAYLOADS], ids=len)
def test_content_decides_and_not_the_name(tmp_path, compression, payloads):
    assert list(read_records(write_file(tmp_path / "a.gz", payloads, compression))) == payloads


@pytest.mark.parametrize("length", [35_615, 559_903, 40_056, 376, 24_184, 55_928])
def test_a_first_length_that_looks_like_a_magic_number(path, length):
    assert list(read_records(write_file(path, [bytes(length)]))) == [bytes(length)]


@pytest.mark.parametrize("level", [0, 1, 9])
@pytest.mark.parametrize("window_bits", [9, 15, 31])
def test_any_level_and_window(path, level, window_bits):
    path.write_bytes(zlib.compress(CONTENT, level, window_bits))
    assert list(read_records(path)) == PAYLOADS


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
@pytest.mark.parametrize("block_bytes", [1, 2, 3, 5, 8, 13, 21, 1 << 20])
def test_members_empty_or_split_inside_a_record(path, compression, block_bytes):
    parts = [b"", CONTENT[:5], b"", CONTENT[5:100], CONTENT[100:], b""]
    path.write_bytes(b"".join(packed(part, compression) for part in parts))
    assert read_past_damage(path, block_bytes=block_bytes) == (PAYLOADS, None)


@pytest.mark.parametrize("block_bytes", [3, 16, 1 << 20])
def test_a_gzip_header_with_a_name(path, block_bytes):
    stored = io.BytesIO()
    with gzip.GzipFile("a rather long name.tfrecord", "wb", fileobj=stored) as file:
        file.write(CONTENT)
    path.write_bytes(stored.getvalue() * 2)
    assert read_past_damage(path, block_bytes=block_bytes) == (PAYLOADS * 2, None)


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
@pytest.mark.parametrize("rest", [b"\0", bytes(512), b"junk" * 9], ids=len)
def test_what_follows_the_stream_is_never_ignored(path, compression, rest):
    path.write_bytes(packed(CONTENT, compression) + rest)
    found, error = read_past_damage(path)
    assert found == PAYLOADS
    assert (error.record, error.offset) == (20, len(CONTENT))
    assert f"the {compression.upper()} stream" in error.cause


def test_a_large_cut_stream_gives_every_record_that_it_holds(path):
    rng = random.Random(0)
    payloads = [rng.randbytes(500) * 2 for _ in range(3000)]
    path.write_bytes(packed(framed(*payloads), "gzip")[:-400_000])
    whole = len(zlib.decompressobj(31).decompress(path.read_bytes())) // 1016
    found, error = read_past_damage(path)
    assert found == payloads[:whole]
    assert "cut short" in error.cause


@pytest.mark.parametrize("stored", COMPRESSIONS)
@pytest.mark.parametrize("stated", [None, "", "GZIP", "zlib"])
def test_a_stated_compression_is_obeyed(path, stored, stated):
    records = read_records(write_file(path, PAYLOADS, stored), compression=stated)
    if (stated or "").lower() == (stored or ""):
        assert list(records) == PAYLOADS
    else:
        with pytest.raises(DataError):
            next(records)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_file_of_no_bytes_is_empty_under_any_setting(path, compression):
    path.touch()
    assert list(read_records(path, compression=compression)) == []
