"""Signal handlers and other threads, at any moment of a client's life."""

import copy
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import prefetchd
from prefetchd import DataError, Loader
from prefetchd.codec.spec_dicts import from_dicts
from prefetchd.sidecar import protocol
from prefetchd.sidecar.client.connection import SidecarConnection
from tests.interruptions import handler_at_call, take_through_interruptions
from tests.sidecar import harness
from tests.sidecar.harness import FEATURES, RECORDS, assert_same, ids_of, stream
from tests.support import eventually

VARYING = harness.FEATURE_DICTS | {"tokens": {"type": "ragged", "dtype": "int32"}}
WITH_BYTES = harness.FEATURE_DICTS | {"name": {"type": "fixed", "dtype": "bytes"}}
STREAMS = {
    "plain": stream(epochs=10, shuffle=True),
    "varying": stream(epochs=3, features=VARYING),
    "bytes": stream(epochs=3, features=WITH_BYTES),
    "skipping": stream(epochs=10, source="damaged.tfrecord", max_skipped=1),
    "shared": stream(epochs=20, batch_size=16, clients=2),
}


def streams(folder):
    (folder / "stuck.py").write_text("import time\ndef step(batch, rng): time.sleep(999)")
    data = bytearray((folder / "data-00000-of-00002.tfrecord").read_bytes())
    data[len(data) // 2 + 1000] ^= 1
    (folder / "damaged.tfrecord").write_bytes(data)
    return STREAMS | {
        "shared_bytes": stream(features=WITH_BYTES, clients=2),
        "failing": stream(source="damaged.tfrecord"),
        "stuck": stream(transform="stuck:step"),
    }


def local(sidecar, name):
    options = {key: value for key, value in STREAMS[name].items() if key != "clients"}
    options["source"] = sidecar.config.parent / options["source"]
    return Loader(**options | {"features": from_dicts(options["features"])})


def connected(sidecar, name):
    """On a shared stream, the other client has come and gone."""
    eventually(lambda: "shared" not in name or not sidecar.pipelines(name))
    client = sidecar.connect(name).__enter__()
    if "shared" in name:
        sidecar.connect(name).__enter__().close()
    return client


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind", "keep"),
    [
        *((name, KeyboardInterrupt, copy.deepcopy) for name in STREAMS),
        ("plain", TimeoutError, copy.deepcopy),
        ("plain", ValueError, copy.deepcopy),
        ("varying", KeyboardInterrupt, dict),
        ("shared", KeyboardInterrupt, dict),
    ],
)
def test_an_exception_at_any_call_loses_no_batch(sidecar, name, kind, keep):
    with connected(sidecar, name) as client, local(sidecar, name) as loader:
        taken, interruptions = take_through_interruptions(client, kind, keep)
        assert_same(taken, loader)
        assert interruptions > 20 and client.state_dict() == loader.state_dict()
        assert list(map(vars, client.skipped)) == list(map(vars, loader.skipped))
        assert client.stats()["batches"] == len(taken)


def test_interruptions_do_not_hide_an_error(sidecar):
    with pytest.raises(DataError, match="damaged.tfrecord"):
        take_through_interruptions(sidecar.connect("failing"), KeyboardInterrupt)


def test_real_signals_lose_no_batch(sidecar):
    code = """
        import signal
        def interrupt(_, frame):
            if "prefetchd" in frame.f_globals["__name__"]:
                raise TimeoutError
        batches, taken = iter(loader), []
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.0001, 0.0002)
        while True:
            try:
                taken.extend(batches)
                break
            except TimeoutError:
                pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(*(n for batch in taken for n in batch["id"]))
    """
    with sidecar.trainer(code, "plain") as trainer:
        ids = list(map(int, trainer.communicate(timeout=60)[0].split()))
    assert ids == ids_of(local(sidecar, "plain"))


def test_a_state_from_a_handler_at_any_call_is_that_of_the_batches_taken(sidecar):
    with local(sidecar, "plain") as loader:
        states = [loader.state_dict(), *(loader.state_dict() for _ in loader)]
    with sidecar.connect("plain") as client:
        batches, taken, seen = iter(client), [], []
        for call in range(300):
            before = len(seen)
            with handler_at_call(call, lambda: seen.append((len(taken), client.state_dict()))):
                while len(seen) == before:
                    taken.append(next(batches))
            if len(taken) > 500:
                client.load_state_dict(states[0])
                batches, taken[:] = iter(client), []
    assert [state for _, state in seen] == [states[steps] for steps, _ in seen]


