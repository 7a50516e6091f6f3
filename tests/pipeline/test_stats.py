import json
import time

import pytest

from prefetchd import native
from prefetchd.pipeline.explain import explain, slow_stage
from tests.pipeline.helpers import loader, shards
from tests.support import before_each_read


def finished(paths, step_seconds=0, **options):
    with loader(paths, 10, **options) as opened:
        for _ in opened:
            time.sleep(step_seconds)
    return opened


@pytest.fixture
def paths(tmp_path):
    return shards(tmp_path, [10] * 12)


def test_stats_count_what_each_stage_did(paths):
    stats = json.loads(json.dumps(finished(paths, epochs=2).stats()))
    assert (stats["batches"], stats["records"]) == (24, 240)
    assert stats["producers"]["bytes"] == 2 * sum(path.stat().st_size for path in paths)
    assert stats["producers"]["work_seconds"] > 0 < stats["consumers"]["work_seconds"]
    assert all(0 <= stats[queue]["mean_fill"] <= 1 for queue in ("record_queue", "batch_queue"))


def test_explain_says_when_the_step_sets_the_pace(paths):
    assert "not waiting" in finished(paths, step_seconds=0.06).explain()


@pytest.mark.parametrize(
    ("advice", "decoding", "transform", "processes", "in_sidecar"),
    [
        ("nothing to change", 1, 0.5, 0, False),
        ("pass processes=2", 1, 6, 0, False),
        ("nothing to change", 1, 6, 0, True),
        ("nothing to change", 1, 6, 2, False),
        ("use more cores", 1, 16, 2, False),
        ("use more cores", 16, 0, 0, True),
    ],
)
def test_explain_says_what_can_make_a_step_late(advice, decoding, transform, processes, in_sidecar):
    stats = {
        "batches": 100,
        "cores": 2,
        "seconds": 10,
        "records_per_second": 100,
        "compute_loop": {"wait_share": 0, "work_seconds": 10, "wait_seconds": 0},
        "consumers": {"work_seconds": decoding + transform, "transform_seconds": transform},
        "processes": {"count": processes, "cpu_seconds": transform if processes else 0},
    }
    assert advice in explain(stats, {}, in_sidecar=in_sidecar)


def test_explain_names_a_slow_transform(paths):
    opened = finished(paths, transform=lambda batch, _: time.sleep(0.04) or batch, workers=1)
    assert "slow stage is transform" in opened.explain()
    for processes, advice in ((0, "pass processes=4"), (2, "from 2 towards"), (4, "every core al")):
        stats = opened.stats() | {"cores": 4, "processes": {"count": processes}}
        stats["memory"]["busy_workers"] = 4
        assert advice in explain(stats, {})
    stats["memory"]["busy_workers"] = 3
    assert "only 3 of the 4 processes" in explain(stats, {})


def test_explain_names_slow_reading_and_a_better_strategy(paths, monkeypatch):
    before_each_read(monkeypatch, lambda: time.sleep(0.03))
    advice = finished(paths, strategy="serial").explain()
    assert "slow stage is reading" in advice and 'strategy="file_queue"' in advice


def test_explain_does_not_guess(paths):
    assert "Too few batches" in loader(paths, 10).explain()
    with loader(paths, 120) as one_batch_a_for:
        assert len([*one_batch_a_for, *one_batch_a_for]) == 2
        assert "Too few batches" in one_batch_a_for.explain()


@pytest.mark.parametrize(
    ("stage", "reading", "decoding", "transform", "listed"),
    [
        pytest.param("reading", 80, 1, 0, 0, id="slow storage"),
        pytest.param("reading", 9, 15, 0, 0, id="one gzip file that cannot feed two cores"),
        pytest.param("reading", 80, 300, 299, 0, id="a sleeping transform with workers to spare"),
        pytest.param("reading", 1, 19, 0, 100, id="consumers that read the records"),
        pytest.param("decoding", 2, 10, 0, 0, id="sorting into buckets"),
        pytest.param("decoding", 9, 90, 0, 0, id="reads that queue for a core"),
        pytest.param("transform", 3, 40, 38, 100, id="reads that queue for the GIL"),
    ],
)
def test_late_records_are_not_always_slow_reads(stage, reading, decoding, transform, listed):
    stats = {
        "cores": 2,
        "seconds": 10,
        "compute_loop": {"wait_share": 1, "first_batch_seconds": 0, "wait_seconds": 10},
        "producers": {"work_seconds": reading, "records": 100, "listed": listed},
        "consumers": {
            "wait_for_records_seconds": 9,
            "work_seconds": decoding,
            "transform_seconds": transform,
        },
    }
    assert slow_stage(stats) == stage


@pytest.mark.skipif(not native.enabled(), reason="only the C reads records into a batch")
@pytest.mark.parametrize(("shuffle", "listed"), [("global", 120), (True, 0)])
def test_stats_count_the_records_that_consumers_read_themselves(paths, shuffle, listed):
    assert finished(paths, shuffle=shuffle).stats()["producers"]["listed"] == listed
