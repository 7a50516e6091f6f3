import dataclasses
import json
import subprocess
import sys

import pytest
from PIL import Image

from prefetchd import DataError
from prefetchd.tools.compare import comparison as compare_module
from prefetchd.tools.compare.comparison import compare
from prefetchd.tools.compare.trial import measure
from tests.pipeline.helpers import shards


def prefetchd(*arguments):
    command = [sys.executable, "-m", "prefetchd", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def overlaps(timeline):
    return any(a < d and c < b for a, b in timeline["read"] for c, d in timeline["compute"])


def test_only_the_queued_strategies_read_during_a_step(tmp_path):
    found = compare(
        shards(tmp_path, [10] * 80), batch_size=10, batches=8, step_ms=10, latency_ms=10
    )
    serial, *queued = found.measurements.values()
    assert list(found.measurements) == ["serial", "memory_queue", "file_queue"]
    assert found.same_batches and {result.records for result in found.results} == {80}
    assert not overlaps(serial.timeline) and all(overlaps(each.timeline) for each in queued)
    assert serial.seconds > 8 * 0.02 and found.results[0].speed_up == 1


def test_different_batches_are_noticed(tmp_path, monkeypatch):
    def measure_astray(trial):
        options = dataclasses.replace(trial.options, seed=len(trial.options.strategy))
        return measure(trial._replace(options=options))

    monkeypatch.setattr(compare_module, "measure_in_new_process", measure_astray)
    assert not compare(shards(tmp_path, [50]), batches=2, step_ms=0, shuffle=True).same_batches


def test_damage_met_during_the_race_is_a_data_error(tmp_path):
    paths = shards(tmp_path, [100])
    paths[0].write_bytes(paths[0].read_bytes()[:-1])
    with pytest.raises(DataError, match="record 99"):
        compare(paths, batch_size=10, batches=20, step_ms=0)


def test_the_command_prints_a_table_and_draws(tmp_path):
    shards(tmp_path, [100], "gzip")
    done = prefetchd("compare", tmp_path, "--batches", 5, "--plot", tmp_path / "race.png")
    assert done.returncode == 0, done.stderr
    assert "peak memory" in done.stdout and "gave the same batches" in done.stdout
    with Image.open(tmp_path / "race.png") as plot:
        assert (0, 0x9E, 0x73) in {colour for _, colour in plot.convert("RGB").getcolors(1 << 20)}


@pytest.mark.parametrize("arguments", [["--step-ms", "nan"], ["--plot", "race.docx"], ["missing"]])
def test_bad_usage_exits_2(tmp_path, arguments):
    done = prefetchd("compare", *shards(tmp_path, [5]), *arguments)
    assert done.returncode == 2 and "Traceback" not in done.stderr


def test_the_demo_learns_and_races():
    done = prefetchd("demo", "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["epochs"][-1]["loss"] < report["epochs"][0]["loss"] / 3
    assert report["comparison"]["same_batches"] and len(report["comparison"]["strategies"]) == 3
