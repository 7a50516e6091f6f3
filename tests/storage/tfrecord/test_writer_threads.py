"""A Writer's own threads, and a Writer among other threads, signals and forks."""

import concurrent.futures
import contextlib
import errno
import gc
import itertools
import os
import re
import threading
from unittest import mock

import numpy as np
import pytest

from prefetchd import Loader, Payload, RandomAccess, Writer, read_records, verify
from prefetchd.storage.filesystems.local import LocalSink
from prefetchd.storage.tfrecord import shard_writer, spool
from tests.interruptions import handler_at_call
from tests.pipeline.helpers import pipeline_threads, run_script
from tests.support import COMPRESSIONS, eventually, failing

MIB = 1 << 20


@pytest.fixture
def out(tmp_path):
    before = set(pipeline_threads())
    yield tmp_path / "out.tfrecord"
    assert eventually(lambda: before.issuperset(pipeline_threads()))


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(shard_writer, "_PART_BYTES", 200)
    monkeypatch.setattr(shard_writer, "_LEAST_UNCOPIED_BYTES", 100)
    monkeypatch.setattr(spool, "_MOST_WAITING_BYTES", 400)


@pytest.fixture
def slow_disk(monkeypatch):
    """Events: that a write has begun, and that it may go on."""
    has_begun, may_go_on, real = threading.Event(), threading.Event(), LocalSink.write

    def write(self, data):
        has_begun.set()
        assert may_go_on.wait(20)
        real(self, data)

    monkeypatch.setattr(LocalSink, "write", write)
    yield has_begun, may_go_on
    may_go_on.set()


