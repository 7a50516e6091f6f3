import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "writing.md"


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert examples
    for source in examples:
        exec(source, {})
