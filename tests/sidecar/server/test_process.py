"""The sidecar's life: starting, dying, access, and clients that do not keep to the protocol."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import resource
import signal
import socket
import stat
import time
import urllib.request

import pytest

import prefetchd
from prefetchd import SidecarError
from prefetchd.sidecar import protocol
from prefetchd.sidecar.client import connection
from prefetchd.sidecar.protocol import Ack, Ask, Open, Start, Status, Stop
from tests.sidecar import harness
from tests.sidecar.harness import RECORDS, cli, ids_of, stream
from tests.support import eventually

IN_ORDER = list(range(RECORDS))
TOP = [0, 0, [], [], None]


async def test_a_client_waits_for_the_sidecar_without_blocking_its_loop(start, tmp_path):
    async def train():
        async with prefetchd.connect(tmp_path / "s.sock", "train") as loader:
            return [batch async for batch in loader]

    training = asyncio.create_task(train())
    await asyncio.sleep(0.1)
    start({"train": stream()})
    assert ids_of(await training) == IN_ORDER


def test_an_absent_or_silent_sidecar_times_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SidecarError, match=r"s\.sock in 0\.1 s: No such file"):
        len(prefetchd.connect("s.sock", "train", timeout=0.1))
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind("s.sock"), silent.listen()
        with pytest.raises(SidecarError, match="did not answer"):
            len(prefetchd.connect("s.sock", "train", timeout=0.1))


def test_a_killed_sidecar_is_noticed_and_its_successor_resumes(start):
    sidecar = start()
    loader = sidecar.connect()
    batches = iter(loader)
    held = list(itertools.islice(batches, 5))
    time.sleep(0.1)  # so that many more are in hand
    sidecar.kill()
    with pytest.raises(SidecarError, match="stopped or died"):
        for _ in range(20):  # 2 s of slow steps
            time.sleep(0.1)
            held.append(next(batches))
    state = loader.state_dict()
    loader.close()
    assert sidecar.socket.exists()
    with start().connect() as resumed:
        resumed.load_state_dict(state)
        assert ids_of([*held, *itertools.islice(resumed, 100 - len(held))]) == IN_ORDER


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_stops_it_cleanly_even_with_a_stuck_transform(start, tmp_path, number):
    (tmp_path / "stuck.py").write_text("import time\ndef step(batch, rng): time.sleep(999)")
    sidecar = start({"train": stream(transform="stuck:step")})
    async with sidecar.connect() as loader:
        waiting = asyncio.ensure_future(anext(aiter(loader)))
        await asyncio.sleep(0.1)
        sidecar.process.send_signal(number)
        with pytest.raises(SidecarError):
            await asyncio.wait_for(waiting, 10)
    assert sidecar.process.wait(10) == 0
    assert not sidecar.socket.exists() and "Traceback" not in sidecar.log


def test_a_second_sidecar_leaves_the_first_its_socket(start):
    first = start({"train": stream()}).ready()
    second = cli("serve", first.config)
    assert second.returncode == 1 and "already serving" in second.stderr
    assert ids_of(first.connect()) == IN_ORDER


@harness.linux_only
def test_clients_that_die_leave_nothing_behind(start):
    sidecar = start({"train": stream(epochs="endless"), "pair": stream(clients=2)}).ready()
    named, idle = set(os.listdir("/dev/shm")), sidecar.resources()
    code = "held = [next(iter(loader)) for _ in range(3)]; print(); sys.stdin.read()"
    with (
        sidecar.trainer(code) as alone,
        sidecar.trainer("print(); list(loader)", "pair") as waiting,
    ):
        alone.stdout.readline(), waiting.stdout.readline()
        assert sidecar.resources()[2] >= 2
        assert not any("prefetchd" in name for name in set(os.listdir("/dev/shm")) - named)
    eventually(lambda: all(now <= was for now, was in zip(sidecar.resources(), idle, strict=True)))


def test_a_ring_that_cannot_be_had_is_refused_at_the_start(start):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))

    huge = {"image": {"type": "raw", "dtype": "uint8", "shape": [10**9]}}
    sidecar = start({"ok": stream(), "train": stream(features=huge, batch_size=10**5)})
    assert sidecar.process.wait(60) == 1
    limited = start(process_options={"preexec_fn": limit_files})
    assert limited.process.wait(60) == 1
    assert re.search(r"streams.train: the ring needs [\d.]+ TB .* only [\d.]+ .B", sidecar.log)
    assert "needs 1.05 MB" in limited.log and "B available" in limited.log
    assert "Traceback" not in sidecar.log + limited.log and not sidecar.socket.exists()


def test_it_does_not_start_with_nothing_to_serve(start):
    sidecar = start({"train": stream(source="nowhere")})
    assert sidecar.process.wait(60) == 2
    assert "streams.train.source: No TFRecord file matches" in sidecar.log


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs to become another user")
@pytest.mark.parametrize(("settings", "mode"), [({}, 0o600), ({"group": 54321}, 0o660)])
def test_only_the_owner_or_the_group_connects(start, tmp_path, settings, mode):
    sidecar = start({"train": stream()}, {"umask": 0}, **settings).ready()
    assert stat.S_IMODE(sidecar.socket.stat().st_mode) == mode
    tmp_path.chmod(0o755)
    code = """
        import socket
        os.chdir(os.path.dirname(sys.argv[1]))
        for group in (54321, 54322):
            os.setgroups([]), os.setegid(group), os.seteuid(54320)
            print(socket.socket(socket.AF_UNIX).connect_ex("s.sock") == 0)
            os.seteuid(0)
    """
    with sidecar.trainer(code) as trainer:
        assert trainer.communicate(timeout=60)[0].split() == [str(bool(settings)), "False"]


def streams(folder):
    return {"train": stream(epochs="endless"), "other": stream()}


def refusal(sidecar, data, opens):
    with contextlib.closing(connection.SidecarConnection(str(sidecar.socket))) as raw:
        if opens:
            raw.send(Open("train", None, None))
            assert [raw.reply()["type"], raw.reply()["type"]] == ["hello", "opened"]
        raw._socket.sendall(data if isinstance(data, bytes) else protocol.frame_request(data))
        with pytest.raises(SidecarError) as caught:
            while True:
                raw.reply(time.monotonic() + 30)
        eventually(lambda: raw.receive() or raw.loss)
    return str(caught.value)


@pytest.mark.parametrize(
    ("data", "opens", "cause"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", False, "over the limit"),
        (protocol.frame({"type": "status", "version": 2}), False, "version 2"),
        (
            protocol.frame({"type": "open", "version": 1, "stream": "train", "source": "other"}),
            False,
            "exactly the fields",
        ),
        (Open("data-00000-of-00002.tfrecord", None, None), False, "there is no stream"),
        (Ask("guess", "stats"), False, "restarted"),
        (Stop(0), False, "out of turn"),
        (Status(), True, "out of turn"),
        (Start([-1]), True, "damaged"),
        (Ack(1, [], []), True, "took 1 batches of 0"),
        (Ack(0, [0], []), True, "does not hold"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_nonsense_is_refused_and_harms_nobody(sidecar, data, opens, cause):
    with sidecar.connect() as loader:
        batches = iter(loader)
        first = next(batches)
        assert cause in refusal(sidecar, data, opens)
        assert ids_of([first, *itertools.islice(batches, 99)]) == IN_ORDER


def test_a_client_that_never_releases_is_dropped(sidecar):
    raw, _ = connection.greet(str(sidecar.socket), Open("train", None, None), 30)
    with contextlib.closing(raw), pytest.raises(SidecarError, match="may hold 32"):
        raw.reply()
        raw.send(Start(TOP))
        for _ in range(1000):
            if (message := raw.reply())["type"] == "batches":
                raw.send(Ack(message["first"] + len(message["batches"]), [], []))


def test_a_silent_stranger_is_dropped_and_a_busy_client_is_not(start, tmp_path):
    (tmp_path / "hasty.py").write_text(
        "from prefetchd.sidecar import protocol\n"
        "protocol.HANDSHAKE_SECONDS = 0.5\n"
        "def same(batch, rng): return batch\n"
    )
    sidecar = start({"train": stream(transform="hasty:same")}).ready()
    batches = iter(sidecar.connect())
    first = next(batches)
    for data in (b"", protocol.frame_request(Status())[:-1]):
        assert "no handshake" in refusal(sidecar, data, opens=False)
    assert ids_of([first, *batches]) == IN_ORDER


def test_it_outlasts_running_out_of_descriptors(start):
    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    sidecar = start({"train": stream()}, {"preexec_fn": limit_descriptors}).ready()
    crowd = [connection.SidecarConnection(str(sidecar.socket)) for _ in range(80)]
    eventually(lambda: "Cannot accept" in sidecar.log)
    crowd.clear()
    eventually(lambda: sidecar.status()["ready"])
    assert ids_of(sidecar.connect()) == IN_ORDER


def test_status_shows_the_streams_and_is_a_health_check(sidecar, tmp_path):
    eventually(lambda: not sidecar.pipelines())
    with sidecar.connect(rank=1, world_size=2) as loader:
        batches = iter(loader)
        for _ in range(40):
            next(batches)
            time.sleep(0.005)
        shown = cli("status", sidecar.config)
        status = json.loads(cli("status", sidecar.socket, "--json").stdout)
    assert shown.returncode == 0
    for text in ("ready", "other", "records/s", "1 of 2", "running", "MB", "%", "slow stage"):
        assert text in shown.stdout
    train = status["streams"]["train"]
    (pipeline,) = train["pipelines"]
    assert train["records"] == 4 * train["batches"] >= 160 and train["records_per_second"] > 0
    assert 0 < pipeline["ring_used_bytes"] <= pipeline["ring_bytes"]
    assert pipeline["slow_stage"] in ("reading", "decoding", "compute")
    assert pipeline["clients"][0]["batches"] >= 40
    absent = cli("status", tmp_path / "none.sock")
    assert absent.returncode == 1 and "no sidecar answers" in absent.stderr


def test_status_names_the_slow_stage_as_the_trainer_feels_it(start, tmp_path):
    (tmp_path / "slow.py").write_text("import time\ndef f(b, rng): return time.sleep(0.01) or b")
    sidecar = start({"train": stream(transform="slow:f", workers=1, epochs="endless")})
    batches = iter(sidecar.connect())
    ids_of(itertools.islice(batches, 40))
    assert sidecar.pipelines()[0]["slow_stage"] == "transform"


def test_metrics_are_on_loopback(start):
    pytest.importorskip("prometheus_client")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = start(metrics={"port": port})
        assert refused.process.wait(60) == 1 and f"on 127.0.0.1:{port}" in refused.log
    sidecar = start({'a"b': stream()}, metrics={"port": port}).ready()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with sidecar.connect('a"b') as loader:
        ids_of(loader)
        with direct.open(f"http://127.0.0.1:{port}/metrics") as reply:
            lines = reply.read().decode().splitlines()
    assert r'prefetchd_records_total{stream="a\"b"} 400.0' in lines
    assert r'prefetchd_clients{stream="a\"b"} 1.0' in lines