def large_batch(mebibytes):
    return {"a": np.broadcast_to(np.float32(1), (mebibytes, MIB // 4))}


@pytest.mark.parametrize("shard_bytes", [None, 3000])
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_the_batches_of_many_threads_stay_whole(out, small_parts, compression, shard_bytes):
    def work(thread):
        for turn in range(10):
            first = (thread * 10 + turn) * 20
            writer.write_batch({"id": np.arange(first, first + 20)})
            writer.write({"id": -1})

    with (
        Writer(out, compression, shard_bytes=shard_bytes) as writer,
        concurrent.futures.ThreadPoolExecutor(4) as pool,
    ):
        list(pool.map(work, range(4)))
    with Loader(out, 1000) as loader:
        (ids,) = (batch["id"].tolist() for batch in loader)
    assert sorted(ids) == [-1] * 40 + list(range(800)) == sorted(ids[: verify(out).records])
    assert all(ids[at - 1] == n - 1 for at, n in enumerate(ids) if n > 0 and n % 20)


def test_a_refused_batch_writes_no_row_and_the_writer_goes_on(out):
    values = np.ones(1_000_000)
    values[-1] = 1e300
    with Writer(out) as writer:
        writer.write_batch({"a": [1]})
        with pytest.raises(ValueError, match="row 999999"):
            writer.write_batch({"a": values, "b": values})
        writer.write_batch({"a": [2]})
    assert list(RandomAccess(out)) == [{"a": 1}, {"a": 2}]


def test_encoding_goes_on_beside_the_disk_but_not_far_ahead(out, slow_disk):
    has_begun, may_go_on = slow_disk
    with Writer(out) as writer, concurrent.futures.ThreadPoolExecutor(2) as pool:
        writing = pool.submit(writer.write_batch, large_batch(32))
        assert has_begun.wait(20) and eventually(lambda: writer._shards.records >= 8)
        closing = pool.submit(writer.close)
        assert not concurrent.futures.wait([writing, closing], 0.1).done
        assert writer._shards.records <= 12
        may_go_on.set()
        writing.result(), closing.result()
    assert len(RandomAccess(out)) == 32


def test_leaving_by_an_error_stops_a_batch_in_another_thread(out, slow_disk):
    has_begun, may_go_on = slow_disk
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyError), Writer(out) as writer:
            writing = pool.submit(writer.write_batch, large_batch(1000))
            assert has_begun.wait(20)
            threading.Timer(0.05, may_go_on.set).start()
            raise KeyError
        assert not os.listdir(out.parent)
        assert "left by an error" in str(writing.exception())


@pytest.mark.parametrize("call", ["write", "write_batch", "close"])
@pytest.mark.parametrize("failure", ["write", "fsync"])
def test_a_threads_error_comes_with_the_next_call(out, failure, call):
    writer, before = Writer(out, shard_bytes=MIB + 100), set(pipeline_threads())
    arguments = {"write": [b""], "write_batch": [{"a": [1]}], "close": []}[call]
    with failing(failure, errno.ENOSPC), pytest.raises(OSError, match="space"):
        writer.write(bytes(MIB))
        if failure == "fsync":
            writer.write(bytes(100))
        assert eventually(lambda: before.issuperset(pipeline_threads()))
        getattr(writer, call)(*arguments)
    assert not os.listdir(out.parent)
    with pytest.raises(ValueError, match="discarded"):
        writer.close()


def test_a_dropped_writer_ends_its_thread(out):
    with pytest.warns(UserWarning, match="never closed"):
        Writer(out).write_batch(large_batch(3))
        gc.collect()
    assert not os.listdir(out.parent)


@pytest.mark.parametrize("closes", [False, True])
def test_a_signal_at_any_moment_of_a_write_leaves_whole_records(
    out, small_parts, closes, monkeypatch
):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    payloads = [b"a" * 80, b"b" * 80, b"c" * 80, b"d" * 200, b"e"]

    def handler():
        if closes:
            writer.close()
        raise KeyboardInterrupt

    for moment in itertools.count():
        writer, done = Writer(out, features={"a": Payload()}), 0
        with contextlib.suppress(KeyboardInterrupt), handler_at_call(moment, handler):
            for payload in payloads:
                writer.write(payload)
                done += 1
        writer.close()
        assert list(read_records(out)) in (payloads[:done], payloads[: done + 1])
        assert [row["a"] for row in RandomAccess(out)] == list(read_records(out))
        if done == len(payloads):
            break
    assert moment > 50


@pytest.mark.parametrize("in_batches", [False, True])
def test_a_write_that_a_handlers_close_overtakes_says_so(
    tmp_path, small_parts, in_batches, monkeypatch
):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    payloads, outcomes = [b"a" * 80, b"b" * 80, b"c" * 200, b"d"], set()
    for moment in itertools.count():
        folder, done = tmp_path / str(moment), 0
        writer = Writer(folder / "a.tfrecord", shard_bytes=200, features={"a": Payload()})
        try:
            with handler_at_call(moment, writer.close):
                for payload in payloads:
                    writer.write_batch({"a": [payload]}) if in_batches else writer.write(payload)
                    done += 1
        except ValueError as error:
            expected = "is closed|closed during this write" if writer.paths else "discarded"
            assert re.search(expected, str(error))
        outcomes.add(bool(writer.paths))
        if writer.paths:
            assert list(read_records(writer.paths)) in (payloads[:done], payloads[: done + 1])
        elif done == len(payloads):
            writer.close()
            break
        else:  # between two shards
            with pytest.raises(ValueError, match="discarded"):
                writer.close()
    assert moment > 50 and True in outcomes


def test_a_file_is_not_closed_by_two_threads_at_once(out):
    sink, both, met = LocalSink(str(out), is_durable=False), threading.Barrier(2), []

    def close():
        with contextlib.suppress(threading.BrokenBarrierError):
            met.append(both.wait(0.2))

    with sink._file, concurrent.futures.ThreadPoolExecutor(1) as pool:
        sink._file = mock.Mock(close=mock.Mock(side_effect=close))
        finished = pool.submit(sink.finish)
        sink.abort()
        finished.result()
    assert sink._file.close.call_count == 2 and not met


def test_a_handler_can_close_while_a_shard_is_being_synced(out, monkeypatch):
    """A signal may come while this thread holds a future's lock, which the syncing thread needs."""
    may_sync, done = threading.Event(), concurrent.futures.Future.done

    def interrupted_done(future):
        with future._condition:
            handler()
            return done(future)

    def handler():
        if not may_sync.is_set():
            may_sync.set()
            writer.close()

    writer = Writer(out, shard_bytes=200)
    monkeypatch.setattr(os, "fsync", lambda _: may_sync.wait(30))
    writer.write(bytes(150))
    writer.write(b"a")
    writer.write(bytes(100))
    monkeypatch.setattr(concurrent.futures.Future, "done", interrupted_done)
    writer.write(b"b")
    handler()
    assert list(read_records(writer.paths)) == [bytes(150), b"a", bytes(100), b"b"]


def test_an_interrupted_batch_keeps_its_first_rows_and_says_so(out, monkeypatch, caplog):
    def interrupt(*_):
        raise KeyboardInterrupt

    with Writer(out) as writer, pytest.raises(KeyboardInterrupt):
        monkeypatch.setattr(spool.Spool, "catch_up", interrupt)
        writer.write_batch(large_batch(20))
    assert f"has the first {len(RandomAccess(out))} of a batch's 20 rows" in caplog.text


def test_a_forked_child_neither_writes_nor_discards(out):
    code = """
        import os, sys, prefetchd
        with prefetchd.Writer(sys.argv[1]) as writer:
            writer.write(bytes(2 << 20))
            if not os.fork():
                try:
                    writer.write(b"child")
                except ValueError as error:
                    print(error)
                sys.exit()
            os.wait()
            writer.write(b"parent")
    """
    assert "after a fork" in run_script(code, out)
    assert list(read_records(out)) == [bytes(2 * MIB), b"parent"]
