import gc
import threading

import pytest

import prefetchd
from prefetchd.storage.filesystems.locating import locate
from prefetchd.storage.filesystems.remote import bucket as buckets
from prefetchd.storage.filesystems.remote import upload
from prefetchd.storage.tfrecord import spool
from tests.pipeline.helpers import pipeline_threads
from tests.storage.remote.data import MIB, read, write_records
from tests.storage.remote.server import Fault
from tests.support import eventually

SMALL_PARTS = {"part_bytes": "5MiB"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_files_are_those_written_to_disk(bucket, folder, home, compression):
    for root in (bucket, home):
        write_records(f"{root}/out/a.tfrecord", 50, 10, shard_bytes=100)  # to be superseded
        write_records(f"{root}/out/a.tfrecord", compression=compression, shard_bytes=100_000)
    assert contents(folder) == contents(home) and len(contents(home)) == 5


def test_nothing_has_its_name_before_the_end_and_the_metadata_comes_last(bucket, folder, server):
    with prefetchd.Writer(f"{bucket}/a.tfrecord", shard_bytes=1) as writer:
        for record in (b"1", b"2", b"3"):
            writer.write(record)
        assert {name[0] for name in contents(folder)} == {"."}
    assert writer.paths == [f"{bucket}/a-0000{n}-of-00003.tfrecord" for n in range(3)]
    assert [r.path for r in server.requests if r.method == "PUT"][-1].endswith(".prefetchd")


def test_a_large_file_goes_up_in_parts_that_are_retried(bucket, server):
    server.faults.append(Fault(lambda request: request.query.get("partNumber") == "2", 2, 503))
    records = write_records(f"{bucket}/a.tfrecord", 11, MIB, storage_options=SMALL_PARTS)
    parts = [r.query["partNumber"] for r in server.requests if "partNumber" in r.query]
    assert sorted(parts) == ["1", "2", "2", "2", "3"]
    assert read(f"{bucket}/a.tfrecord") == records


def test_a_file_too_large_to_copy_is_passed_through(s3, folder, server, monkeypatch):
    monkeypatch.setattr(buckets, "_MOST_COPIED_BYTES", MIB)
    server.faults.append(Fault(lambda r: r.method == "GET" and r.stop is None, after=3 * MIB))
    records = write_records(f"{s3}/a.tfrecord", 6, MIB, storage_options=SMALL_PARTS)
    copied = [request.path for request in server.requests if "x-amz-copy-source" in request.headers]
    assert copied == ["/bucket/a_tfrecord.prefetchd"]
    assert read(folder / "a.tfrecord") == records and len(contents(folder)) == 2


def test_an_exception_leaves_no_object_and_no_upload(bucket, folder, server, monkeypatch):
    monkeypatch.setattr(upload, "_ABORT_SECONDS", 60)
    monkeypatch.setattr(spool, "_ABORT_SECONDS", 60)
    writer = prefetchd.Writer(f"{bucket}/a", shard_bytes=7 * MIB, storage_options=SMALL_PARTS)
    with pytest.raises(KeyError), writer:
        for _ in range(12):
            writer.write(bytes(MIB))
        assert eventually(lambda: server.uploads and contents(folder))
        raise KeyError
    assert not server.uploads and not contents(folder)


def test_a_forgotten_writer_ends_its_upload(s3, server):
    before = set(threading.enumerate())
    writer = prefetchd.Writer(f"{s3}/a", storage_options=SMALL_PARTS)
    writer.write(bytes(6 * MIB))
    assert eventually(lambda: server.uploads)
    threads = set(pipeline_threads()) - before
    with pytest.warns(UserWarning, match="never closed"):
        del writer
        gc.collect()
    for thread in threads:
        thread.join(30)
    assert threads and not server.uploads


def test_a_refused_part_fails_the_writer(s3, folder, server):
    server.faults.append(Fault(lambda request: "partNumber" in request.query, 1e9, 403))
    with pytest.raises(PermissionError):
        write_records(f"{s3}/a.tfrecord", 31, MIB, storage_options=SMALL_PARTS)
    assert not contents(folder)


def test_a_refusal_comes_before_any_work(bucket, server):
    server.faults.append(Fault(lambda request: request.method == "PUT", 1e9, 403))
    with pytest.raises(PermissionError, match=bucket):
        prefetchd.Writer(f"{bucket}/a.tfrecord")


def test_too_many_parts_are_refused(s3, folder, monkeypatch):
    monkeypatch.setattr(upload, "MOST_PARTS", 1)
    with pytest.raises(OSError, match="set shard_bytes, or raise part_bytes"):
        write_records(f"{s3}/a.tfrecord", 6, MIB, storage_options=SMALL_PARTS)
    assert not contents(folder)


def test_azure_keeps_the_source_until_its_copy_has_ended(server, folder, monkeypatch):
    (folder / "source").write_bytes(b"content")
    store, _ = locate("az://bucket", {"endpoint": server.url, "account_name": "a", "anon": True})
    sizes_at_removal = []
    monkeypatch.setattr(store, "_list", lambda _: ())
    monkeypatch.setattr(store, "remove", lambda _: sizes_at_removal.append(target.stat().st_size))
    # This server leaves the target empty, as Azure does at first.
    finishing = threading.Timer(0.2, (target := folder / "target").write_bytes, [b"content"])
    server.faults.append(Fault(lambda request: request.method == "PUT" and finishing.start()))
    store.rename("az://bucket/source", "az://bucket/target")
    assert sizes_at_removal == [7]


def test_a_web_server_is_no_target(web):
    with pytest.raises(ValueError, match="cannot be written to"):
        prefetchd.Writer(f"{web}/a.tfrecord")
