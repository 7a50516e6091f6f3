"""The Loader over remote files, against the same files on disk."""

import itertools
import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import prefetchd
from prefetchd.pipeline import opened_source
from prefetchd.storage.filesystems.remote import clients
from tests.pipeline.budget.advice_trial import Case, advice
from tests.pipeline.helpers import pipeline_threads
from tests.storage.remote.data import MIB, is_read, write_records
from tests.storage.remote.server import Fault

RECORDS = 1200


def write(folder, compression=None, records=RECORDS, size=400, shards=4):
    rng = np.random.default_rng(0)
    shard_bytes = records * (size + 60) // shards + 5000
    with prefetchd.Writer(
        folder / "train.tfrecord", compression, shard_bytes=shard_bytes
    ) as writer:
        for label in range(records):
            writer.write({"label": label, "data": rng.bytes(size + label % 5)})
    return writer.paths


def batches(source, state=None, most=None, batch_size=50, **options):
    """The batches, and the state after them."""
    with prefetchd.Loader(source, batch_size, **options) as loader:
        if state:
            loader.load_state_dict(state)
        taken = itertools.islice(loader, most)
        return [{k: v.tolist() for k, v in batch.items()} for batch in taken], loader.state_dict()


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["serial", "memory_queue", "file_queue"])
@pytest.mark.parametrize(
    ("shuffle", "compression"), [(False, None), (True, None), (True, "gzip"), ("global", None)]
)
def test_the_batches_are_those_on_disk(s3, folder, server, strategy, shuffle, compression):
    write(folder, compression)
    options = {"shuffle": shuffle, "epochs": 2, "batch_size": 200}
    turns = itertools.cycle([False] * 6 + [True])
    server.faults.append(Fault(lambda r: is_read(r) and next(turns), 1e9, after=3001))
    assert batches(f"{s3}/train-*", strategy=strategy, **options) == batches(folder, **options)


@pytest.mark.parametrize("takes_ranges", [True, False])
@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize(
    ("shuffle", "compression"), [(True, None), (False, "gzip"), ("global", None)]
)
def test_ranks_and_resume(web, folder, server, shuffle, compression, has_index, takes_ranges):
    write(folder, compression)
    server.takes_ranges = takes_ranges
    if not has_index:
        (folder / "train_tfrecord.prefetchd").unlink()
    options = {"shuffle": shuffle, "rank": 1, "world_size": 3, "batch_size": 80}
    first, state = batches(folder, most=2, **options)
    rest, _ = batches(f"{web}/train@4.tfrecord", state, **options)
    assert first + rest == batches(folder, **options)[0]


def test_a_rank_fetches_its_share_of_the_data_and_the_index(s3, folder, server):
    paths = write(folder, records=24_000, size=200, shards=2)
    options = {"rank": 5, "world_size": 8, "batch_size": 500}
    assert batches(s3, **options) == batches(folder, **options)
    # Opening reads the start and the end of some files, to size its buffers and know the data.
    sampled = len(paths) * 100_000
    assert server.fetched_bytes(".tfrecord") < sum(map(os.path.getsize, paths)) / 8 + sampled
    assert server.fetched_bytes(".prefetchd") < 5000 < 8 * 24_000 / 8


def test_a_damaged_index_entry_costs_a_scan_and_no_record(s3, folder):
    write(folder, records=10_000, size=10, shards=1)
    options = {"rank": 1, "world_size": 2, "batch_size": 1000}
    expected = batches(folder, **options)
    index = bytearray((path := folder / "train_tfrecord.prefetchd").read_bytes())
    at = len(index) - 8 * 5001
    index[at : at + 8] = index[at - 8 : at]  # now it points to the record before
    path.write_bytes(index)
    assert batches(s3, **options) == expected


@pytest.mark.parametrize("ranks", [{}, {"rank": 0, "world_size": 2}])
def test_a_resume_fetches_nothing_before_its_window(s3, folder, server, ranks):
    paths = write(folder, records=4000, size=1000, shards=2)
    options = {"shuffle": True, "shuffle_buffer": 100, "batch_size": 20, **ranks}
    steps = 200 // ranks.get("world_size", 1)
    _, state = batches(folder, most=steps - 5, **options)
    assert batches(s3, state, **options) == batches(folder, state, **options)
    assert server.fetched_bytes(".tfrecord") < (100 + 125) * 1100 + len(paths) * 100_000


