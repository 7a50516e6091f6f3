"""Counts and offsets: where they come from, and when they are not believed."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from prefetchd import DataError, Fixed, Loader, RandomAccess, Writer, convert, read_records
from prefetchd.storage.filesystems.local import LOCAL
from prefetchd.storage.index import index_file
from prefetchd.storage.tfds.json_files import MAX_METADATA_BYTES
from prefetchd.storage.tfrecord.reader import ShardSpan
from tests.support import (
    COMPRESSIONS,
    failing,
    flipped,
    numbered,
    offsets_of,
    open_files,
    picked,
    read_span,
    reads_in_python,
    write,
    write_file,
)

PAYLOADS = numbered(30)

# Version 1 is a promise: every later release reads this, and describes the same file so.
GOLDEN_HEADER = (
    b'{"features":{"a":{"type":"fixed","dtype":"uint8","shape":[1,2]},"b":{"type":"ragged","dtyp'
    b'e":"bytes"}},"about":{},"shards":[{"name":"a.tfrecord","size":89,"fingerprint":"c0795551b3'
    b'11e0e9","compression":null,"records":2,"offsets_crc":2816166207}]}  '
)
GOLDEN_PREAMBLE = bytes.fromhex("50464449 4e444558 01000000 f8000000 69b0e7d1 00000000")
GOLDEN = GOLDEN_PREAMBLE + GOLDEN_HEADER + np.array([0, 43, 89], "<i8").tobytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tfrecord"


def with_metadata(path, payloads, **options):
    write(path, payloads, **options)
    return path.with_name("a_tfrecord.prefetchd")


def all_picked(source):
    dataset = open_files(source)
    return picked(dataset, range(dataset.total()))


def idx_text(payloads, line="{} {}\n"):
    return "".join(map(line.format, offsets_of(payloads), (len(p) + 16 for p in payloads)))


def cache_files():
    return list(Path(os.environ["PREFETCHD_CACHE_DIR"]).glob("index-v1/*.prefetchd"))


def test_version_1_of_the_metadata(path, scans):
    rows = [{"a": np.uint8([[n, 2]]), "b": ["x"] * n} for n in (1, 2)]
    assert with_metadata(path, rows).read_bytes() == GOLDEN
    data = RandomAccess(path)
    assert (len(data), data.features["a"], scans) == (2, Fixed("uint8", (1, 2)), [])


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_writers_counts_serve_also_after_a_move(tmp_path, scans, compression):
    write(tmp_path / "old" / "a.tfrecord", PAYLOADS, compression=compression, shard_bytes=500)
    dataset = open_files((tmp_path / "old").rename(tmp_path / "new"))
    assert (dataset.total(), scans, cache_files()) == (30, [], [])


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("block_bytes", [30, 1 << 20])
def test_any_span(path, path_kind, compression, block_bytes):
    dataset = open_files(write_file(path, PAYLOADS, compression))
    assert dataset.counts().tolist() == [30]
    for start, stop in [(0, 0), (0, 1), (7, 19), (29, 30), (12, None), (30, None)]:
        found = read_span(ShardSpan(dataset.shards[0], start, stop), block_bytes=block_bytes)
        assert found == (PAYLOADS[start:stop], None)


def test_a_span_of_a_plain_file_reads_only_its_own_bytes(path, monkeypatch):
    dataset, sizes, preadv = open_files(write_file(path, PAYLOADS)), [], os.preadv
    dataset.total()
    monkeypatch.setattr(os, "preadv", lambda *args: sizes.append(preadv(*args)) or sizes[-1])
    with reads_in_python():
        read_span(ShardSpan(dataset.shards[0], 10, 20))
    assert sum(sizes) == offsets_of(PAYLOADS[10:20])[-1]


@pytest.mark.parametrize("others", [PAYLOADS[1:], PAYLOADS[::-1], PAYLOADS * 2], ids=len)
def test_stale_metadata_is_passed_over(path, others, caplog):
    write(path, PAYLOADS, features={"wrong": Fixed("int64")})
    write_file(path, others)
    assert all_picked(path) == others
    assert list(RandomAccess(path).features) == ["id", "text"]
    assert "has changed since" in caplog.text


def test_every_cut_and_flip_of_the_metadata(path):
    metadata = with_metadata(path, PAYLOADS[:3])
    good = metadata.read_bytes()
    for at in range(len(good)):
        for content in (good[:at], flipped(good, at, 0x10)):
            metadata.unlink()
            metadata.write_bytes(content)
            assert all_picked(path) == PAYLOADS[:3]


def test_offsets_that_stop_short_of_the_end_are_not_believed(path):
    metadata, file = with_metadata(path, PAYLOADS), LOCAL.file(str(path))
    offsets = np.array(offsets_of(PAYLOADS[:-1]))
    facts = index_file.ShardFacts(path.name, file.size, file.fingerprint(), None, offsets)
    metadata.write_bytes(b"".join(index_file.serialise([facts])))
    with pytest.raises(DataError, match="it holds 30 records, which contradicts a_tfrecord"):
        all_picked(path)


def test_a_later_version_is_passed_over(path, caplog):
    metadata = with_metadata(path, PAYLOADS)
    metadata.write_bytes(flipped(metadata.read_bytes(), 8, 3))
    assert all_picked(path) == PAYLOADS
    assert "its format is version 2" in caplog.text


def test_one_scan_is_cached_outside_the_datas_folder(path, scans, path_kind):
    write_file(path, PAYLOADS)
    path.parent.chmod(0o555)
    try:
        assert all_picked(path) == all_picked(path) == PAYLOADS
    finally:
        path.parent.chmod(0o755)
    assert (scans, len(cache_files()), os.listdir(path.parent)) == ([path.name], 1, [path.name])


def test_the_cache_notices_a_change_that_keeps_size_ends_and_mtime(path):
    ends = [bytes(5000)]
    before = write_file(path, [*ends, bytes(16), *ends]).stat()
    assert open_files(path).total() == 3
    os.replace(write_file(path.with_name("new"), [*ends, b"", b"", *ends]), path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert open_files(path).total() == 4


@pytest.mark.parametrize(
    "spoil", [lambda data: data[:-9], lambda data: flipped(data, len(data) - 40)]
)
def test_a_damaged_cache_entry_is_made_again(path, scans, spoil):
    all_picked(write_file(path, PAYLOADS))
    (entry,) = cache_files()
    entry.write_bytes(spoil(entry.read_bytes()))
    assert all_picked(path) == all_picked(path) == PAYLOADS
    assert len(scans) == 2


def test_an_unusable_cache_folder_only_warns(path, monkeypatch, caplog):
    monkeypatch.setenv("PREFETCHD_CACHE_DIR", str(write_file(path, PAYLOADS) / "below a file"))
    assert all_picked(path) == PAYLOADS
    assert "cannot cache offsets" in caplog.text


def test_a_full_disk_leaves_no_cache_entry(path):
    write_file(path, PAYLOADS)
    with failing("replace", errno.ENOSPC):
        assert all_picked(path) == PAYLOADS
    left = Path(os.environ["PREFETCHD_CACHE_DIR"]).glob("*/*")
    assert {file.suffix for file in left} == {".lock"}


def test_processes_that_start_together_scan_each_file_once(tmp_path):
    names = [write_file(tmp_path / f"{n}.tfrecord", numbered(n)).name for n in range(12)]
    script = """
