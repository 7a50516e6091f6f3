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


def test_the_page_on_testing_names_real_tests():
    page = (PROJECT / "docs/contributing/testing.md").read_text()
    named = re.findall(r"`(?:tests/)?([\w/]+\.py)`", page)
    assert named and [name for name in named if not (PROJECT / "tests" / name).exists()] == []


def test_every_page_with_python_is_named_by_a_test():
    tests = "".join(path.read_text() for path in PROJECT.glob("tests/**/*.py"))
    pages = [page for page in PAGES[1:] if "```python" in page.read_text()]
    names = [page.relative_to(PROJECT / "docs").as_posix() for page in pages]
    assert [name for name in names if f'{name}"' not in tests] == []
