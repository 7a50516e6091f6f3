import asyncio
import logging
import signal
import threading
import types

import pytest

import prefetchd
from prefetchd.storage.filesystems.locating import locate
from prefetchd.storage.filesystems.remote import failures
from prefetchd.storage.filesystems.remote.failures import interruptibly
from prefetchd.threads import in_thread
from tests.pipeline.helpers import pipeline_threads
from tests.storage.remote.data import MIB, file_at, is_read, read, write_bytes, write_records
from tests.storage.remote.hub import WINDOW_SECONDS, answer
from tests.storage.remote.server import Fault
from tests.support import eventually

FEATURES = {"data": prefetchd.Payload()}


@pytest.fixture
def pauses(monkeypatch):
    """The seconds of each, which are not waited."""
    taken = []
    monkeypatch.setattr(failures, "_pause", lambda seconds, *_: taken.append(seconds))
    monkeypatch.setattr(failures, "_quiet_until", {})
    return taken


def test_the_hubs_quota_is_outwaited_with_one_warning(hub, folder, pauses, monkeypatch, caplog):
    records = write_records(folder / "a.tfrecord", 16, shard_bytes=2100)
    hub.now, hub.quota = 100, 4

    def pause(seconds, *_):
        with hub.lock:
            pauses.append(seconds)
            hub.now += seconds

    monkeypatch.setattr(failures, "_pause", pause)
    assert sorted(read(f"{hub.url}/a@8.tfrecord?token=secret", retries=1)) == sorted(records)
    assert int(pauses[0]) == WINDOW_SECONDS - 100 and len(hub.spent) > 2
    [warning] = caplog.messages
    assert "429 Too Many Requests; waiting for its quota, and trying again in 200.0 s" in warning
    assert hub.url in warning and "secret" not in warning


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry_After": "120"}, 120),
        (503, {"Retry_After": "7"}, 7),
        (429, {"Retry_After": "Sun, 06 Nov 1994 08:50:40 GMT"}, 63),
        (429, {"Retry_After": "Sun, 06 Nov 1994 08:00:00 GMT"}, 0),
        (429, {"RateLimit": '"api";r=10;t=90, "resolvers";r=0;t=55', "Retry_After": "3"}, 55),
        (429, {"RateLimit": "limit=100, remaining=0, reset=9"}, 9),
        (429, {"RateLimit_Remaining": "0", "RateLimit_Reset": "11"}, 11),
        (500, {"RateLimit": '"resolvers";r=2000;t=55'}, 0),
        (429, {"Retry_After": "-5", "RateLimit": "r=0;t=nan"}, 0),
        (429, {"Retry_After": "Sun, 06 Nov 99999 08:00:00 GMT"}, 0),
    ],
)
@pytest.mark.parametrize("name", ["a.tfrecord", "*.tfrecord"])
def test_the_pause_is_what_the_server_asks(
    web, folder, server, pauses, status, headers, seconds, name
):
    records = write_records(folder / "a.tfrecord", 3)
    answer(server, status, times=1, **headers)
    server.RequestHandlerClass.date_time_string = lambda _: "Sun, 06 Nov 1994 08:49:37 GMT"
    assert read(f"{web}/{name}") == records
    assert [int(pause) for pause in pauses] == [seconds] and pauses[0] > seconds


@pytest.mark.parametrize("when", [is_read, lambda request: True], ids=["reading", "finding"])
def test_a_quota_does_not_use_up_the_retries(site, folder, server, pauses, when):
    records = write_records(folder / "a.tfrecord", 3)
    server.faults.append(fault := Fault(when, 9, 429))
    assert (read(f"{site}/a*", retries=1), fault.times) == (records, 0)


def test_a_buckets_quota_is_outwaited_for_as_long_as_allowed(
    s3, server, pauses, monkeypatch, caplog
):
    monkeypatch.setattr(failures, "FIRST_PAUSE_SECONDS", 10)
    monkeypatch.setattr(failures, "LONGEST_PAUSE_SECONDS", 10)
    answer(server, 503, body=b"<Error><Code>SlowDown</Code></Error>")
    with pytest.raises(OSError, match=r"\(SlowDown\), still after .* quota_wait allows 400 s"):
        file_at(f"{s3}/a", quota_wait=400)
    assert 380 <= sum(pauses) <= 400 and len(caplog.messages) == 1


def test_obstores_own_retries_count_as_waiting(s3, server, pauses, monkeypatch, caplog):
    clock = types.SimpleNamespace(monotonic=lambda: 20 * len(server.requests))
    monkeypatch.setattr(failures, "time", clock)
    answer(server, 429)
    with pytest.raises(OSError, match="still after 120 s"):
        locate(s3, {"retries": 1, "quota_wait": 100})[0].names_in(s3)
    assert len(pauses) == len(caplog.messages) == 2


