"""The pages about stores and Ray run beside their servers' fixtures, in those parts' tests."""

import tomllib
from pathlib import Path

import pytest

import prefetchd
from prefetchd.sidecar import config
from tests.docs.runner import blocks, run_page


def test_the_tools():
    variables = run_page("tools.md", skip=["prefetchd compare"])
    assert variables["result"].images == variables["made"].records == 200
    assert Path("sheet.png").exists()
    assert prefetchd.verify("repaired").records == prefetchd.verify("mixed").records == 200


@pytest.mark.slow
def test_the_comparison():
    run_page("tools.md", section="Find out whether training will wait for data")


@pytest.mark.slow
def test_the_sidecar():
    Path("train.toml").write_text(*blocks("sidecar.md", "toml"))
    client = 'prefetchd.connect("train.sock"'
    variables = run_page(
        "sidecar.md",
        replace={client: f'prefetchd.serve("train.toml"), {client}'},
        skip=["prefetchd serve train.toml", "prefetchd status", "docker", "DATA=", "kubectl"],
    )
    assert len(variables["batch"]["label"]) == 32
    assert variables["states"] == [variables["states"][0]] * 3


def test_the_sidecars_reference_has_valid_sources():
    [examples] = blocks("reference/sidecar.md", "toml")
    for line in examples.splitlines():
        streams = {"train": tomllib.loads(line) | {"batch_size": 1}}
        assert config.from_table({"socket": "s", "streams": streams}).streams["train"]
