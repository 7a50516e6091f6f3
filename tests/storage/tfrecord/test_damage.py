"""No cut, flipped bit or foreign file loses or changes a record in silence."""

import bisect
import random

import numpy as np
import pytest

from prefetchd import DataError, Fixed, Loader, Raw, read_records
from prefetchd.storage.tfrecord.recovery import MOST_FALSE_HEADERS
from tests.support import (
    COMPRESSIONS,
    example,
    flipped,
    framed,
    header,
    ints,
    numbered,
    offsets_of,
    open_files,
    packed,
    picked,
    read_past_damage,
    strings,
    write,
)

PAYLOADS = [b"first", b"", b"the third record" * 2, b"last"]
CONTENT, OFFSETS = framed(*PAYLOADS), offsets_of(PAYLOADS)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "data.tfrecord"
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        return path

    return save


def read_until_error(path):
    found = []
    try:
        for payload in read_records(path):
            found.append(payload)
    except DataError as error:
        assert (error.path, error.record) == (str(path), len(found))
        assert error.offset == offsets_of(found)[-1]
        return found, error
    return found, None


def places(found):
    return [item if isinstance(item, bytes) else (item.record, item.offset) for item in found]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_every_cut(saved, path_kind, compression):
    stored = packed(CONTENT, compression)
    for size in range(1, len(stored)):
        found, error = read_until_error(saved(stored[:size]))
        assert found == PAYLOADS[: len(found)]
        if compression:
            assert error
        else:
            assert len(found) == bisect.bisect_right(OFFSETS, size) - 1
            assert error is None if size in OFFSETS else "truncated" in error.cause


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("bits", [0x01, 0x20, 0xFF])
def test_every_flip(saved, path_kind, compression, bits):
    stored = packed(CONTENT, compression)
    for at in range(len(stored)):
        found, error = read_until_error(saved(flipped(stored, at, bits)))
        # A few bits of a compressed file, such as its timestamp, mean nothing.
        assert found == (PAYLOADS[: len(found)] if error else PAYLOADS)
        if not compression:
            assert error.record == bisect.bisect_right(OFFSETS, at) - 1


@pytest.mark.parametrize("block_bytes", [20, 1 << 20])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_flip_costs_only_its_record(saved, path_kind, compression, block_bytes):
    for at in range(len(CONTENT)):
        path = saved(packed(flipped(CONTENT, at, 0x10), compression))
        found, error = read_past_damage(path, block_bytes=block_bytes)
        row = bisect.bisect_right(OFFSETS, at) - 1
        assert error is None
        assert places(found) == [*PAYLOADS[:row], (row, OFFSETS[row]), *PAYLOADS[row + 1 :]]


@pytest.mark.parametrize("at", [0, 2, 7, 8, 11])
@pytest.mark.parametrize("block_bytes", [16, 1 << 20])
def test_records_inside_a_damaged_record_are_not_mistaken(saved, path_kind, at, block_bytes):
    content = framed(b"a") + flipped(framed(CONTENT), at) + framed(b"z")
    found, _ = read_past_damage(saved(content), block_bytes=block_bytes)
    assert places(found) == [b"a", (1, 17), b"z"]


def test_a_wiped_stretch_is_one_record_unless_offsets_are_stored(tmp_path, path_kind):
    path, payloads = tmp_path / "a.tfrecord", [b"%084d" % n for n in range(200)]
    write(path, payloads)
    content = path.read_bytes()
    path.write_bytes(content[:10_000] + bytes(250) + content[10_250:])
    lost = [(100, 10_000), (101, 10_100), (102, 10_200)]
    assert places(read_past_damage(path)[0]) == [*payloads[:100], *lost, *payloads[103:]]
    assert places(picked(open_files(path), range(99, 104))) == [payloads[99], *lost, payloads[103]]
    (tmp_path / "a_tfrecord.prefetchd").unlink()
    expected = [*payloads[:100], lost[0], *payloads[103:]]
    assert places(read_past_damage(path)[0]) == expected
    assert places(picked(open_files(path), range(198))) == expected


@pytest.mark.parametrize("zeros", [1, 11, 12, 3 << 20])
def test_trailing_zeros(saved, path_kind, zeros):
    found, _ = read_past_damage(saved(CONTENT + bytes(zeros)))
    assert places(found) == [*PAYLOADS, (4, len(CONTENT))]


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "an HTML page"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF" + bytes(99), "a JPEG image"),
        (packed(b"label,text\n1,hello\n", "gzip"), "text, compressed"),
        (random.Random(0).randbytes(9999), "not a TFRecord file"),
        (bytes(9999), "not a TFRecord file"),
    ],
    ids=range(6),
)
def test_a_foreign_file_is_named_and_never_skipped(saved, path_kind, content, what):
    found, error = read_past_damage(saved(content))
    assert (found, error.record, error.offset) == ([], 0, 0)
    assert what in error.cause


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(
    ("length", "cause"),
    [(2**31 - 1, "truncated"), (2**31, "over the limit"), (2**64 - 1, "over the limit")],
)
def test_a_huge_length_allocates_nothing(saved, path_kind, compression, length, cause):
    sizes = []

    class Watching:
        def empty(self, shape, dtype):
            sizes.append(shape[0])
            return np.empty(shape, dtype)

    path = saved(packed(framed(b"a") + header(length) + b"rest", compression))
    (first, fault), _ = read_past_damage(path, allocator=Watching())
    assert (first, fault.record) == (b"a", 1)
    assert cause in fault.cause
    assert max(sizes) <= 8 << 20


def test_false_headers_without_end_are_refused(saved, path_kind):
    content = framed(b"a") + b"\xff" * 12 + header(20_000) * (4 * MOST_FALSE_HEADERS)
    found, error = read_past_damage(saved(content))
    assert (found, error.record, error.offset) == ([b"a"], 1, 17)
    assert "beyond repair" in error.cause


def test_the_loader_raises_after_every_batch_before_the_damage(saved, path_kind):
    payloads = numbered(30)
    path = saved(flipped(framed(*payloads), offsets_of(payloads)[25] + 14))
    delivered = []
    with pytest.raises(DataError) as raised, Loader(path, 4) as loader:
        for batch in loader:
            delivered += batch["id"].tolist()
    assert (delivered, raised.value.record) == (list(range(24)), 25)


@pytest.mark.parametrize("at", [0, 9, 14, 1000, 50_000, 100_020, 100_051])
def test_damage_in_a_record_that_is_read_straight_into_its_batch(saved, path_kind, at):
    pixels = [bytes([n]) * 100_000 for n in range(90)]
    payloads = [example(image=strings(row), id=ints(n)) for n, row in enumerate(pixels)]
    at = min(at, len(payloads[40]) + 15)
    path = saved(flipped(framed(*payloads), offsets_of(payloads)[40] + at))
    features = {"image": Raw("uint8", 100_000), "id": Fixed("int64")}
    with Loader(path, 8, features=features, max_skipped=1) as loader:
        rows = [
            (n, row.tobytes()) for b in loader for n, row in zip(b["id"], b["image"], strict=True)
        ]
        assert [error.record for error in loader.skipped] == [40]
    assert rows == [(n, row) for n, row in enumerate(pixels) if n != 40]
