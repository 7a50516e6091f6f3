"""Guarantee 4: buffers stay within `memory`."""

import itertools
import re
import sys
import time
import tracemalloc
from unittest import mock

import numpy as np
import pytest

import prefetchd
from prefetchd import Fixed, Loader, Raw
from prefetchd.codec import arrays
from prefetchd.pipeline.budget import memory
from prefetchd.threads import IS_FREE_THREADED
from tests.pipeline.helpers import IDS, TOKENS, flat, ids_of, loader, run_script, shards
from tests.support import eventually

BYTES = {**IDS, "data": Fixed("bytes")}


def write(path, sizes, compression=None):
    with prefetchd.Writer(path, compression, shard_bytes="20MB") as writer:
        for number, size in enumerate(sizes):
            writer.write({"id": number, "data": bytes(size)})
    return writer.paths


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    write(folder / "plain.tfrecord", [8000] * 20_000)
    write(folder / "gzip.tfrecord", [8000] * 20_000, "gzip")
    return folder


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("name", "shuffle"), [("plain", False), ("plain", True), ("plain", "global"), ("gzip", True)]
)
def test_a_slow_step_never_lets_the_process_outgrow_memory(large, name, shuffle):
    code = """
        import re, sys, time, numpy, isal.isal_zlib
        from prefetchd import Loader, Raw
        def status(name):
            return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        before, count = status("VmRSS"), 0
        options = dict(shuffle=eval(sys.argv[2]), shuffle_buffer=500, memory="30MB", epochs=2)
        for step, batch in enumerate(
            Loader(sys.argv[1], 64, features={"data": Raw("uint8", 8000)}, **options)
        ):
            count += len(batch["data"])
            time.sleep(0.1 * (step % 200 == 0))
        print(count, status("VmHWM") - before)
    """
    count, growth = map(int, run_script(code, large / name, repr(shuffle)).split())
    assert count == 40_000 and growth < 30e6 + 3e6 * IS_FREE_THREADED  # as its docs allow


def test_reading_runs_ahead_and_then_stops(large):
    with loader(large / "plain", 64, memory="20MB", features=BYTES) as opened:
        stream = iter(opened)
        assert eventually(lambda: opened.stats()["producers"]["bytes"] > 4e6)
        time.sleep(0.2)
        assert opened.stats()["producers"]["bytes"] <= 20e6
        assert ids_of(next(stream))[0] == 0


def test_the_next_window_is_read_early_but_only_as_far_as_the_last_one_weighed(tmp_path):
    paths = write(tmp_path / "a.tfrecord", [100] * 3000 + [10_000] * 1900)
    options = {"shuffle": True, "shuffle_buffer": 2000, "memory": "8MB", "features": BYTES}
    with loader(paths, 8, transform=lambda batch, _: batch, **options) as opened:
        next(stream := iter(opened))
        assert eventually(lambda: opened.stats()["producers"]["records"] > 3000)
        time.sleep(0.2)
        assert opened.stats()["producers"]["bytes"] <= 8e6
        assert next(stream)


def test_padding_that_dwarfs_the_records_stays_within_memory(tmp_path):
    with prefetchd.Writer(tmp_path / "a.tfrecord") as writer:
        for number in range(6400):
            writer.write({"id": number, "tokens": np.ones(4000 if number % 64 == 63 else 1, int)})
    tracemalloc.start()
    try:
        with mock.patch.object(arrays, "_POOLED_BYTES", 2**60):  # so that every array is traced
            found = [
                ids_of(batch) for batch in loader(tmp_path, 64, features=TOKENS, memory="24MB")
            ]
        assert tracemalloc.get_traced_memory()[1] < 24e6
    finally:
        tracemalloc.stop()
    assert flat(found) == list(range(6400))


def test_a_small_share_needs_no_room_for_a_whole_window(large):
    options = {"shuffle": True, "memory": "10MB", "rank": 5, "world_size": 100}
    assert len(flat([ids_of(batch) for batch in loader(large / "plain", 8, **options)])) == 200


def test_a_wide_mix_keeps_to_the_default(tmp_path):
    sources = [shards(tmp_path / str(number), [2]) for number in range(100)]
    with loader(prefetchd.Mix(sources, [1] * 100), 8, shuffle=True) as opened:
        assert opened.stats()["memory"]["limit_bytes"] == 256e6


