"""Mounted buckets, whose inodes are not stable and which may be unable to rename."""

import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

from prefetchd import DataError, Loader, Packed, Payload, Writer, read_records
from prefetchd.storage.filesystems import local
from prefetchd.storage.index import sightings
from prefetchd.storage.tfrecord import publish_lock
from tests.commands import run
from tests.pictures import encoded, noise
from tests.support import (
    example,
    failing,
    flipped,
    framed,
    header,
    ints,
    open_files,
    strings,
    write,
    write_file,
)

# Large enough that only samples of it are compared.
PADDING = [example(n=ints(0), pad=strings(bytes(10_000)))] * 50
SHORT, LONG = example(n=ints(1)), example(n=ints(1, 2, 3))


class Remounted:
    """A `stat` whose ctime is the mtime, and whose inode and device are new each time."""

    numbers = itertools.count(1)

    def __init__(self, status):
        self._status = status
        self.st_ino = self.st_dev = next(self.numbers)
        self.st_ctime_ns = status.st_mtime_ns

    def __getattr__(self, name):
        return getattr(self._status, name)


@pytest.fixture
def mounted(monkeypatch):
    real = local.LocalFile.__init__
    monkeypatch.setattr(
        local.LocalFile, "__init__", lambda file, name, status: real(file, name, Remounted(status))
    )


@pytest.fixture
def path(tmp_path):
    return write_file(tmp_path / "a.tfrecord", [*PADDING, SHORT, LONG, *PADDING])


def count(path, lengths=True):
    assert open_files(path).total() == 102
    if lengths:
        assert len(Loader(Packed(path, "n", 1), 1)) == 104


def rewrite(path, payloads, in_place=True):
    """With the same size and mtime."""
    before = path.stat()
    os.replace(write_file(path if in_place else path.with_name("new"), payloads), path)
    while (now := path.stat()).st_mtime_ns != before.st_mtime_ns or (
        now.st_ctime_ns == before.st_ctime_ns  # the clock is coarse
    ):
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert now.st_size == before.st_size


def test_offsets_and_lengths_survive_chmods_and_links(path, scans):
    count(path, lengths=False)
    path.chmod(0o400)
    count(path)
    for change in (lambda: path.chmod(0o640), lambda: os.link(path, path.with_name("link"))):
        change()
        count(path)
    assert len(scans) == 2


def test_offsets_and_lengths_survive_new_inodes(path, scans, mounted):
    for _ in range(3):
        count(path)
    assert len(scans) == 2


@pytest.mark.parametrize("in_place", [True, False])
def test_a_rewrite_between_the_samples_is_noticed_also_after_a_chmod(path, scans, in_place):
    count(path)
    path.chmod(0o600)
    count(path)
    samples = sightings.digest_of_samples(local.LOCAL.file(str(path)), True)
    rewrite(path, [*PADDING, LONG, SHORT, *PADDING], in_place)
    assert sightings.digest_of_samples(local.LOCAL.file(str(path)), True) == samples
    count(path)
    assert len(scans) == 4


@pytest.mark.parametrize("disguise", ["chmod", "mount"])
@pytest.mark.parametrize("padding", [PADDING, PADDING[:2]], ids=["sampled", "whole"])
def test_a_rewrite_that_stat_cannot_show_is_noticed(tmp_path, request, disguise, padding):
    if disguise == "mount":
        request.getfixturevalue("mounted")
    path = write_file(tmp_path / "a", [*padding, bytes(16), *padding, *padding])
    before = open_files(path).total()
    rewrite(path, [*padding, b"", *padding, b"", *padding])
    path.chmod(0o600)
    assert open_files(path).total() == before + 1


def hidden_rewrite(tmp_path, before, after):
    """A file whose entries were made before a rewrite that looks like a chmod."""
    path = write_file(tmp_path / "a", [*PADDING, *before, *PADDING])
    len(Loader(Packed(path, "n", 1), 1))
    rewrite(path, [*PADDING, *after, *PADDING])
    path.chmod(0o700)
    return path


ONE, TWO = [example(n=ints(1), pad=strings(bytes(17)))], [SHORT, SHORT[:-1] + b"\2"]
REWRITES = {"swap": ([SHORT, LONG], [LONG, SHORT]), "split": (ONE, TWO), "merge": (TWO, ONE)}


@pytest.mark.parametrize("shuffle", [False, True, "global"])
@pytest.mark.parametrize("change", REWRITES)
def test_a_record_that_belies_a_presumed_index_is_never_skipped(tmp_path, change, shuffle):
    path = hidden_rewrite(tmp_path, *REWRITES[change])
    options = {"features": {"record": Payload()}, "shuffle": shuffle, "max_skipped": 200}
    with pytest.raises(DataError, match=r"record 5[01],.* contradicts .* `touch` it"):
        for rank in range(3):
            list(Loader(path, 4, rank=rank, world_size=3, **options))


@pytest.mark.parametrize("change", ["split", "merge"])
def test_no_run_gets_to_where_a_resume_by_stale_offsets_would_lose_or_repeat(
    tmp_path, change, path_kind
):
    before, after = REWRITES[change]
    path = hidden_rewrite(tmp_path, before, after)
    for _ in range(2):  # The counts stay, since other ranks and saved states rely on them.
        with Loader(path, 1, features={"record": Payload()}) as loader:
            assert len(loader) == 100 + len(before)
            with pytest.raises(DataError, match="record 50,"):
                list(itertools.islice(loader, 51))
    os.utime(path, ns=(0, 0))
    assert open_files(path).total() == 100 + len(after)


