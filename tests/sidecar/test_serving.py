"""`prefetchd.serve`."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

import prefetchd
from prefetchd import Loader, SidecarError, Subset
from tests.pipeline.helpers import run_script, script
from tests.sidecar import harness
from tests.sidecar.harness import FEATURES, stream, write_config, write_data
from tests.support import eventually


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    write_data(tmp_path)
    monkeypatch.chdir(tmp_path)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def only_ids(batch, rng):
    return {"id": batch["id"] + rng.integers(1000)}


@harness.linux_only
def test_a_dict_takes_what_a_file_or_a_loader_does():
    arguments = {"batch_size": 4, "features": FEATURES, "transform": only_ids, "compression": None}
    streams = {
        "tables": stream(source=[Path("data-00001-of-00002.tfrecord")], transform=None),
        "objects": {"source": Subset("data", "90%:"), **arguments},
    }
    with prefetchd.serve({"streams": streams}) as sidecar:
        with prefetchd.connect(sidecar.socket, "tables", timeout=0) as client:
            assert harness.ids_of(client) == list(range(200, 400))
        with prefetchd.connect(sidecar.socket, "objects") as client:
            harness.assert_same(client, Loader(**streams["objects"]))
        assert is_running(sidecar.pid)
    assert not is_running(sidecar.pid) and not os.path.exists(sidecar.socket)


@pytest.mark.slow
def test_a_file_names_the_socket_which_a_second_sidecar_leaves_alone(tmp_path):
    config = write_config(tmp_path, {"train": stream()})
    with prefetchd.serve(config) as sidecar:
        assert sidecar.socket == str(tmp_path / "s.sock")
        with pytest.raises(SidecarError, match="already serving"), prefetchd.serve(config):
            pass
        with prefetchd.connect(sidecar.socket, "train", timeout=0) as client:
            assert len(client) == 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "error", "cause"),
    [
        ({"shufle": True}, ValueError, "^config: streams.train: unknown key 'shufle'"),
        ({"source": "absent"}, ValueError, "streams.train.source: .*absent"),
        ({"transform": "crashing:f"}, SidecarError, "was killed: Killed"),
    ],
)
def test_a_failed_start_raises_its_cause(settings, error, cause):
    Path("crashing.py").write_text("import os\nos.kill(os.getpid(), 9)")
    with (
        pytest.raises(error, match=cause),
        prefetchd.serve({"streams": {"train": stream(**settings)}}),
    ):
        pass


def test_a_config_that_cannot_be_sent_is_refused():
    with pytest.raises(TypeError, match="path or a dict"):
        prefetchd.serve(3)
    with pytest.raises(TypeError, match=r"lambda.*top level of a module"):
        prefetchd.serve({"streams": {"train": stream(transform=lambda batch, rng: batch)}})
    code = """
        import functools, prefetchd
        def shift(by, batch, rng): ...
        try:
            prefetchd.serve({"streams": {"train": {"transform": functools.partial(shift, 1)}}})
        except TypeError as error:
            print(error)
    """
    assert "defined in the main script" in run_script(code)


@harness.linux_only
def test_it_outlives_a_fork_and_ctrl_c_but_not_its_killed_parent():
    code = """
        import os, signal, sys, prefetchd
        signal.signal(signal.SIGINT, lambda *_: None)
        streams = {"train": {"source": "data", "batch_size": 4}}
        with prefetchd.serve({"streams": streams}) as sidecar:
            if not os.fork():
                sys.exit()
            os.wait()
            os.killpg(0, signal.SIGINT)
            if os.fork():
                print(sidecar.pid, sidecar.socket, flush=True)
            sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with harness.Trainer(script(code), start_new_session=True, **pipes) as parent:
        pid, socket = parent.stdout.readline().split()
        with prefetchd.connect(socket, "train", timeout=0) as client:
            assert len(client) == 100
        parent.send_signal(signal.SIGKILL)
        eventually(lambda: not is_running(pid))
    assert not os.path.exists(socket)
