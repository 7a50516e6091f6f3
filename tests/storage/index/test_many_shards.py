"""Work grows with what is read, and not with the set."""

import collections
import os
from pathlib import Path

import numpy as np
import pytest

from prefetchd import Fixed, Loader, native, read_records
from prefetchd.storage.index import extents
from tests.support import flipped, numbered, open_files, picked, write, write_file

SHARDS = 300
PAYLOADS = numbered(3 * SHARDS)


@pytest.fixture
def shards():
    return SHARDS


@pytest.fixture(params=["metadata", "cache"])
def folder(request, tmp_path, monkeypatch, shards):
    """A set whose counts and offsets are stored."""
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    if request.param == "metadata":
        write(tmp_path / "t.tfrecord", ({"id": n} for n in range(3 * shards)), shard_bytes=96)
    else:
        for shard in range(shards):
            write_file(tmp_path / f"{shard:03}.tfrecord", PAYLOADS[3 * shard : 3 * shard + 3])
    assert len(open_files(tmp_path).counts()) == shards
    return tmp_path


@pytest.fixture
def opens(folder, monkeypatch):
    """How often Python has opened each file."""
    counts, real = collections.Counter(), os.open

    def counting(path, *args, **kwargs):
        counts[os.fsdecode(path)] += 1
        return real(path, *args, **kwargs)

    monkeypatch.setattr(os, "open", counting)
    return counts


def shards_among(opens):
    return {path for path in opens if path.endswith(".tfrecord")}


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_rank_opens_few_shards_but_its_own(folder, opens, shuffle):
    # Without stored features, a small set is read whole to infer them.
    features = None if any(folder.glob("*.prefetchd")) else {"id": Fixed("int64")}
    with Loader(folder, 3, features=features, shuffle=shuffle, rank=7, world_size=100) as loader:
        assert sum(len(batch["id"]) for batch in loader) == 9
        loader.state_dict()
    assert len(shards_among(opens)) <= 24 + 9


def test_streaming_reads_the_metadata_once(folder, opens):
    assert len(list(read_records(folder))) == 3 * SHARDS
    assert sum(count for path, count in opens.items() if path.endswith(".prefetchd")) <= 2


def test_later_picks_open_no_file_from_python(folder, opens):
    dataset, expected = open_files(folder), list(read_records(folder))
    assert picked(dataset, range(0, 3 * SHARDS, 3)) == expected[::3]
    opens.clear()
    numbers = np.random.default_rng(0).permutation(3 * SHARDS).tolist()
    assert picked(dataset, numbers) == [expected[number] for number in numbers]
    assert not opens or not native.enabled()


@pytest.mark.parametrize("shards", [12])
@pytest.mark.parametrize("kept_bytes", [0, 10**6])
@pytest.mark.parametrize("harm", ["flip", "remove"])
def test_a_harmed_index_costs_a_scan_and_no_record(
    folder, path_kind, harm, kept_bytes, monkeypatch
):
    monkeypatch.setattr(extents, "_MOST_KEPT_BYTES", kept_bytes)
    dataset, expected = open_files(folder), list(read_records(folder))
    cached = Path(os.environ["PREFETCHD_CACHE_DIR"]).glob("index-v1/*.prefetchd")
    index = next(folder.glob("*.prefetchd"), None) or next(cached)
    if harm == "flip":
        index.write_bytes(flipped(index.read_bytes(), index.stat().st_size - 16))
    dataset.prepare_numbers()
    if harm == "remove":
        index.unlink()
    for _ in range(2):
        assert picked(dataset, range(len(expected))) == expected
