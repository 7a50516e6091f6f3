"""The length index: what it counts, and what it believes of the cache."""

import errno
import json
import os
import shutil
import struct
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

import crc32c
import numpy as np
import pytest

from prefetchd import TFDS, DataError, Slices, Subset
from prefetchd.codec.example import NOT_AN_EXAMPLE
from prefetchd.storage.index import cache, length_file, length_scan, scan
from prefetchd.storage.sources import lengths as lengths_module
from prefetchd.threads import in_thread
from prefetchd.tools.index import index
from tests.lengths import documents, listed, opened, write_files
from tests.support import (
    example,
    flipped,
    floats,
    ints,
    offsets_of,
    steps,
    strings,
    write,
    write_file,
)
from tests.tfds import write_episodes


@pytest.fixture
def unkept(monkeypatch):
    """Lengths are treated like those of a large source."""
    monkeypatch.setattr(lengths_module, "_MOST_KEPT_RECORDS", 0)


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_one_scan_gives_lengths_counts_and_offsets(tmp_path, path_kind, compression, scans):
    sizes = [[3, 0, 200], [], [1]]
    paths = write_files(tmp_path, sizes, compression)
    for _ in range(2):
        lengths = opened(paths)
        assert listed(lengths) == sizes
        assert lengths.totals.tolist() == [203, 0, 1]
        assert lengths.longest.tolist() == [200, 0, 1]
        assert lengths.source.counts().tolist() == lengths.records.tolist() == [3, 0, 1]
        assert list(lengths.source.stored_offsets(0)) == list(offsets_of(documents(sizes[0])))
        assert not lengths.in_lists
    assert sorted(scans) == [os.path.basename(path) for path in paths]


def test_a_feature_list_counts_its_steps_and_any_kind_its_values(tmp_path, path_kind):
    payloads = [
        example({"x": steps(ints(1, 2), ints(3), ints())}, x=ints(7)),
        example(x=floats(1, 2)),
        example(x=strings(b"", b"a", b"b", b"c")),
        example(x=b""),
        example({"x": steps()}),
    ]
    write_file(tmp_path / "a", payloads)
    lengths = opened(tmp_path / "a", "x")
    assert listed(lengths) == [[3, 2, 4, 0, 0]]
    assert lengths.in_lists


def test_records_without_rows_are_marked_and_explained(tmp_path, path_kind):
    payloads = [*documents([2, 5]), b"\xff\xff", example(token=ints(1)), *documents([3, 9])]
    path, offsets = tmp_path / "a", offsets_of(payloads)
    write_file(path, payloads)
    path.write_bytes(flipped(path.read_bytes(), offsets[1] + 14)[:-3])
    for _ in range(2):
        lengths = opened(path)
        assert lengths.of_file(0).clip(-1).tolist() == [2, -1, -1, -1, 3, -1]
        assert (lengths.totals[0], lengths.faults[0]) == (5, 4)
        causes = {1: "CRC", 2: "not an Example", 3: "did you mean 'token'", 5: "truncated"}
        for record, cause in causes.items():
            error = lengths.fault(0, record)
            assert (error.path, error.record, error.offset) == (str(path), record, offsets[record])
            assert cause in error.cause


def test_a_misspelt_key_is_refused_without_a_scan(tmp_path, scans):
    paths = write_files(tmp_path, [[1, 2]] * 3)
    with pytest.raises(DataError, match=r"part-0.*'tokenz'.*did you mean 'tokens'"):
        opened(paths, "tokenz")
    assert not scans
    with pytest.raises(DataError, match=r"part-1.*record 1.*did you mean 'tokens'"):
        opened(Subset(paths, [3]), "tokenz")


def test_a_key_that_only_later_records_have_is_found_by_the_advised_index(tmp_path, caplog):
    path = write_file(tmp_path / "a", [example(text=strings(bytes(70_000)))] * 3 + documents([2]))
    with pytest.raises(DataError, match="if later ones do, run `prefetchd index --lengths tokens`"):
        opened(path)
    index(path, lengths="tokens")
    assert "scanning for a key that the first records lack" in caplog.text
    assert listed(opened(path)) == [[-1, -1, -1, 2]]


