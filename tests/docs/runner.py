"""Runs a page's examples as a reader would: from the top, in the current folder."""

import re
import shlex
from pathlib import Path

from tests.commands import run

PROJECT = Path(__file__).parents[2]
DOCS = PROJECT / "docs"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)


def text_of(page, section=None):
    """`page` is relative to docs/. A `section` comes with what precedes the first heading."""
    text = (DOCS / page).read_text()
    if section is None:
        return text
    opening, *sections = text.split("\n## ")
    [chosen] = [each for each in sections if each.startswith(f"{section}\n")]
    return f"{opening}\n{chosen}"


def blocks(page, language):
    return [code for marked, code in BLOCK.findall(text_of(page)) if marked == language]


def run_page(page, with_torch=False, *, section=None, replace=None, skip=(), variables=None):
    """Runs the `python` blocks and the `sh` blocks, and returns the variables that they leave.

    A command must be `prefetchd`'s, and succeed. Commands that start with one of `skip` are left
    out, and so is code that imports torch, unless `with_torch`. `replace` maps texts on the page,
    such as addresses, to the test's own.
    """
    text = text_of(page, section)
    for old, new in (replace or {}).items():
        assert old in text, f"{page} does not say {old}"
        text = text.replace(old, str(new))
    variables = {"__name__": "__main__"} | (variables or {})
    examples = [block for block in BLOCK.findall(text) if block[0] in ("python", "sh")]
    assert examples, f"{page} has no examples"
    for language, code in examples:
        if language == "sh":
            _run_commands(code, tuple(skip))
        elif with_torch or "import torch" not in code:
            exec(compile(code, page, "exec"), variables)
    return variables


def _run_commands(script, skip):
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words and not line.startswith(skip):
            assert words[0] == "prefetchd", f"cannot run {line!r}: name it in `skip`"
            run(*words[1:])