def test_a_global_shuffle_joins_near_records_into_one_request(s3, folder, server):
    write(folder)
    batches(s3, shuffle="global", batch_size=100)
    assert len(server.requests) < RECORDS / 5


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_later_epochs_cost_no_requests_with_the_cache(s3, folder, server, shuffle):
    write(folder)
    options = {"shuffle": shuffle, "storage_options": {"cache_bytes": "1GB"}}
    with prefetchd.Loader(s3, 50, **options) as loader:
        for epoch in range(3):
            assert sorted(n for batch in loader for n in batch["label"]) == list(range(RECORDS))
            assert bool(server.requests) == (epoch == 0)
            server.requests.clear()
    batches(s3, **options)
    assert not any(map(is_read, server.requests))


def test_a_global_shuffle_keeps_few_connections_open(s3, folder, server, monkeypatch):
    monkeypatch.setattr(clients, "MOST_SINGLE_READS", 5)
    write(folder, records=100, size=70_000)
    server.latency = 0.01
    batches(s3, shuffle="global", batch_size=10)
    assert 1 < server.most_active <= 5


def test_only_serial_waits_for_each_request(web, folder, server):
    write(folder, records=400, size=10_000, shards=8)
    server.latency = 0.02
    for strategy, is_concurrent in (("serial", False), ("file_queue", True)):
        with prefetchd.Loader(f"{web}/train@8.tfrecord", 50, strategy=strategy) as loader:
            server.most_active = 0
            assert sum(len(batch["label"]) for batch in loader) == 400
        assert (server.most_active > 1) == is_concurrent


def test_a_large_file_streams_from_a_server_that_ignores_range(web, folder, server):
    write_records(folder / "a.tfrecord", 17, MIB)
    server.takes_ranges = False
    server.faults.append(Fault(times=1e9, after=12 * MIB))  # whatever needs the tail fails
    options = {"features": {"data": prefetchd.Payload()}, "storage_options": {"retries": 0}}
    assert len(batches(f"{web}/a.tfrecord", most=1, batch_size=1, **options)[0]) == 1


def test_keys_states_and_reports_hold_no_secret(web, folder):
    write(folder)
    url = f"{web.replace('://', '://me:hunter2@')}/train@4.tfrecord?sig=hunter2"
    options = {"features": {"key": prefetchd.Key()}, "storage_options": {"secret": "hunter2"}}
    with prefetchd.Loader(url, 50, **options) as loader:
        keys = next(iter(loader))["key"].tolist()
        told = [keys, json.dumps(loader.state_dict()), loader.stats(), loader.explain(), loader]
    assert f"{web}/train-00000-of-00004.tfrecord:0" in str(keys) and "hunter2" not in str(told)


def test_a_replaced_file_is_never_skipped_as_damage(s3, folder):
    write(folder)
    with prefetchd.Loader(s3, 50, strategy="serial", max_skipped=10**6) as loader:
        write(folder)
        with pytest.raises(prefetchd.DataError, match="replaced"):
            list(loader)


def test_closing_leaves_no_thread_while_requests_are_being_retried(s3, folder, server):
    write(folder)
    before = set(threading.enumerate())
    with prefetchd.Loader(s3, 50, storage_options={"retries": 10**6}) as loader:
        server.faults.append(Fault(lambda request: "00002" in request.path, 1e9, 503))
        next(iter(loader))
    ours = set(pipeline_threads()) - before
    for thread in ours:
        thread.join(30)
    assert not any(thread.is_alive() for thread in ours)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_bounded_behind_a_slow_trainer(web, folder):
    write_records(folder / "a.tfrecord", 200, 100_000)
    script = f"""
import re, time, prefetchd
def status(name):
    return 1000 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
prefetchd.RandomAccess("{web}/a.tfrecord", features={{"key": prefetchd.Key()}})  # loads urllib3
options = dict(features={{"key": prefetchd.Key()}}, shuffle=True, shuffle_buffer=40, memory="40MB")
loader = prefetchd.Loader(["{web}/a.tfrecord"] * 16, 8, **options)
before = status("VmRSS")
for step, batch in enumerate(loader):
    time.sleep(0.3 * (step == 20))
print(step + 1, status("VmHWM") - before)
"""
    steps, grown = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    # Each connection has buffers of its own besides, and each thread a stack.
    assert steps == 400 and grown < 40e6 + 30e6


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_refusal_surveys_remote_files_for_its_advice(web, folder, monkeypatch, compression):
    monkeypatch.setattr(opened_source, "_SURVEY_SECONDS", 600)
    sizes = [100] * 2000 + [3_000_000, 100]
    with prefetchd.Writer(folder / "a.tfrecord", compression) as writer:
        for size in sizes:
            writer.write({"data": bytes(size)})
    case = Case("", f"{web}/{os.path.basename(writer.paths[0])}", 8, {"shuffle": True})
    advised = advice(case, "1MB")
    assert 15 < advised < 35 and advice(case, f"{advised}MB") is None