import os, sys, time
from prefetchd.storage.index import scan as scanning
from prefetchd.storage.sources import tfrecords
from prefetchd.storage.tfrecord import discovery

def slow_scan(shard, *_, scan=scanning.scan):
    os.write(2, f"{shard.file.basename} ".encode())
    time.sleep(0.05)
    return scan(shard)

scanning.scan = slow_scan
print(flush=True)
input()
print(tfrecords.TFRecords(discovery.resolve(sys.argv[1])).counts().sum())
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", script, tmp_path]
    processes = [subprocess.Popen(command, text=True, **pipes) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    totals, scanned = zip(*(process.communicate() for process in processes), strict=True)
    assert totals == ("66\n",) * 4
    assert sorted(" ".join(scanned).split()) == sorted(names)


@pytest.mark.parametrize("name", ["a.tfrecord.idx", "a.idx"])
@pytest.mark.parametrize("line", ["{} {}\n", "{}\t{} \r\n"])
def test_an_idx_saves_the_scan(path, scans, name, line):
    write_file(path, PAYLOADS).with_name(name).write_text(idx_text(PAYLOADS, line))
    assert (all_picked(path), scans) == (PAYLOADS, [])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "not an index",
        idx_text(PAYLOADS)[:-2],
        idx_text(PAYLOADS[:-1]),
        idx_text(PAYLOADS[::-1]),
        idx_text([bytes(offsets_of(PAYLOADS)[-1] - 16)]),
        "0 " + "9" * 40,
        "0 16\n" * 9999,
    ],
    ids=range(8),
)
def test_a_cut_stale_or_foreign_idx_is_passed_over(path, text, caplog):
    write_file(path, PAYLOADS).with_name("a.idx").write_text(text)
    assert all_picked(path) == PAYLOADS
    assert "not using" in caplog.text


@pytest.mark.parametrize("options", [{}, {"shuffle": "global"}])
def test_an_idx_that_is_wrong_between_its_probes_raises(path, options):
    lines = idx_text(PAYLOADS).splitlines()
    lines[1:3] = [f"{len(PAYLOADS[0]) + 16} {len(PAYLOADS[1] + PAYLOADS[2]) + 32}"]
    write_file(path, PAYLOADS).with_name("a.idx").write_text("\n".join(lines))
    with pytest.raises(DataError, match="stale|contradicts"), Loader(path, 4, **options) as loader:
        len(loader)
        list(loader)


