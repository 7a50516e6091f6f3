from pathlib import Path

import pytest

from tests.docs.runner import run_page


def test_the_readme():
    assert "batch" in run_page("../README.md", skip=["scripts/", "pip "])


def test_the_tutorials_model_learns(pets, with_torch):
    assert run_page("tutorial.md", with_torch)["accuracy"] >= 0.9


def test_the_tutorial_runs_on_real_photos(shared, with_torch):
    Path("data").symlink_to(shared / "photos")
    variables = run_page("tutorial.md", with_torch)
    assert variables["classes"] == ["cat", "dog"]
    assert variables["weights"].any() and Path("sheet.png").exists()


def test_from_tensorflow(pets):
    assert "loader" in run_page("from-tensorflow.md")


@pytest.mark.parametrize("page", ["reference/guarantees.md", "reference/loader.md"])
def test_the_reference(numbered, page, with_torch):
    assert "batch" in run_page(page, with_torch)


def test_transforms(numbered):
    assert "batch" in run_page("transforms.md", variables={"__name__": "reader"})
