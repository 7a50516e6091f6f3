"""Many cores, many sources and many ranks. `benchmarks/growth.py` measures the same in time."""

import os
import sys
import threading

import numpy as np
import pytest

import prefetchd
from prefetchd import EncodedImage, Loader, Mix, Raw, native
from prefetchd.codec.images.decoding import ImageDecoder
from prefetchd.codec.records import Records
from prefetchd.storage.filesystems.local import LocalStream
from prefetchd.storage.sources.in_memory import InMemory
from tests.pictures import encoded
from tests.pipeline.helpers import IDS, batches, flat, ids_of, loader, run_script, shards
from tests.support import before_each_read, comparable, flipped, write


def test_workers_share_the_rows_of_one_slow_batch(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (32, 128, 128, 3), np.uint8)
    paths = write(tmp_path / "a.tfrecord", [{"image": encoded(x, "PNG")} for x in noise]).paths
    features = {"image": EncodedImage(64, crop="random", flip=True)}
    [alone] = Loader(paths, 32, features=features, strategy="serial")
    meeting, threads, real = threading.Barrier(4, timeout=30), set(), ImageDecoder.decode

    def decode(decoder, data):
        if len(threads) < 4 and threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            meeting.wait()
        return real(decoder, data)

    monkeypatch.setattr(ImageDecoder, "decode", decode)
    [shared] = Loader(paths, 32, features=features, workers=4)
    assert comparable(shared) == comparable(alone)


def test_ranks_on_one_machine_divide_its_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(prefetchd.machine, "usable_cores", lambda: 64)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert loader(shards(tmp_path, [5]), 2).stats()["workers"] == 8


@pytest.mark.skipif(sys.platform != "linux", reason="scheduling classes are Linux's")
def test_a_transform_and_its_children_keep_the_usual_scheduling_class(tmp_path):
    def transform(batch, _):
        return int(run_script("import os; print(os.sched_getscheduler(0))"))

    assert set(loader(shards(tmp_path, [4]), 2, transform=transform)) == {os.sched_getscheduler(0)}


def test_a_job_lists_only_the_blocks_of_its_own_records(tmp_path, monkeypatch):
    listed, real = [], Records.buffers
    monkeypatch.setattr(Records, "buffers", lambda it: listed.append(len(it.blocks)) or real(it))
    found = batches(shards(tmp_path, [1] * 300), 4, shuffle=True, transform=lambda b, _: b)
    assert sorted(flat(found)) == list(range(300)) and max(listed) == 4


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_wide_mix_needs_few_descriptors(tmp_path, compression):
    for number in range(100):
        rows = [{"id": 40 * number + row, "x": os.urandom(3000)} for row in range(40)]
        write(tmp_path / f"{number}.tfrecord", rows, compression=compression)
    code = """
        import glob, resource, sys, prefetchd
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        mix = prefetchd.Mix(glob.glob(sys.argv[1] + "/*.tfrecord"), [1] * 100)
        loader = prefetchd.Loader(mix, 32, shuffle=True, shuffle_buffer=100, memory="20MB")
        print(len({number for batch in loader for number in batch["id"].tolist()}))
    """
    assert run_script(code, tmp_path) == "4000\n"


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_tiny_source_of_a_mix_is_read_once_and_keeps_its_order(tmp_path, monkeypatch, shuffle):
    sources = [shards(tmp_path / "big", [400]), shards(tmp_path / "tiny", [3, 0, 7], first=1000)]
    mix, reads = Mix(sources, [1, 1], epoch_size=700), []
    options = {"shuffle": shuffle, "shuffle_buffer": 8, "rank": 1, "world_size": 3, "epochs": 2}
    with loader(mix, 8, **options) as opened:
        before_each_read(monkeypatch, lambda: reads.append(1))
        found = list(map(ids_of, opened))
    assert len(reads) < 10
    monkeypatch.setattr(InMemory, "of", lambda *_: None)
    assert found == batches(mix, 8, **options) and len(reads) > 40


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_elastic_resume_inflates_a_file_about_once(tmp_path, monkeypatch, shuffle):
    rows = [{"id": number, "x": os.urandom(3000)} for number in range(3200)]
    [path] = write(tmp_path / "a.gz", rows, compression="gzip").paths
    seen = []
    for rank in range(16):
        with loader(path, 10, shuffle=shuffle, rank=rank, world_size=16) as opened:
            seen += ids_of(next(iter(opened)))
            state = opened.state_dict()
    sizes, real = [], LocalStream.readinto
    monkeypatch.setattr(LocalStream, "readinto", lambda *a: sizes.append(real(*a)) or sizes[-1])
    assert sorted(seen + flat(batches(path, 10, state, shuffle=shuffle))) == list(range(3200))
    assert sum(sizes) < (3 if shuffle else 1.5) * os.path.getsize(path)


@pytest.mark.parametrize("size", [1029, 4096, 40_001])
@pytest.mark.parametrize("shuffle", [True, "global"])
def test_large_rows_arrive_whole_and_damage_costs_only_its_record(tmp_path, size, shuffle):
    """Enough of them that they are streamed, at every alignment, or read straight from the file."""
    count = 8_000_000 // size
    rows = np.random.default_rng(size).integers(0, 256, (count, size), np.uint8)
    records = ({"id": number, "x": row.tobytes()} for number, row in enumerate(rows))
    paths = write(tmp_path / "a.tfrecord", records, shard_bytes="3MB").paths
    with open(paths[0], "r+b") as file:
        content = file.read()
        file.seek(0)
        file.write(flipped(content, content.index(rows[20].tobytes()) + 500))
    features = {**IDS, "x": Raw("uint8", size)}
    with Loader(paths, 8, features=features, shuffle=shuffle, max_skipped=1) as opened:
        found = list(opened)
    ids, values = (np.concatenate([batch[name] for batch in found]) for name in features)
    assert sorted(ids.tolist()) == [n for n in range(count) if n != 20]
    assert (values == rows[ids]).all() and [fault.record for fault in opened.skipped] == [20]


def test_a_block_read_agrees_with_a_scan(tmp_path):
    [path] = shards(tmp_path, [20_000])
    content, status = path.read_bytes(), path.stat()
    with open(path, "rb") as file:
        for size, most in [(len(content), 10**9), (300_001, 10**9), (len(content), 7), (11, 5)]:
            out, facts = bytearray(size), (status.st_size, status.st_mtime_ns)
            found = native.ext.read_block(file.fileno(), *facts, 0, out, most)
            assert found == native.ext.scan(content[:size], most)
            assert out[: found[1]] == content[: found[1]]
        assert native.ext.read_block(file.fileno(), len(content), 1, 0, bytearray(999), 9) == (
            b"",
            0,
        )
