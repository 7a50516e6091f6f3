import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[3] / "docs/remote.md"


def test_the_examples_run(s3, server, home, monkeypatch):
    monkeypatch.chdir(home)
    examples, names = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL), {}
    for example in examples:
        exec(example.replace("http://localhost:8333", server.url), names)
    assert len(examples) == 3 and len(names["batch"]["label"]) == 32
    assert list(home.glob("cache/blocks-v1/*/*"))
