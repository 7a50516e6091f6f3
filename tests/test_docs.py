"""The code on the general pages runs, and every page's links and tests exist."""

import re
from pathlib import Path

import pytest

import prefetchd

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]


@pytest.mark.parametrize(
    ("page", "with_torch"),
    [
        ("README.md", False),
        ("docs/features.md", False),
        ("docs/episodes.md", False),
        ("docs/reference/guarantees.md", False),
        ("docs/packing.md", False),
        ("docs/reference/loader.md", False),
        ("docs/subsets.md", False),
        ("docs/transforms.md", False),
        pytest.param("docs/packing.md", True, marks=pytest.mark.peers),
        pytest.param("docs/reference/loader.md", True, marks=pytest.mark.peers),
    ],
)
def test_the_examples_hold(page, with_torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with prefetchd.Writer("data/train.tfrecord", shard_bytes="20kB") as writer:
        for number in range(1000):
            writer.write({"id": number, "tokens": [7] * (1 + number % 30)})
    variables = {}
    for code in re.findall(r"^```python\n(.*?)^```", (PROJECT / page).read_text(), re.M | re.S):
        if with_torch or "import torch" not in code:
            exec(compile(code, page, "exec"), variables)
    assert "batch" in variables


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+://)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_guarantees_name_real_tests():
    named = re.findall(r"`([\w/]+\.py)`", (PROJECT / "docs/reference/guarantees.md").read_text())
    folders = PROJECT, PROJECT / "tests/pipeline"
    assert named and all(any((folder / name).exists() for folder in folders) for name in named)
