import sys
from pathlib import Path

import pytest

from tests.docs.runner import blocks, run_page
from tests.programs import output_of, torchrun

PAGE = "distributed.md"


def test_one_epoch_at_a_time(capsys):
    run_page(PAGE, skip=["torchrun"])
    assert capsys.readouterr().out.splitlines() == [f"finished epoch {n}" for n in range(3)]


@pytest.mark.peers
def test_the_job_resumes_on_three_processes_and_prints_what_the_page_shows(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    run_page(PAGE, skip=["torchrun"])
    [script] = [code for code in blocks(PAGE, "python") if "import torch" in code]
    Path("train.py").write_text(script)
    [commands] = blocks(PAGE, "sh")
    printed = [
        output_of(*torchrun(*command.removeprefix("torchrun --standalone").split()))
        for command in commands.splitlines()
    ]
    assert ["".join(printed)] == blocks(PAGE, "text")
