from tests.docs.runner import run_page


def test_the_examples_run(s3, server, home, monkeypatch):
    monkeypatch.chdir(home)
    variables = run_page("remote.md", replace={"http://localhost:8333": server.url}, skip=["pip "])
    assert len(variables["records"]) == 64 and len(variables["batch"]["label"]) == 32
    assert list(home.glob("cache/blocks-v1/*/*"))
