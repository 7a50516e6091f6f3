import sys
from pathlib import Path

import pytest

from tests.docs.runner import blocks, run_page
from tests.programs import output_of


def test_the_readme():
    assert "batch" in run_page("../README.md", skip=["scripts/", "pip "])


def test_the_tutorials_model_learns(pets, with_torch):
    assert run_page("tutorial.md", with_torch)["accuracy"] >= 0.9


def test_the_tutorial_runs_on_real_photos(shared, with_torch):
    Path("data").symlink_to(shared / "photos")
    variables = run_page("tutorial.md", with_torch)
    assert variables["classes"] == ["cat", "dog"]
    assert variables["weights"].any() and Path("sheet.png").exists()


def test_from_tensorflow():
    assert "cached" in run_page("from-tensorflow.md")


@pytest.mark.slow
def test_transforms():
    assert "batch" in run_page("transforms.md", variables={"__name__": "not the script"})
    Path("count.py").write_text(blocks("transforms.md", "python")[-1])
    assert output_of(sys.executable, "count.py") == "3000\n"


@pytest.mark.slow
def test_tuning(capsys):
    run_page("tuning.md")
    assert "waiting for data" in capsys.readouterr().out
