"""A signal that comes just before a wait begins wakes nothing, but must still be noticed."""

import _thread
import contextlib
import signal
import threading
import time

import pytest

import prefetchd
from tests.pipeline.helpers import pipeline_threads
from tests.storage.remote.data import MIB, read, write_records
from tests.storage.remote.server import Fault
from tests.support import eventually

FEATURES = {"data": prefetchd.Payload()}


def load(source):
    with prefetchd.Loader(source, 2, features=FEATURES) as loader:
        return list(loader)


READERS = {
    "read_records": read,
    "read_columns": lambda source: prefetchd.read_columns(source, FEATURES),
    "Loader": load,
    "verify": prefetchd.verify,
}


@contextlib.contextmanager
def expecting_an_interruption(server, stalls, error=KeyboardInterrupt):
    """The signal comes once a request for which `stalls` holds is waiting for its reply."""
    server.faults.append(Fault(stalls, times=1e9, stall=True))
    noticed, missed = threading.Event(), threading.Event()

    def handle(*_):
        noticed.set()
        raise error("from the handler")

    def interrupt():
        eventually(lambda: any(map(stalls, server.requests)))
        time.sleep(0.2)  # for the main thread to fall asleep
        _thread.interrupt_main()
        if not noticed.wait(10):
            missed.set()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    usual, before = signal.signal(signal.SIGINT, handle), set(pipeline_threads())
    try:
        with pytest.raises(error, match="from the handler"):
            threading.Thread(target=interrupt).start()
            yield
    finally:
        signal.signal(signal.SIGINT, usual)
    assert not missed.is_set()
    # Requests that are still under way would otherwise log their retries into a later test.
    server.faults.clear()
    server.stopping.set()
    assert eventually(lambda: before.issuperset(pipeline_threads()))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("names", ["a", "ab"], ids=["one file", "two files"])
def test_while_opening(web, server, names, reader):
    with expecting_an_interruption(server, lambda request: True):
        READERS[reader]([f"{web}/{name}.tfrecord" for name in names])


@pytest.mark.parametrize("reader", READERS)
def test_inside_a_file(web, folder, server, reader):
    write_records(folder / "a.tfrecord", 2000, 10_000)
    with expecting_an_interruption(server, lambda get: get.start < 10 * MIB < (get.stop or 0)):
        READERS[reader](f"{web}/a.tfrecord")


@pytest.mark.parametrize("count", [1, 12, 33, 100])
def test_while_writing(s3, server, count):
    """By its size, a file waits in its only request, in closing, or for room to go on."""

    def sends_records(request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        return request.method == "PUT" and int(headers["content-length"]) >= MIB

    with expecting_an_interruption(server, sends_records):
        write_records(f"{s3}/a.tfrecord", count, MIB, storage_options={"part_bytes": 5 * MIB})


def test_a_handlers_timeout_is_not_taken_for_the_waits_own(web, server):
    with expecting_an_interruption(server, lambda request: True, TimeoutError):
        READERS["Loader"](f"{web}/a.tfrecord")
