"""Runs the commands and the code on the pages about images, in the order they appear."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from prefetchd.cli import main
from tests.pictures import write_pets

DOCS = Path(__file__).resolve().parents[1] / "docs"


def run_page(name, with_torch=False):
    variables = {}
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", (DOCS / name).read_text(), re.M | re.S)
    for language, code in blocks:
        if language == "sh":
            for program, *arguments in map(shlex.split, code.splitlines()):
                result = CliRunner().invoke(main, arguments, catch_exceptions=False)
                assert (program, result.exit_code) == ("prefetchd", 0), result.output
        elif with_torch or "import torch" not in code:
            exec(compile(code, name, "exec"), variables)
    return variables


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def generated(tmp_path):
    write_pets(tmp_path / "data/train", 24)
    write_pets(tmp_path / "data/validation", 10, seed=100)


with_and_without_torch = pytest.mark.parametrize(
    "with_torch", [False, pytest.param(True, marks=pytest.mark.peers)]
)


@with_and_without_torch
def test_the_tutorials_model_learns(generated, with_torch):
    assert run_page("tutorial.md", with_torch)["accuracy"] >= 0.9


@with_and_without_torch
def test_the_tutorial_runs_on_real_photos(shared, with_torch):
    Path("data").symlink_to(shared / "photos")
    variables = run_page("tutorial.md", with_torch)
    assert variables["classes"] == ["cat", "dog"]
    assert variables["weights"].any() and Path("sheet.png").exists()


@pytest.mark.parametrize("name", ["images.md", "from-tensorflow.md"])
def test_the_examples_hold(generated, name):
    assert "loader" in run_page(name)