def test_other_sources_are_refused():
    for source in (Slices({"tokens": np.ones((3, 2))}), Subset(Slices({"a": np.ones(3)}), [])):
        with pytest.raises(TypeError, match="must be TFRecord files"):
            opened(source)


@pytest.mark.parametrize("seed", range(4))
def test_subsets_have_the_lengths_of_their_records(tmp_path, seed, unkept, scans):
    rng = np.random.default_rng(seed)
    sizes = [rng.integers(0, 4, count) for count in (2500, 0, 7, 1100)]
    paths, every = write_files(tmp_path, sizes), np.concatenate(sizes)
    numbers = np.sort(rng.integers(0, len(every), 3000))
    source, expected = [
        (Subset(paths, numbers), every[numbers]),
        (Subset(paths, "100:"), every[100:]),
        (Subset(Subset(paths, numbers), slice(5, None, 2)), every[numbers][5::2]),
        (paths, every),
    ][seed]
    for _ in range(2):
        lengths = opened(source)
        found = listed(lengths)
        assert [size for some in found for size in some] == expected.tolist()
        assert lengths.totals.tolist() == list(map(sum, found))
        assert lengths.records.tolist() == lengths.source.counts().tolist()
        for file, some in enumerate(found):
            places = [(record, at) for record, size in enumerate(some) for at in range(size)]
            wanted = rng.permutation(len(places))
            located = np.transpose(lengths.locate(file, wanted)).tolist()
            assert list(map(tuple, located)) == [places[position] for position in wanted]
    assert len(scans) == len(paths)


@pytest.mark.parametrize(
    ("split", "expected"),
    [("train", [[3, 1, 5], [4, 2]]), ("val+train[2:4]+train[:1]", [[2], [5], [4], [3]])],
)
def test_a_tfds_split_has_the_lengths_of_its_episodes(tmp_path, scans, split, expected):
    write_episodes(tmp_path, train=((3, 1, 5), (4, 2)), val=((2,),))
    for _ in range(2):
        lengths = opened(TFDS(tmp_path, split), "steps/is_first")
        assert listed(lengths) == expected
        lengths.source.prepare_numbers()
    assert len(scans) == len(set(scans))


def test_derived_values_are_cached_for_their_name_and_selection(tmp_path):
    paths, calls = write_files(tmp_path, [[1, 2, 3], [4]]), []

    def squares(file, lengths):
        calls.append(file)
        return int((lengths**2).sum())

    for _ in range(2):
        assert opened(paths).derived("squares", squares) == [14, 16]
        assert opened(Subset(paths, [0, 2, 3])).derived("squares", squares) == [10, 16]
        assert opened(paths).derived("first", lambda _, some: [int(some[0])]) == [[1], [4]]
    assert sorted(calls) == [0, 0, 1]
    write_files(tmp_path, [[3, 3]])
    assert opened(paths).derived("squares", squares) == [18, 16]


def entry_starting(magic):
    entries = Path(os.environ["PREFETCHD_CACHE_DIR"]).glob("*/*.prefetchd")
    [path] = [path for path in entries if path.read_bytes().startswith(magic)]
    return path


@pytest.mark.parametrize("magic", [b"PFDLENGS", b"PFDDERIV"])
def test_no_cut_or_altered_entry_is_believed(tmp_path, magic):
    def read():
        lengths = opened(paths)
        return listed(lengths), lengths.totals[0], lengths.derived("n", lambda _, some: len(some))

    paths = write_files(tmp_path, [[3, 1, 2]])
    read()
    entry = entry_starting(magic)
    sound = entry.read_bytes()
    for at in [*range(0, len(sound), 7), *range(len(sound) - 12, len(sound))]:
        for spoilt in (flipped(sound, at), sound[:at], sound + sound[at:]):
            entry.unlink()
            entry.write_bytes(spoilt)
            assert read() == ([[3, 1, 2]], 6, [3])


def test_a_file_that_changed_is_counted_again(tmp_path):
    [path] = write_files(tmp_path, [[1] * 300 + [3, 1] + [1] * 300])
    assert listed(opened(path))[0][300:302] == [3, 1]
    before = os.stat(path)
    write_files(tmp_path, [[1] * 300 + [1, 3] + [1] * 300])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + 1))
    assert os.stat(path).st_size == before.st_size
    assert listed(opened(path))[0][300:302] == [1, 3]