def test_writes_outwait_a_quota(bucket, folder, server, pauses):
    for method in ("PUT", "GET"):
        server.faults.append(Fault(lambda request, it=method: request.method == it, 5, 429))
    records = write_records(f"{bucket}/a.tfrecord", 3, storage_options={"retries": 1})
    assert read(folder / "a.tfrecord") == records and pauses


def test_an_upload_in_parts_is_never_repeated_from_the_middle(s3, folder, server, pauses):
    server.faults.append(Fault(lambda request: request.query.get("partNumber") == "1", 2, 429))
    options = {"retries": 1, "part_bytes": "5MiB"}
    with pytest.raises(OSError, match="429"):
        write_records(f"{s3}/a.tfrecord", 11, MIB, storage_options=options)
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({}, "wants a pause of 86400 s; the storage option quota_wait allows 1800 s"),
        ({"quota_wait": "0"}, "allows 0 s"),
        ({"retries": 0, "quota_wait": 1e6}, "429 Too Many Requests: "),
    ],
)
def test_a_wait_that_is_not_allowed_is_not_begun(web, server, pauses, options, text):
    answer(server, 429, Retry_After="86400")
    with pytest.raises(OSError, match=text) as caught:
        file_at(f"{web}/a", **options)
    assert (caught.value.filename, pauses) == (f"{web}/a", [])
    with pytest.raises(ValueError, match="quota_wait must be seconds, 0 or more, not -1"):
        file_at(f"{web}/a", quota_wait=-1)


def _waits(caplog):
    return any("waiting for its quota" in message for message in caplog.messages)


def _all_end(before):
    """It polls, since a thread that is only starting cannot be joined."""
    return eventually(lambda: before.issuperset(pipeline_threads()))


@pytest.mark.parametrize("kind", ["stream", "one pass", "global", "files"])
def test_closing_a_loader_ends_the_wait(web, folder, server, caplog, kind):
    caplog.set_level(logging.INFO, "prefetchd")
    write_records(folder / "a.tfrecord", 8, 100_000)
    server.takes_ranges = kind != "one pass"
    source, options = f"{web}/a.tfrecord", {"features": FEATURES}
    if kind == "files":
        source, options = prefetchd.Files([source] * 4), {}
    before = set(threading.enumerate())
    with prefetchd.Loader(source, 2, shuffle=kind == "global" and kind, **options) as loader:
        answer(server, 429, Retry_After="1000")
        batches = iter(loader)
        eventually(lambda: _waits(caplog))
    del batches
    assert _all_end(before)


def test_closing_a_loader_that_is_opening_ends_the_wait(web, server, caplog):
    caplog.set_level(logging.INFO, "prefetchd")
    answer(server, 429, Retry_After="1000")
    loader = prefetchd.Loader(f"{web}/a.tfrecord", 2)
    opening = in_thread(iter, loader)
    eventually(lambda: _waits(caplog))
    loader.close()
    assert "cancelled" in str(opening.exception(30))


@pytest.mark.parametrize("name", ["a.tfrecord", ".prefetchd"], ids=["data", "metadata"])
def test_a_loader_opens_anew_after_a_cancelled_opening(web, folder, server, caplog, name):
    caplog.set_level(logging.INFO, "prefetchd")
    write_records(folder / "a.tfrecord", 4)
    answer(server, 429, lambda request: request.path.endswith(name), 1, Retry_After="1000")
    loader = prefetchd.Loader(f"{web}/a.tfrecord", 2, features=FEATURES)

    async def cancel():
        opening = asyncio.create_task(loader.__aenter__())
        await asyncio.to_thread(eventually, lambda: _waits(caplog))
        opening.cancel()

    before = set(threading.enumerate())
    asyncio.run(cancel())
    assert _all_end(before) and loader._pipeline is None
    with loader:
        assert sum(len(batch["data"]) for batch in loader) == 4


@pytest.mark.parametrize("shard", ["00000", "00002"], ids=["first shard", "later shard"])
@pytest.mark.parametrize(
    "opening",
    [read, prefetchd.read_columns, lambda source: prefetchd.Loader(source, 2).__enter__()],
    ids=["read_records", "read_columns", "Loader"],
)
def test_ctrl_c_ends_the_wait(web, folder, server, caplog, shard, opening):
    caplog.set_level(logging.INFO, "prefetchd")
    for number in range(4):
        write_bytes(folder / f"a-{number:05}-of-00004.tfrecord", 0)
    answer(server, 429, lambda request: f"a-{shard}" in request.path, Retry_After="1000")

    def interrupt():
        eventually(lambda: _waits(caplog))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before, handler = set(threading.enumerate()), signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            opening(f"{web}/a@4.tfrecord")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert _all_end(before)


def test_ctrl_c_while_a_thread_starts_cancels_its_call_and_ends_it(monkeypatch):
    start, started = threading.Thread.start, []

    def interrupted_start(thread):
        start(thread)
        started.append(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted_start)
    with pytest.raises(KeyboardInterrupt):
        interruptibly(lambda cancelled: cancelled.wait())
    started[0].join(30)
    assert not started[0].is_alive()
