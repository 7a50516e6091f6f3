import itertools
import threading

import pytest

from prefetchd.storage.filesystems.locating import locate
from prefetchd.storage.tfrecord import publish, publish_lock
from prefetchd.threads import in_thread
from tests.storage.remote.server import Fault
from tests.storage.tfrecord import kills
from tests.storage.tfrecord.kills import AGAIN, NEW, contents, visible, write_layout


@pytest.fixture
def one_request_at_a_time(monkeypatch):
    monkeypatch.setattr("prefetchd.storage.filesystems.base.REMOTE_THREADS", 1)


@pytest.mark.slow
@pytest.mark.usefixtures("one_request_at_a_time")
@pytest.mark.parametrize(("old", "has_metadata", "new"), kills.PAIRINGS)
def test_a_kill_at_every_request(s3, server, folder, old, has_metadata, new):
    place, folder, states = f"{s3}/d", folder / "d", []
    before = kills.start_with(folder, old, has_metadata)
    locate(place)[0].create(f"{place}/.first").abort()  # the probe is no part of publishing
    server.faults.append(Fault(lambda request: states.append(contents(folder))))
    write_layout(place, NEW, new)
    server.faults.clear()
    kills.check_every_kill(
        place, folder, states, before, lambda: write_layout(place, AGAIN, new), new
    )


@pytest.mark.slow
def test_writers_that_close_together_leave_one_whole_set(bucket, folder, monkeypatch):
    monkeypatch.setattr(publish_lock._jitter, "uniform", lambda *_: next(pauses))
    pauses = itertools.cycle([0.01, 0.05, 0.002, 0.03])
    ready, lock = threading.Barrier(3), publish.publish_lock
    monkeypatch.setattr(publish, "publish_lock", lambda *at: (ready.wait(30), lock(*at))[1])
    writes = [(kills.OLD, 3), (NEW, 3), (AGAIN, 0)]
    for future in [in_thread(write_layout, f"{bucket}/d", *write) for write in writes]:
        future.result(60)
    found = kills.readings(f"{bucket}/d")["*"]
    kills.check_only(f"{bucket}/d", *next(write for write in writes if write[0] == found))
    assert contents(folder / "d") == visible(contents(folder / "d"))


@pytest.mark.usefixtures("one_request_at_a_time")
def test_a_stalled_writer_loses_the_name_and_spoils_nothing(s3, folder, monkeypatch, caplog):
    monkeypatch.setattr(publish_lock, "LEASE_SECONDS", 0.2)
    monkeypatch.setattr(publish_lock._Lease, "_keep_alive", lambda *_: None)
    store = locate(s3)[0]
    rename, calls = store.rename, itertools.count()

    def stall_at_the_second_shard(path, target):
        if next(calls) == 1:
            write_layout(f"{s3}/d", AGAIN, 3)
        rename(path, target)

    monkeypatch.setattr(store, "rename", stall_at_the_second_shard)
    with pytest.raises(OSError):
        write_layout(f"{s3}/d", NEW, 3)
    kills.check_only(f"{s3}/d", AGAIN, 3)
    assert "waiting for another Writer" in caplog.text and len(contents(folder / "d")) == 4


def test_a_lease_is_renewed_while_it_is_held(s3, server, folder, monkeypatch):
    monkeypatch.setattr(publish_lock, "LEASE_SECONDS", 0.06)
    renewed = threading.Semaphore(0)
    with publish_lock.publish_lock(locate(s3)[0], f"{s3}/.t"):
        server.faults.append(Fault(lambda request: request.method == "PUT" and renewed.release()))
        assert renewed.acquire(timeout=30) and renewed.acquire(timeout=30)
    assert not contents(folder)


@pytest.mark.parametrize("has_metadata", [True, False])
def test_a_rewrite_with_no_right_to_list(s3, server, folder, has_metadata):
    kills.start_with(folder / "d", 3, has_metadata)
    server.faults.append(Fault(lambda request: "list-type" in request.query, 1e9, 403))
    shards = 2 if has_metadata else 3
    write_layout(f"{s3}/d", NEW, shards)
    kills.check_only(folder / "d", NEW, shards)
    assert len(list(folder.glob("d/.*.old"))) == (0 if has_metadata else 3)
