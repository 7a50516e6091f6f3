"""`examples/sweep.py`, killed with its sidecar."""

import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import prefetchd
from prefetchd.sidecar import protocol
from prefetchd.sidecar.client import connection
from tests.support import eventually

EXAMPLE = Path(__file__).parents[2] / "examples/sweep.py"


@pytest.mark.slow
def test_a_killed_sweep_of_three_resumes_to_a_loaders_weights(tmp_path, monkeypatch):
    sweep, folder = runpy.run_path(str(EXAMPLE)), tmp_path / "sweep"
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, EXAMPLE, folder]
    with subprocess.Popen([*command, "--pause", "0.1"], start_new_session=True) as job:
        try:
            eventually(lambda: sweep["latest_common_step"](folder))
            (socket,) = tmp_path.glob("*.sock")
            sidecar = connection.ask(str(socket), protocol.Status(), 30)["answer"]["pid"]
            os.kill(sidecar, signal.SIGKILL)
        finally:
            os.killpg(job.pid, signal.SIGKILL)
    step = sweep["latest_common_step"](folder)
    printed = subprocess.check_output(command, text=True, timeout=60)
    assert 0 < step < 150 and printed.startswith(f"from step {step}\n")

    def unbroken(*_):
        return prefetchd.Loader(folder / "data.tfrecord", 8, shuffle=True, epochs=3)

    monkeypatch.setattr(prefetchd, "connect", unbroken)
    for rate in sweep["RATES"]:
        sweep["train"]("", tmp_path / str(rate), rate, 0, 0)
        ours, theirs = (
            {path.name: path.read_text() for path in root.glob(f"{rate}/*.json")}
            for root in (folder, tmp_path)
        )
        assert len(ours) == 30 and ours == theirs
