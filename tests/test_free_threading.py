"""What the GIL would otherwise guard. CI runs this file on a free-threaded Python too."""

import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from prefetchd import Loader, Writer, native, read_examples
from prefetchd.codec.records import Origin, Records
from prefetchd.pipeline.stages.handoff import Handoff, Ticket
from prefetchd.threads import IS_FREE_THREADED, parallel_map
from tests.pipeline.helpers import run_script
from tests.sidecar.harness import stream, write_config, write_data

pytestmark = pytest.mark.skipif(not IS_FREE_THREADED, reason="this Python has the GIL")

THREADS = 4


def together(work):
    start = threading.Barrier(THREADS)
    return parallel_map(lambda number: (start.wait(), work(number))[1], range(THREADS), THREADS)


def test_no_import_turns_the_gil_on_and_threads_may_race_to_bind_libjpeg(monkeypatch):
    monkeypatch.delenv("PYTHON_GIL", raising=False)
    code = """if True:
        import sys, crc32c, isal.isal_zlib, obstore, prefetchd
        from prefetchd.codec.images.jpeg import has_libjpeg
        from prefetchd.threads import parallel_map
        bound = parallel_map(lambda _: has_libjpeg.__wrapped__(), range(4), 4)
        [getattr(prefetchd, name) for name in prefetchd.__all__]
        print(prefetchd.native.enabled(), len(set(bound)), sys._is_gil_enabled())
    """
    monkeypatch.setenv("PREFETCHD_NATIVE", "1")
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True 1 False\n"


def test_the_sidecar_runs_without_uvloop_and_without_the_gil(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHON_GIL", raising=False)
    write_data(tmp_path)
    code = """
        import asyncio, signal, sys
        from prefetchd.sidecar.config import load
        from prefetchd.sidecar.server.process import serve
        def on_ready():
            print(type(asyncio.get_running_loop()).__module__, sys._is_gil_enabled())
            signal.raise_signal(signal.SIGTERM)
        serve(load(sys.argv[1]), on_ready)
    """
    config = write_config(tmp_path, {"train": stream()})
    assert run_script(code, config) == "asyncio.unix_events False\n"


def test_threads_may_slice_one_block():
    def read(records):
        return together(lambda _: sum(map(len, records.payloads())))

    for _ in range(10):
        records = Records.of([b"ab"] * 20_000, lambda row, _: Origin("a", row, 0))
        assert read(records) == [40_000] * THREADS


def test_a_shareable_view_holds_its_buffer_until_the_last_slice_is_gone():
    """It rests on a private field of CPython, whose meaning another version may change."""
    buffer = bytearray(b"ab")
    last = native.shareable(memoryview(buffer))[1:]
    with pytest.raises(BufferError):
        buffer.clear()
    assert last == b"b"
    del last
    buffer.clear()


def test_the_line_of_jobs_may_be_measured_while_jobs_are_taken():
    handoff = Handoff(True, SimpleNamespace(most_jobs=100), None, None)
    handoff.tickets += [Ticket()] * 10_000
    is_done = threading.Event()

    def work(number):
        while number and not is_done.is_set():
            handoff.tickets.append(handoff.tickets.popleft())
        if not number:
            try:
                assert not any(handoff.fill() for _ in range(200))
            finally:
                is_done.set()

    together(work)


def test_threads_that_share_an_iterator_get_each_batch_once(tmp_path):
    with Writer(tmp_path / "a") as writer:
        writer.write_batch({"id": np.arange(20_000)})
    with Loader(tmp_path / "a", 1) as loader:
        batches = iter(loader)
        shares = together(lambda _: [batch["id"].item() for batch in batches])
    assert sorted(sum(shares, [])) == list(range(20_000))


def test_a_record_may_change_while_it_is_written(tmp_path):
    record, is_done = {"text": b"0" * 1000}, threading.Event()

    def work(number):
        while number and not is_done.is_set():
            record["text"] = b"%d" % number * 1000
        if not number:
            try:
                for _ in range(5000):
                    writer.write(record)
            finally:
                is_done.set()

    with Writer(tmp_path / "a") as writer:
        together(work)
    texts = {example["text"][0] for example in read_examples(tmp_path / "a")}
    assert texts <= {b"%d" % number * 1000 for number in range(THREADS)}
