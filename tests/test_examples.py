import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pipeline.helpers import flat
from tests.programs import output_of, torchrun

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_async_driver_learns_and_resumes(tmp_path):
    first, again = (output_of(sys.executable, EXAMPLES / "async_driver.py", tmp_path) for _ in "12")
    assert "step 400" in first and "step 400" not in again
    assert first.splitlines()[-1] == again.splitlines()[-1]
    assert float(first.split()[-1]) < 0.02


def losses_of_a_job_that_resumes_exactly(folder, example, weights):
    """It is run whole, and then killed at its first checkpoint and run again."""
    command = [sys.executable, EXAMPLES / example]
    whole = output_of(*command, folder / "whole").splitlines()
    stopping = [*command, folder / "killed", "--pause", "60"]
    with subprocess.Popen(stopping, stdout=subprocess.PIPE, text=True) as job:
        first = job.stdout.readline().strip()
        job.kill()
    assert [first, *output_of(*command, folder / "killed").splitlines()] == whole
    unbroken, resumed = (folder / name / weights for name in ("whole", "killed"))
    assert unbroken.read_bytes() == resumed.read_bytes()
    return [float(line.split()[-1]) for line in whole]


@pytest.mark.slow
def test_a_killed_policy_resumes_to_the_same_weights(tmp_path):
    losses = losses_of_a_job_that_resumes_exactly(tmp_path, "rlds_policy.py", "policy.npy")
    assert losses[-1] < losses[0] / 5


@pytest.mark.slow
def test_a_killed_language_model_resumes_to_the_same_weights(tmp_path):
    example = "packed_language_model.py"
    losses = losses_of_a_job_that_resumes_exactly(tmp_path, example, "checkpoint.npz")
    # Each token has two equally likely successors, so the least loss is 0.69.
    assert 0.6 < losses[-1] < 0.8 < losses[0]


@pytest.mark.peers
def test_the_jax_loop_learns():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    printed = output_of(sys.executable, EXAMPLES / "jax_loop.py", env=environment)
    losses = [float(line.split()[-1]) for line in printed.splitlines()]
    assert len(losses) == 4 and losses[-1] < losses[0] < 0.5


def job_on(processes, *arguments):
    return torchrun(f"--nproc-per-node={processes}", EXAMPLES / "torchrun_job.py", *arguments)


def ids_by_step(printed, epoch):
    lines = re.findall(rf"rank (\d) epoch {epoch} .* ids (.*)", printed)
    ranks = sorted({rank for rank, _ in lines})
    by_rank = [[json.loads(ids) for other, ids in lines if other == rank] for rank in ranks]
    return [flat(step) for step in zip(*by_rank, strict=True)]


@pytest.mark.peers
def test_a_killed_torchrun_job_resumes_exactly_and_on_three_processes(tmp_path, monkeypatch):
    import torch

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    whole = output_of(*job_on(2, tmp_path / "whole"))
    steps = ids_by_step(whole, 0)
    assert len(steps) == 13 and sorted(flat(steps)) == list(range(197))

    command = job_on(2, tmp_path / "killed", "--pause", 0.5)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        for _ in range(10):
            assert "epoch 0" in job.stdout.readline()
        workers = output_of("pgrep", "-P", job.pid).split()
        for worker in workers:
            os.kill(int(worker), signal.SIGKILL)
        assert job.wait() and len(workers) == 2
    done = torch.load(tmp_path / "killed/checkpoint.pt")["data"]["stints"][0][3]
    assert 0 < done < 13
    shutil.copytree(tmp_path / "killed", tmp_path / "three")

    output_of(*job_on(2, tmp_path / "killed"))
    unbroken, resumed = (
        torch.load(tmp_path / name / "checkpoint.pt")["model"] for name in ("whole", "killed")
    )
    assert all(torch.equal(unbroken[name], resumed[name]) for name in ("weight", "bias"))

    on_three = output_of(*job_on(3, tmp_path / "three"))
    assert sorted(flat(ids_by_step(on_three, 0))) == sorted(flat(steps[done:]))
    assert sorted(flat(ids_by_step(on_three, 1))) == list(range(197))


def test_every_example_is_named_by_a_test():
    tests = "".join(path.read_text() for path in Path(__file__).parent.rglob("test_*.py"))
    assert [path.name for path in EXAMPLES.glob("*.py") if f'{path.name}"' not in tests] == []
