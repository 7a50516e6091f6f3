"""Every page's links lead somewhere. `tests/docs/` runs the pages' examples."""

import re
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]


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
