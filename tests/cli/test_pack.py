import json

import pytest
from click.testing import CliRunner

from prefetchd import read_examples
from prefetchd.cli import main
from tests.pictures import write_pets


@pytest.fixture
def pack(tmp_path, monkeypatch):
    write_pets(tmp_path / "pets", 3)
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(main, ["pack", *line.split()], catch_exceptions=False)


def test_it_reports_the_shards_and_classes(pack, tmp_path):
    (tmp_path / "pets/dog").rename(tmp_path / "pets/dog\x1b[2J")
    result = pack("pets out/train --size 6x8")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "6 images" in result.stdout and "train-00000-of-00001.tfrecord" in result.stdout
    assert result.stdout.splitlines()[-1].split() == ["1", "dog\\x1b[2J", "3"]
    row = next(read_examples("out/train"))
    assert (row["image/height"], row["image/width"]) == (6, 8)


def test_unreadable_images_are_bad_data_unless_skipped(pack, tmp_path):
    for name in ("cat/a.jpg", "dog/b.jpg"):
        (tmp_path / "pets" / name).touch()
    refused, packed = pack("pets out/a"), pack("pets out/a --skip-unreadable --json")
    assert (refused.exit_code, refused.stdout, packed.exit_code) == (1, "", 0)
    for result in (refused, packed):
        assert "cat/a.jpg" in result.stderr and "dog/b.jpg" in result.stderr
    report = json.loads(packed.stdout)
    assert (report["records"], report["classes"], len(report["skipped"])) == (6, ["cat", "dog"], 2)


@pytest.mark.parametrize(
    "line",
    [
        "pets out/old",
        "absent out/new",
        "pets out/",
        "pets out/new --size big",
        "pets out/new --size 0",
        "pets out/new --format raw",
        "pets out/new --classes out/absent",
    ],
)
def test_bad_usage(pack, line):
    assert pack("pets out/old").exit_code == 0
    result = pack(line)
    assert result.exit_code == 2 and "Error: " in result.stderr
