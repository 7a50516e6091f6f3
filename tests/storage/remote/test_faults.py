import logging
import os
import socket
import threading

import pytest

import prefetchd
from prefetchd.storage.filesystems.remote import failures
from tests.pipeline.helpers import pipeline_threads
from tests.storage.remote.data import MIB, drain, file_at, is_read, read, write_bytes, write_records
from tests.storage.remote.server import Fault


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
@pytest.mark.parametrize("takes_ranges", [True, False])
def test_no_record_is_lost_or_repeated(site, folder, server, compression, takes_ranges):
    records = write_records(folder / "a.tfrecord", compression=compression)
    server.takes_ranges = takes_ranges
    server.faults += [Fault(status=status) for status in (429, 500, 503, 408)]
    server.faults += [Fault(is_read, after=after) for after in (None, 0, 1500, 77_777, 5)]
    assert read(f"{site}/a.tfrecord") == records
    assert not any(fault.times for fault in server.faults)


def test_a_retry_starts_at_the_byte_reached(site, folder, server):
    content = write_bytes(folder / "a", 30_000)
    file = file_at(f"{site}/a", retries=1)
    server.requests.clear()
    # Far more faults than retries: only those with no byte between them count.
    server.faults.append(Fault(times=1e9, after=1234))
    assert file.read(100, 20_000) == content[100:20_100]
    assert [request.start for request in server.requests] == list(range(100, 20_100, 1234))


def test_pauses_double_up_to_a_limit_and_then_it_gives_up(web, folder, server, caplog):
    server.faults.append(Fault(times=1e9, status=503))
    with caplog.at_level(logging.INFO, "prefetchd"), pytest.raises(OSError) as caught:
        file_at(f"{web}/a", retries=7)
    assert "503 Service Unavailable (Fault), on the last of 8 tries" in str(caught.value)
    assert (caught.value.filename, len(server.requests)) == (f"{web}/a", 8)
    pauses = [record.args[-1] for record in caplog.records]
    limits = [0.001, 0.002, 0.004, 0.008, 0.016, 0.02, 0.02]
    assert all(limit / 2 <= pause <= limit for pause, limit in zip(pauses, limits, strict=True))


@pytest.mark.parametrize("after", [None, 5000])
def test_a_stall_times_out_and_names_the_url(web, folder, server, after):
    write_bytes(folder / "a", 20_000)
    file = file_at(f"{web}/a", timeout=0.2)
    server.faults += [Fault(after=after, stall=True), Fault(times=1e9, stall=True)]
    with pytest.raises(TimeoutError, match=f"stopped answering for 0.2 s.*{web}/a"):
        file.read(0, 20_000)
    assert len(server.requests) == 1 + failures.MOST_STALLS


def test_a_stall_that_passes_costs_nothing_but_time(s3, folder, server):
    records = write_records(folder / "a.tfrecord")
    server.faults.append(Fault(is_read, after=5000, stall=True))
    assert read(f"{s3}/a.tfrecord", timeout="0.5") == records


@pytest.mark.parametrize(
    ("status", "error"),
    [(404, FileNotFoundError), (401, PermissionError), (403, PermissionError), (400, OSError)],
)
def test_a_final_answer_is_not_retried(site, folder, server, status, error):
    write_bytes(folder / "a", 100)
    file = file_at(f"{site}/a")
    server.faults.append(Fault(times=2, status=status))
    for call in (lambda: file.read(0, 10), lambda: file_at(f"{site}/a")):
        with pytest.raises(OSError, match=str(status)) as caught:
            call()
        assert (type(caught.value), caught.value.filename) == (error, f"{site}/a")
    assert len(server.requests) == 3


@pytest.mark.parametrize("name", ["a.tfrecord", "a@2", "a-*", "folder/"])
def test_what_is_missing_or_refused_is_said_so(site, server, name):
    with pytest.raises(FileNotFoundError, match=site):
        read(f"{site}/{name}")
    server.faults.append(Fault(times=1e9, status=403))
    with pytest.raises(PermissionError, match=site):
        read(f"{site}/{name}")


def test_a_missing_bucket(s3):
    with pytest.raises(FileNotFoundError, match="NoSuchBucket"):
        read("s3://other/a.tfrecord")


def test_an_address_that_never_answered_gets_few_tries():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="Connection refused.* 4 tries"):
            read(f"http://127.0.0.1:{closed.getsockname()[1]}/a")


@pytest.mark.parametrize("size", [3 * MIB, 3 * MIB + 1, 10], ids=["same", "longer", "shorter"])
@pytest.mark.parametrize("listed", [True, False])
def test_a_replaced_file_is_an_error_and_never_a_mixture(site, folder, size, listed):
    old = write_bytes(folder / "a", 3 * MIB)
    file = file_at(f"{site}/a")
    stream = (file.store.contents(site).files[0] if listed else file).open()
    out = memoryview(bytearray(MIB))
    assert out[: stream.readinto(out)] == old[:MIB]
    write_bytes(folder / "new", size, seed=1)
    os.replace(folder / "new", folder / "a")
    for _ in range(2):
        with pytest.raises(prefetchd.DataError, match="replaced") as caught:
            stream.readinto(out)
    assert caught.value.path == f"{site}/a"


@pytest.mark.parametrize("takes_ranges", [True, False])
@pytest.mark.parametrize("has_tags", [True, False])
def test_a_file_replaced_between_a_drop_and_its_retry(web, folder, server, takes_ranges, has_tags):
    server.takes_ranges, server.has_tags = takes_ranges, has_tags
    write_bytes(folder / "a", 9000)
    os.utime(folder / "a", (1e9, 1e9))
    file = file_at(f"{web}/a")
    replace = Fault(lambda _: write_bytes(folder / "a", 9000, seed=1) is None)
    server.faults += [Fault(after=100), replace]
    with pytest.raises(prefetchd.DataError, match="replaced"):
        drain(file.open())


def test_a_server_that_ignores_range_sends_each_stream_once(web, folder, server):
    server.takes_ranges = False
    content = write_bytes(folder / "a", 5 * MIB)
    file = file_at(f"{web}/a")
    assert drain(file.open(1000, 4 * MIB, 8 * MIB), 100_000) == content[1000 : 4 * MIB]
    assert len(server.requests) == 2 + 1  # to find it, with a range and without; to read it
    assert file.read(5 * MIB - 5, 100) == content[-5:]


def test_a_server_that_begins_to_ignore_range(web, folder, server):
    content = write_bytes(folder / "a", 3 * MIB)
    stream = file_at(f"{web}/a").open(5, None, MIB)
    server.takes_ranges = False
    assert drain(stream) == content[5:]


def test_closing_a_stream_ends_its_retries(web, folder, server):
    write_bytes(folder / "a", 4 * MIB)
    file = file_at(f"{web}/a", retries=1_000_000)
    server.faults.append(Fault(lambda request: request.start > 0, times=1e9, status=503))
    before = set(threading.enumerate())
    stream = file.open(0, None, 3 * MIB)
    stream.readinto(memoryview(bytearray(MIB)))
    retrying = set(pipeline_threads()) - before
    stream.close()
    for thread in retrying:
        thread.join(30)
    assert len(retrying) >= 3 and not any(thread.is_alive() for thread in retrying)