@pytest.mark.parametrize("shuffle", [False, "global"])
def test_a_record_that_belies_its_presumed_length_is_never_skipped(tmp_path, shuffle):
    path = hidden_rewrite(tmp_path, [example(n=ints(1 << 14))], [LONG])
    with pytest.raises(DataError, match="record 50,.* was 1 .* is now 3.* `touch` it"):
        list(Loader(Packed(path, "n", 1), 1, shuffle=shuffle, max_skipped=200))


@pytest.mark.parametrize("shuffle", [False, "global"])
def test_damage_is_still_skipped_after_a_chmod(tmp_path, shuffle, scans):
    sound, long = framed(*PADDING), framed(LONG)
    damaged = [flipped(long, 0), flipped(long, 13), header(1 << 40), long[:-1]]
    (path := tmp_path / "a").write_bytes(b"".join(sound + record for record in damaged))
    assert open_files(path).total() == 204
    path.chmod(0o700)
    options = {"features": {"record": Payload()}, "shuffle": shuffle, "max_skipped": 4}
    with Loader(path, 204, **options) as loader:
        assert len(loader) == len(scans) == 1
        assert [list(batch["record"]) for batch in loader] == [PADDING * 4]


@pytest.mark.parametrize("spoil", [Path.unlink, lambda entry: entry.write_bytes(b"PFDSIGHT")])
def test_entries_without_a_sighting_serve_the_file_as_it_was(path, scans, spoil):
    """The first release wrote none."""
    count(path)
    spoil(*Path(os.environ["PREFETCHD_CACHE_DIR"]).glob("sightings-v1/*"))
    count(path)
    assert len(scans) == 2
    path.chmod(0o600)
    count(path)
    assert len(scans) == 4


def test_a_dead_lease_lapses_though_its_inode_keeps_changing(tmp_path, mounted, monkeypatch):
    monkeypatch.setattr(publish_lock, "LEASE_SECONDS", 0.05)
    (tmp_path / "a.lease.elsewhere.1.0").touch()
    with publish_lock._Lease(local.LOCAL, str(tmp_path / "a")).held():
        assert not (tmp_path / "a.lease.elsewhere.1.0").exists()


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A folder with Mountpoint's errors. Adding to `bucket.allowed` is like its flags."""

    class Bucket:
        folder, allowed = tmp_path / "bucket", set()

    def guard(name, refusal):
        real = getattr(os, name)

        def call(*args, **options):
            if str(args[0]).startswith(str(Bucket.folder)) and (number := refusal(*args)):
                raise OSError(number, os.strerror(number), args[0])
            return real(*args, **options)

        monkeypatch.setattr(os, name, call)

    def renaming(_, target):
        if "rename" not in Bucket.allowed:
            return errno.ENOSYS
        return os.path.exists(target) and "replace" not in Bucket.allowed and errno.EPERM

    guard("replace", renaming)
    guard("rename", renaming)
    guard("unlink", lambda p: os.path.exists(p) and "delete" not in Bucket.allowed and errno.EPERM)
    for name in ("link", "symlink", "utime", "chmod", "truncate"):
        guard(name, lambda *_: errno.EPERM)
    Bucket.folder.mkdir()
    return Bucket


@pytest.mark.parametrize("lacking", ["rename", "replace", "delete"])
def test_a_writer_is_refused_on_opening(bucket, lacking):
    bucket.allowed |= {"rename", "replace", "delete"} - {lacking}
    with pytest.raises(OSError, match=f"cannot {lacking} files.*s3:// URL") as refusal:
        Writer(bucket.folder / "a")
    assert refusal.value.filename == str(bucket.folder)
    assert len(os.listdir(bucket.folder)) == (lacking == "delete")


def test_a_writer_works_where_the_bucket_can_rename(bucket, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "no locks")

    bucket.allowed |= {"rename", "replace", "delete"}
    monkeypatch.setattr(publish_lock.fcntl, "flock", no_locks)
    for records in ([b"old"], [b"new", b"er"]):
        write(bucket.folder / "a", records)
    assert list(read_records(bucket.folder / "a")) == records
    assert sorted(os.listdir(bucket.folder)) == ["a", "a.prefetchd"]


@pytest.mark.parametrize(
    "line",
    [
        "convert a.tfrecord bucket/out",
        "pack photos bucket/out",
        "index a.tfrecord --idx-folder bucket",
        "index bucket/a.tfrecord --idx",
        "index a.tfrecord",
    ],
)
def test_commands_are_refused_before_the_work(path, bucket, scans, monkeypatch, line):
    monkeypatch.chdir(path.parent)
    shutil.copyfile(path, bucket.folder / path.name)
    Path("photos/cat").mkdir(parents=True)
    Path("photos/cat/1.png").write_bytes(encoded(noise(4, 4), "PNG"))
    if "bucket" not in line:
        monkeypatch.setenv("PREFETCHD_CACHE_DIR", str(bucket.folder))
    message = run(*line.split(), code=1).stderr
    assert "cannot rename" in message and "s3://" in message and not scans
    assert [left.stat().st_size for left in bucket.folder.rglob("*.tmp")] == [1]


def test_a_cache_in_the_bucket_warns_and_is_tried_only_once(path, bucket, monkeypatch, caplog):
    monkeypatch.setenv("PREFETCHD_CACHE_DIR", str(bucket.folder))
    assert open_files([path, shutil.copy(path, path.with_name("b"))]).total() == 204
    assert caplog.text.count("cannot cache offsets") == 1 and "cannot rename" in caplog.text
    assert not list(bucket.folder.glob("index-v1/*.tmp"))


def test_another_failure_of_the_probe_is_not_blamed_on_the_mount(tmp_path):
    with failing("replace", errno.EIO), pytest.raises(OSError, match="Input/output"):
        Writer(tmp_path / "a")
    assert not os.listdir(tmp_path)
