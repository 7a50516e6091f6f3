import pytest

from tests.docs.runner import run_page


@pytest.mark.parametrize("page", ["features.md", "episodes.md", "subsets.md"])
def test_the_examples_hold(numbered, page):
    assert "batch" in run_page(page)


def test_packing(numbered, with_torch):
    assert "batch" in run_page("packing.md", with_torch)


def test_images(pets):
    assert "loader" in run_page("images.md")
