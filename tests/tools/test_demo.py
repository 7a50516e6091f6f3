import os
import subprocess
import sys
import tempfile

import pytest

from prefetchd.cli.demo import program_words
from prefetchd.tools.compare import comparison
from prefetchd.tools.compare.trial import measure
from tests.commands import report, run


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The demo's temporary folder, with a name that needs quotes. Its race is cut short."""
    (folder := tmp_path / "it's $HOME [1]").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(comparison, "_MOST_BATCHES", 2)
    monkeypatch.setattr(comparison, "_LEAST_BATCHES", 2)
    monkeypatch.setattr(comparison, "measure_in_new_process", measure)
    return folder


@pytest.mark.slow
def test_it_learns_alike_with_a_loader_and_a_sidecar_and_races(temporary, monkeypatch):
    monkeypatch.setattr("prefetchd.tools.demo.RECORDS", 2048)
    found = report("demo")
    assert found["epochs"][-1]["loss"] < found["epochs"][0]["loss"] / 3
    assert found["sidecar_epochs"] == [pytest.approx(epoch) for epoch in found["epochs"]]
    assert found["comparison"]["same_batches"] and len(found["comparison"]["strategies"]) == 3
    assert not os.listdir(temporary)


@pytest.mark.slow
def test_the_closing_advice_runs_as_printed(temporary, monkeypatch):
    monkeypatch.setattr("prefetchd.tools.demo.RECORDS", 256)
    closing = run("demo").stdout.partition("gave the same batches")[2]
    script = "\n".join(line for line in closing.splitlines() if line.startswith("  "))
    shown = subprocess.check_output(["sh", "-ec", script], text=True)
    assert "256 (Example)" in shown and "transform=prefetchd.tools.demo:shrink" in shown
    assert not os.listdir(temporary)


def test_a_demo_that_is_interrupted_leaves_nothing(temporary, monkeypatch):
    def interrupt(folder):
        raise KeyboardInterrupt

    monkeypatch.setattr("prefetchd.tools.demo.write_shapes", interrupt)
    run("demo", code=130)
    assert not os.listdir(temporary)


def test_the_advice_names_the_program_in_full_unless_the_path_leads_to_it(tmp_path, monkeypatch):
    ours, other = tmp_path / "ours/prefetchd", tmp_path / "other/prefetchd"
    for script in (ours, other):
        script.parent.mkdir()
        script.touch(0o755)
    monkeypatch.setattr(sys, "argv", [str(ours)])
    for folder, expected in ((ours.parent, "prefetchd"), (other.parent, ours), (tmp_path, ours)):
        monkeypatch.setenv("PATH", str(folder))
        assert program_words() == [str(expected)]
