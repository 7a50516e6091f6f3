"""Failing storage gives the right records or a clear error."""

import errno
import os
import subprocess
import sys

import pytest

from prefetchd import DataError, Files, Fixed, Loader, Raw, read_records
from tests.support import (
    COMPRESSIONS,
    example,
    failing,
    ints,
    numbered,
    open_files,
    reads_in_python,
    strings,
    write_file,
)

ID = {"id": Fixed("int64")}
MODES = [
    {"strategy": "serial"},
    {"strategy": "memory_queue", "shuffle": True},
    {"strategy": "file_queue"},
    {"shuffle": "global"},
]


def small_files(folder, compression=None):
    return [
        write_file(folder / f"{n}.tfrecord", numbered(40, 40 * n), compression) for n in range(3)
    ]


def drain(loader, delivered):
    for batch in loader:
        delivered += batch["id"].tolist()
    return delivered


def open_descriptors():
    return len(os.listdir("/dev/fd"))


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("mode", MODES[:3], ids=str)
def test_short_reads(tmp_path, monkeypatch, compression, mode):
    paths, pread, preadv = small_files(tmp_path, compression), os.pread, os.preadv
    monkeypatch.setattr(os, "pread", lambda fd, size, at: pread(fd, min(size, 50), at))
    monkeypatch.setattr(os, "preadv", lambda fd, out, at: preadv(fd, [out[0][: 1 + at % 29]], at))
    with reads_in_python(), Loader(paths, 7, **mode) as loader:
        assert len(loader) == 18
        assert sorted(drain(loader, [])) == list(range(120))


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(
    ("call", "number"), [("preadv", errno.EIO), ("pread", errno.EIO), ("open", errno.EMFILE)]
)
@pytest.mark.parametrize("mode", MODES[:3], ids=str)
def test_an_error_at_every_call_is_raised_and_never_skipped(
    tmp_path, compression, call, number, mode
):
    paths = small_files(tmp_path, compression)
    for after in range(100):
        delivered = []
        try:
            with (
                failing(call, number, after),
                Loader(paths, 8, features=ID, max_skipped=9, **mode) as loader,
            ):
                drain(loader, delivered)
        except OSError as error:
            assert error.errno == number
            assert call == "open" or error.filename in map(str, paths)
            assert len(set(delivered)) == len(delivered)
        else:
            break
    assert after
    assert sorted(delivered) == list(range(120))


def test_the_records_before_a_failed_read_are_delivered(tmp_path):
    payloads = [bytes(1008)] * 2000
    records, found = read_records(write_file(tmp_path / "a", payloads)), []
    with failing("preadv", errno.EIO, after=1), pytest.raises(OSError, match="Input/output"):
        found.extend(records)
    assert len(found) == 1024


def test_a_scan_that_fails_is_not_cached(tmp_path):
    paths = small_files(tmp_path)
    with failing("preadv", errno.EIO), pytest.raises(OSError):
        open_files(paths).total()
    assert open_files(paths).counts().tolist() == [40, 40, 40]


def test_a_real_descriptor_limit(tmp_path):
    paths = [write_file(tmp_path / f"{n}.tfrecord", numbered(2, 2 * n)) for n in range(150)]
    script = """
import errno, os, resource, sys
import prefetchd

def count(shuffle):
    with prefetchd.Loader(sys.argv[1], 100, shuffle=shuffle) as loader:
        return len({n for batch in loader for n in batch["id"].tolist()})

count(True)
for spare in (64, 12, 8, 6, 4, 2, 1, 0):
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) - 1 + spare, limit[1]))
    for shuffle in (True, "global"):
        try:
            print(count(shuffle))
        except OSError as error:
            print(errno.errorcode[error.errno])
    resource.setrlimit(resource.RLIMIT_NOFILE, limit)
"""
    command = [sys.executable, "-c", script, paths[0].parent]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    outcomes = run.stdout.split()
    assert run.returncode == 0, run.stderr
    assert (outcomes[:2], set(outcomes)) == (["300", "300"], {"300", "EMFILE"})


def shrink(path):
    os.truncate(path, path.stat().st_size // 2)


def replace(path):
    other = path.with_name(".other")
    other.write_bytes(path.read_bytes().replace(b"\x07" * 64, b"\x09" * 64))
    os.replace(other, path)


def overwrite(path):
    with path.open("r+b") as file:
        file.write(path.with_name("0.tfrecord").read_bytes())


@pytest.mark.parametrize("change", [os.unlink, shrink, replace, overwrite])
@pytest.mark.parametrize("row_bytes", [20_000, 200_000])
@pytest.mark.parametrize("mode", MODES[2:], ids=str)
def test_files_that_change_in_mid_epoch(tmp_path, change, row_bytes, mode):
    each = 9_000_000 // row_bytes
    pixels = strings(b"\x07" * row_bytes)
    payloads = [example(id=ints(1000 + n), image=pixels) for n in range(3 * each)]
    paths = [write_file(tmp_path / f"{n}.tfrecord", payloads[n * each :][:each]) for n in range(3)]
    for path in paths:
        os.utime(path, (1, 1))  # so that a change shows even where timestamps are coarse
    features, delivered = {**ID, "image": Raw("uint8", row_bytes)}, []
    before = open_descriptors()
    with (
        pytest.raises((DataError, FileNotFoundError), match=r"[12]\.tfrecord"),
        Loader(paths, 2, features=features, memory="8MB", max_skipped=9999, **mode) as loader,
    ):
        for batch in loader:
            if not delivered:
                change(paths[1]), change(paths[2])
            assert (batch["image"] == 7).all()
            delivered += batch["id"].tolist()
    assert len(set(delivered)) == len(delivered) > 0
    assert open_descriptors() <= before


def test_a_file_that_shrinks_to_a_record_boundary_is_no_clean_end(tmp_path):
    path = write_file(tmp_path / "a", [bytes(1008)] * 4096)
    records = read_records(path)
    next(records)
    os.truncate(path, 2 << 20)
    with pytest.raises(DataError, match="changed or replaced"):
        list(records)


def test_a_whole_file_that_vanishes(tmp_path):
    paths = [write_file(tmp_path / str(n), [b"a"]) for n in range(40)]
    with Loader(Files(paths), 1, strategy="serial") as loader:
        paths[-2].unlink()
        with pytest.raises(FileNotFoundError, match="38"):
            list(loader)