@harness.linux_only
def test_held_batches_of_a_shared_stream_take_no_descriptors(sidecar):
    with connected(sidecar, "shared_bytes") as client:
        before = harness.resources(os.getpid())[1]
        held = list(client)
        # Each of the ring's few segments takes one.
        assert len(held) > 30 and harness.resources(os.getpid())[1] <= before + 4
    assert ids_of(held) == list(range(RECORDS))


@harness.linux_only
@pytest.mark.parametrize("name", ["plain", "shared"])
def test_closing_at_any_call_ends_the_for_and_leaves_no_descriptor(sidecar, name):
    before = harness.resources(os.getpid())[1]
    for call in range(0, 160, 3):
        client = connected(sidecar, name)
        batches = iter(client)
        with pytest.raises(RuntimeError, match="closed"), handler_at_call(call, client.close):
            ids_of(batches)
    eventually(lambda: harness.resources(os.getpid())[1] <= before)


def test_a_state_loaded_at_any_call_lets_no_stale_batch_through(sidecar):
    with sidecar.connect("plain") as client:
        state, first = client.state_dict(), ids_of([next(iter(local(sidecar, "plain")))])
        for call in range(0, 200, 3):
            batches = iter(client)
            with (
                pytest.raises(RuntimeError, match="replaced|closed"),
                handler_at_call(call, lambda: client.load_state_dict(state)),
            ):
                ids_of(batches)
            assert ids_of([next(iter(client))]) == first
            client.load_state_dict(state)


@pytest.fixture
def soon():
    """Calls a function in a handler on this thread, once it has had time to start waiting."""
    earlier = signal.getsignal(signal.SIGUSR1)
    timer = threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))

    def soon(function):
        signal.signal(signal.SIGUSR1, lambda *_: function())
        timer.start()

    yield soon
    timer.join()
    signal.signal(signal.SIGUSR1, earlier)


@pytest.mark.parametrize("closes", [True, False])
def test_a_handler_ends_a_wait_for_a_batch(sidecar, soon, closes):
    with sidecar.connect("stuck") as client:
        batches = iter(client)
        soon(client.close if closes else lambda: client.load_state_dict(client.state_dict()))
        with pytest.raises(RuntimeError, match="closed"):
            next(batches)


@pytest.mark.parametrize("is_listening", [False, True])
def test_closing_ends_a_wait_for_the_sidecar(tmp_path, monkeypatch, soon, is_listening):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as silent:
        if is_listening:
            silent.bind("s.sock"), silent.listen()
        client = prefetchd.connect("s.sock", "train", timeout=None)
        soon(client.close)
        with pytest.raises(RuntimeError, match="closed"):
            iter(client)


def test_a_handler_gets_a_state_while_the_sidecar_is_awaited(start, tmp_path, soon):
    client, states = prefetchd.connect(tmp_path / "s.sock", "train", timeout=None), []
    soon(lambda: (start({"train": stream()}), states.append(client.state_dict())))
    assert ids_of(client) == list(range(RECORDS))
    assert states == [Loader(tmp_path / "data-*.tfrecord", 4, features=FEATURES).state_dict()]


def test_threads_that_share_a_for_get_each_batch_once(sidecar):
    with sidecar.connect("plain") as client, ThreadPoolExecutor(3) as pool:
        shares = pool.map(ids_of, [iter(client)] * 3)
        assert sorted(sum(shares, [])) == sorted(list(range(RECORDS)) * 10)


def test_requests_wait_their_turn_when_the_socket_is_full(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    requests = [protocol.Start([number] * 12_000) for number in range(1000, 1020)]
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("s.sock"), listener.listen()
        connection, received, found = SidecarConnection("s.sock"), bytearray(), []
        for request in requests:
            connection.send(request)
        assert connection.unsent
        with listener.accept()[0] as accepted:
            while len(found) < len(requests):
                received += accepted.recv(50_000)
                found += protocol.take_requests(received)
                connection.flush()
    assert found == requests