def suggestion(error):
    return re.search(r'memory="(\d+MB)" would work', str(error))[1]


@pytest.mark.parametrize("name", ["plain", "gzip"])
def test_too_little_memory_is_refused_on_opening_with_a_size_that_works(large, name):
    options = {"features": {"data": Raw("uint8", 8000)}, "shuffle": True}
    with pytest.raises(ValueError, match="shuffle buffer") as caught:
        Loader(large / name, 64, memory="1MB", **options).__enter__()
    roomy = Loader(large / name, 64, memory=suggestion(caught.value), **options)
    assert sum(len(batch["data"]) for batch in roomy) == 20_000


@pytest.mark.parametrize("shuffle", [False, True])
def test_records_that_prove_larger_raise_or_grow_the_default(tmp_path, shuffle):
    paths = write(tmp_path / "a.tfrecord", [100] * 2000 + [500_000] * 16)
    options = {"features": BYTES, "shuffle": shuffle, "shuffle_buffer": 20}
    with loader(paths, 8, memory="2MB", **options) as opened:
        for _ in range(2):
            with pytest.raises(ValueError) as caught:
                list(opened)
    assert int(suggestion(caught.value)[:-2]) > 2
    assert len(flat([ids_of(batch) for batch in loader(paths, 8, **options)])) == 2016


def test_the_default_grows_to_the_least_that_fits(large, tmp_path):
    with loader(large / "plain", 20_000, features=BYTES) as opened:
        assert opened.stats()["memory"]["limit_bytes"] > 600e6
    with loader(shards(tmp_path, [5]), 10**9, shuffle=True) as opened:
        assert opened.stats()["memory"]["limit_bytes"] == 256e6


def budget_for_16_workers(large, monkeypatch, machine_bytes, ranks=1):
    monkeypatch.setattr(memory, "usable_memory_bytes", lambda: machine_bytes)
    monkeypatch.setattr(memory, "local_ranks", lambda: ranks)
    with loader(large / "plain", 2000, features=BYTES, workers=16) as opened:
        return opened.stats()["memory"]


def test_the_default_grows_to_keep_all_workers_busy(large, monkeypatch):
    budget = budget_for_16_workers(large, monkeypatch, 64e9)
    assert budget["busy_workers"] == 16
    assert 16 * 32e6 < budget["limit_bytes"] == budget["bytes_for_all_workers"] < 1.5e9


@pytest.mark.parametrize(
    ("machine_bytes", "ranks", "limit"), [(2e9, None, 500e6), (12e9, 8, 375e6), (0.5e9, 1, 256e6)]
)
def test_it_stops_at_a_ranks_part_of_a_quarter_of_the_machine(
    large, monkeypatch, machine_bytes, ranks, limit
):
    budget = budget_for_16_workers(large, monkeypatch, machine_bytes, ranks)
    assert budget["limit_bytes"] == limit and 2 <= budget["busy_workers"] < 16


def test_explain_names_memory_as_the_limit_with_a_size_that_lifts_it(large):
    def slow(batch, rng):
        time.sleep(0.05)
        return batch

    options = {"features": BYTES, "workers": 8, "transform": slow}
    with loader(large / "plain", 500, memory="20MB", **options) as opened:
        assert len(list(itertools.islice(opened, 8))) == 8
        advice = opened.explain()
    assert "The limit is memory" in advice and "of the 8 workers" in advice
    size = re.search(r'memory="(\d+MB)" would keep all busy', advice)[1]
    with loader(large / "plain", 500, memory=size, **options) as opened:
        next(iter(opened))
        assert opened.stats()["memory"]["busy_workers"] == 8


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [True, "global"])
def test_many_shards_need_few_descriptors(tmp_path, shuffle):
    shards(tmp_path, [2] * 400)
    code = """
        import resource, sys, prefetchd
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        loader = prefetchd.Loader(sys.argv[1], 32, shuffle=eval(sys.argv[2]))
        print(len({number for batch in loader for number in batch["id"].tolist()}))
    """
    assert run_script(code, tmp_path, repr(shuffle)) == "800\n"