def tfds_folder(folder, counts, **more):
    for number in range(2):
        write_file(folder / f"set-train.tfrecord-0000{number}-of-00002", PAYLOADS[number::2])
    split = {"name": "train", "shardLengths": list(map(str, counts)), **more}
    (folder / "dataset_info.json").write_text(json.dumps({"name": "set", "splits": [split]}))
    return open_files(folder)


def test_tfds_counts_save_the_scan(tmp_path, scans):
    dataset = tfds_folder(tmp_path, [15, 15], numBytes=str(sum(map(len, PAYLOADS))))
    assert (dataset.counts().tolist(), scans) == ([15, 15], [])
    assert read_span(ShardSpan(dataset.shards[1], 4, 6)) == (PAYLOADS[1::2][4:6], None)


@pytest.mark.parametrize(
    ("counts", "more"), [([15, 14], {"numBytes": "7"}), ([30], {}), ([0, 15], {}), ([-1, "x"], {})]
)
def test_tfds_counts_that_cannot_be_right_are_passed_over(tmp_path, counts, more):
    assert tfds_folder(tmp_path, counts, **more).counts().tolist() == [15, 15]


def test_a_count_is_checked_against_the_files_end(tmp_path):
    dataset = tfds_folder(tmp_path, [14, 17])
    dataset.total()
    found, error = read_span(ShardSpan(dataset.shards[0]))
    assert len(found) == 14
    assert "more data follows, which contradicts dataset_info.json" in error.cause
    found, error = read_span(ShardSpan(dataset.shards[1]))
    assert (found[:15], error) == (PAYLOADS[1::2], None)
    assert [fault.record for fault in found[15:]] == [15, 16]


def test_a_tfds_count_holds_without_len_and_after_a_scan(tmp_path):
    tfds_folder(tmp_path, [15, 17])
    for _ in range(2):
        with pytest.raises(DataError, match="record 15.*dataset_info.json counts"):
            list(read_records(tmp_path))
        with pytest.raises(DataError, match="holds 15 records, which contradicts dataset_info"):
            all_picked(tmp_path)


def test_a_resume_past_damage_keeps_the_places_that_tfds_counts(tmp_path):
    for shard in tfds_folder(tmp_path, [15, 15]).shards:
        path = Path(shard.file.path)
        path.write_bytes(path.read_bytes()[:100] + bytes(250) + path.read_bytes()[350:])

    def rest(state=None):
        with Loader(tmp_path, 2, shuffle=True, shuffle_buffer=4, max_skipped=99) as loader:
            if state:
                loader.load_state_dict(state)
            return [(batch["id"].tolist(), loader.state_dict()) for batch in loader]

    whole = rest()
    assert len(whole) == 15
    for step, (_, state) in enumerate(whole, 1):
        assert [ids for ids, _ in rest(state)] == [ids for ids, _ in whole[step:]]


def test_oversized_descriptions_are_not_read(tmp_path, monkeypatch):
    dataset = tfds_folder(tmp_path, [1, 1])
    os.truncate(tmp_path / "dataset_info.json", MAX_METADATA_BYTES + 1)
    with (tmp_path / "set-train_tfrecord.prefetchd").open("wb") as metadata:
        metadata.write(
            b"PFDINDEX\1\0\0\0" + (index_file.MAX_HEADER_BYTES + 8).to_bytes(4, "little")
        )
        metadata.truncate(2 * index_file.MAX_HEADER_BYTES)
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, n, at: sizes.append(n) or pread(fd, n, at))
    assert dataset.total() == 30
    assert max(sizes) <= 4096


@pytest.mark.parametrize("kept", [0, 9])
def test_a_tfds_shard_that_was_cut(tmp_path, kept):
    shard = tfds_folder(tmp_path, [15, 15], numBytes=str(sum(map(len, PAYLOADS)))).shards[0]
    os.truncate(shard.file.path, offsets_of(PAYLOADS[::2])[kept])
    with pytest.raises(DataError, match=f"record {kept}.*dataset_info.json counts"):
        list(read_records(tmp_path))
    made = convert(tmp_path, tmp_path / "out/a", shards=2, salvage=True)
    assert (made.records, made.fault_count) == (15 + kept, 1)


def test_a_header_over_the_limit_is_not_said_to_be_cut_short(tmp_path, monkeypatch):
    with Writer(tmp_path / "a.tfrecord") as writer:
        writer.write({"id": 1})
    monkeypatch.setattr(index_file, "MAX_HEADER_BYTES", 8)
    with pytest.raises(index_file.BadIndex, match="over the limit of 0 MiB"):
        index_file.read_index(LOCAL.find(str(tmp_path / "a_tfrecord.prefetchd")))