def test_an_entry_that_is_spoilt_while_in_use_is_made_again(tmp_path, unkept):
    sizes = [1, 2, 3] * 1000
    lengths = opened(write_files(tmp_path, [sizes]))
    assert lengths.of_file(0, 2998).tolist() == [2, 3]
    entry = entry_starting(b"PFDLENGS")
    sound, status = entry.read_bytes(), entry.stat()
    entry.write_bytes(flipped(sound, len(sound) - 4))
    os.utime(entry, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert lengths.of_file(0, 2998).tolist() == [2, 3]
    assert entry.read_bytes() == sound
    shutil.rmtree(entry.parent)
    assert listed(lengths) == [sizes]


def test_a_value_can_be_derived_from_lengths_that_must_be_counted_again(tmp_path):
    lengths = opened(write_files(tmp_path, [[1, 2, 3]]))
    entry_starting(b"PFDLENGS").unlink()
    assert in_thread(lengths.derived, "sum", lambda _, some: int(some.sum())).result(20) == [6]


def test_a_recount_may_not_differ_from_what_the_order_used(tmp_path, unkept):
    [path] = map(Path, write_files(tmp_path, [[1, 2, 3]]))
    lengths, status = opened(path), path.stat()
    path.write_bytes(flipped(path.read_bytes(), 20))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert listed(lengths) == [[1, 2, 3]]
    entry_starting(b"PFDLENGS").unlink()
    with pytest.raises(DataError, match="no longer those that were cached"):
        lengths.of_file(0)


def test_a_cache_that_cannot_be_written_costs_one_scan(tmp_path, monkeypatch, unkept, scans):
    paths = write_files(tmp_path, [[1, 2], [3]])
    opened(paths[:1])
    monkeypatch.setattr(cache, "write_whole", Mock(side_effect=OSError(errno.EROFS, "read-only")))
    lengths = opened(paths)
    assert listed(lengths) == listed(lengths) == [[1, 2], [3]]
    assert lengths.derived("n", lambda _, some: len(some)) == [2, 1]
    assert scans == ["part-0.tfrecord", "part-1.tfrecord"]


def test_a_warm_open_reads_no_lengths_and_a_row_few(tmp_path, monkeypatch, unkept):
    paths = write_files(tmp_path, [[2] * 5000])
    sources, read = [paths, Subset(paths, np.arange(5000) % 3 > 0)], []
    for source in sources:
        opened(source).derived("n", lambda _, some: len(some))
    reading = length_file.read_unchecked

    def noting(file, position, start, stop):
        read.append(stop - start)
        return reading(file, position, start, stop)

    monkeypatch.setattr(length_file, "read_unchecked", noting)
    whole, some = map(opened, sources)
    assert (whole.totals[0], some.totals[0]) == (10000, 6666)
    assert some.derived("n", None) == [3333]
    assert not read
    for position in (0, 9999, 4001):
        assert np.ravel(whole.locate(0, np.array([position]))).tolist() == [*divmod(position, 2)]
    assert read[0] == 5000 and max(read[1:]) == 1024


def test_records_that_a_cut_took_keep_their_numbers(tmp_path):
    path = tmp_path / "a.tfrecord"
    write(path, [{"tokens": [1, 2]}] * 5)
    os.truncate(path, path.stat().st_size * 3 // 5)
    lengths = opened(path)
    assert lengths.of_file(0).clip(-1).tolist() == [2, 2, 2, -1, -1]
    assert "was cut" in lengths.fault(0, 4).cause


def test_the_scan_keeps_to_memory(tmp_path):
    large = [example(tokens=strings(*[bytes(10_000)] * 100))] * 4
    paths = [write_file(tmp_path / f"{number}", large) for number in range(8)]
    tracemalloc.start()
    try:
        assert opened(paths, memory=4 << 20).totals.tolist() == [400] * 8
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    with pytest.raises(ValueError, match=r"record 0 of .* within memory=500000"):
        opened(paths, "other", memory=500_000)


def test_ranks_share_the_scan_and_outlive_one_that_is_killed(tmp_path, monkeypatch):
    paths = write_files(tmp_path, [[number] for number in range(12)])
    script = f"""
import sys
from prefetchd.storage.filesystems.local import LOCAL
from prefetchd.storage.index.cache import IndexCache
with IndexCache().claim(LOCAL.file({paths[0]!r}), wait=True):
    print(flush=True)
    sys.stdin.read()
"""
    scanned, scanning = [], length_scan.LengthScanner.scan
    scanners, both_scan = set(), threading.Event()

    def noting(scanner, shard):
        scanners.add(scanner)
        if len(scanners) == 2:
            both_scan.set()
        assert both_scan.wait(30)
        scanned.append(shard.file.name)
        return scanning(scanner, shard)

    monkeypatch.setattr(length_scan.LengthScanner, "scan", noting)
    monkeypatch.setattr(scan, "usable_cores", lambda: 1)
    with subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1) as doomed:
        doomed.stdout.readline()
        ranks = [in_thread(opened, paths) for _ in range(2)]
        assert both_scan.wait(30)
        assert paths[0] not in scanned
        doomed.kill()
    assert [rank.result(30).totals.tolist() for rank in ranks] == [list(range(12))] * 2
    assert sorted(scanned) == sorted(paths)


def test_the_formats_of_version_1(tmp_path):
    def entry(magic, header):
        header += b" " * (-len(header) % 8)
        return struct.pack("<8sIII4x", magic, 1, len(header), crc32c.crc32c(header)) + header

    path = write_file(tmp_path / "a", [*documents([3, 0]), example(id=ints(1)), b"\xff"])
    opened(path).derived("rows v1", lambda _, some: [2, 3])
    table, status = struct.pack("<4i", 3, 0, -1, -3), path.stat()
    totals = b'{"records":4,"values":3,"longest":3,"faults":2,"lacking":1,"crc":%d}'
    totals %= crc32c.crc32c(table)
    causes = [
        "its keys are 'id'",
        "the record was damaged when its file was counted",
        NOT_AN_EXAMPLE,
    ]
    header = (
        b'{"key":"tokens","name":"a","size":%d,"fingerprint":"abb2db4461a77cbf",'
        b'"file_version":"%d-%d-%d","in_lists":false,"causes":%s,"totals":%s}'
    ) % (
        *(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns),
        *(json.dumps(causes, separators=(",", ":")).encode(), totals),
    )
    assert entry_starting(b"PFDLENGS").read_bytes() == entry(b"PFDLENGS", header) + table
    derived = b'{"name":"rows v1","origin":%s,"value":[2,3]}' % totals
    assert entry_starting(b"PFDDERIV").read_bytes() == entry(b"PFDDERIV", derived)


def test_marks_do_not_depend_on_the_blocks_of_the_scan(tmp_path, monkeypatch):
    payloads = [b"\xff\xff", *documents([200] * 1000)]
    path = write_file(tmp_path / "a", payloads)
    path.write_bytes(flipped(path.read_bytes(), offsets_of(payloads)[900] + 20))
    found = []
    for memory in (None, 100_000):
        monkeypatch.setenv("PREFETCHD_CACHE_DIR", str(tmp_path / f"cache-{memory}"))
        lengths = opened(path, memory=memory)
        found.append((listed(lengths), lengths.digest()))
    assert found[0] == found[1]


def test_the_digest_says_which_records_are_damaged_but_not_why(tmp_path, monkeypatch):
    """A later release may tell other causes apart, and must still take today's states."""
    path = write_file(tmp_path / "a", [b"\xff\xff", *documents([2])])
    before = opened(path)
    monkeypatch.setenv("PREFETCHD_CACHE_DIR", str(tmp_path / "other"))
    monkeypatch.setattr(length_scan, "_MOST_CAUSES", 2)
    after = opened(path)
    assert listed(before) != listed(after) and before.digest() == after.digest()
    moved = write_file(tmp_path / "b", [*documents([2]), b"\xff\xff"])
    assert opened(moved).digest() != before.digest()
