"""What a Subset takes, refuses, reads and costs."""

import gzip
import hashlib
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from prefetchd import (
    DataError,
    Files,
    Fixed,
    ImageFolder,
    Key,
    Loader,
    Mix,
    RandomAccess,
    Slices,
    Subset,
    Writer,
    read_columns,
)
from prefetchd.order.spans import Span
from prefetchd.storage.index import scan
from prefetchd.storage.sources import opening
from prefetchd.storage.tfrecord.reader import ReadOptions
from tests.pipeline.helpers import (
    IDS,
    batches,
    descriptors,
    flat,
    loader,
    record,
    shards,
    with_states,
)
from tests.support import example, flipped, ints, offsets_of, on_path, strings, write, write_file

TEN = Slices({"id": np.arange(10)})


def ids(source, **options):
    return flat(batches(source, 16, **options))


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (slice(3), [0, 1, 2]),
        (slice(np.int32(7), 2**70), [7, 8, 9]),
        (slice(None, None, -4), [1, 5, 9]),
        (slice(2, None, 2**70), [2]),
        (slice(5, 2), []),
        ("25%:35%", [2, 3]),
        ("-2:", [8, 9]),
        (":10", range(10)),
        (range(9, 0, -4), [1, 5, 9]),
        ((9, 0, 9), [0, 9, 9]),
        ([4, 4], [4, 4]),
        ({3, 1}, [1, 3]),
        (iter([2]), [2]),
        (np.array([3, 1], np.uint64), [1, 3]),
        (np.array([3, 1], object), [1, 3]),
        ([], []),
        ([False] * 9 + [True], [9]),
        (np.zeros(10, bool), []),
    ],
)
def test_each_way_to_choose(tmp_path, records, expected):
    for source in (TEN, shards(tmp_path, [4, 0, 6]))[: 1 if hasattr(records, "__next__") else 2]:
        subset = pickle.loads(pickle.dumps(Subset(source, records)))
        assert ids(subset) == list(expected)
        assert sorted(ids(subset, shuffle="global")) == list(expected)
        assert [row["id"] for row in RandomAccess(subset, features=IDS)] == list(expected)


@pytest.mark.peers
def test_tensors_and_series_choose_and_a_torch_dataset_delivers():
    import pandas as pd
    import torch

    from prefetchd.integrations.torch import TorchDataset

    for records in (
        torch.tensor([8, 9]),
        torch.arange(10) > 7,
        pd.Series([9, 8], index=[0, 5], dtype="Int64"),
        pd.Series(range(10), dtype="Int64") > 7,
        pd.Index([8, 9]),
    ):
        with TorchDataset(Loader(Subset(TEN, records), 4)) as dataset:
            assert [batch["id"].tolist() for batch in dataset] == [[8, 9]]
    with pytest.raises(TypeError, match="records must be"):
        Subset(TEN, pd.Series([True, None], dtype="boolean"))


@pytest.mark.parametrize(
    ("records", "error", "message"),
    [
        (5, TypeError, r"use slice\(5\)"),
        (None, TypeError, "records must be"),
        (b"\0\1", TypeError, "records must be"),
        ([0.0, 1.0], TypeError, "float64"),
        ([True, 2], TypeError, "both numbers and bools"),
        (np.ma.array([1, 2], mask=[0, 1]), TypeError, "masked"),
        (np.nonzero([0, 1]), ValueError, r"shape \(1, 1\)"),
        ([2**64], ValueError, "cannot exist"),
        (slice(0.9), TypeError, '":90%"'),
        (slice(0, 5, 0), ValueError, "step"),
        ("90%", ValueError, "not a slice"),
    ],
)
def test_what_is_no_selection_is_refused_at_once(records, error, message):
    with pytest.raises(error, match=message):
        Subset("not opened", records)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([3, 10], "record 10, but its source has 10"),
        ([-1], "record -1"),
        (range(2**70), "but its source has 10"),
        (np.array([2**63], np.uint64), f"record {2**63}"),
        ([True] * 9, "mask has 9 entries, but its source has 10"),
        (":11", "past the 10 records"),
    ],
)
def test_what_does_not_fit_is_refused_on_opening(tmp_path, records, message):
    unopened = loader(Subset(shards(tmp_path, [4, 6]), records), 2)
    with pytest.raises(ValueError, match=message), unopened:
        pass


def test_a_mix_has_no_subset():
    with pytest.raises(TypeError, match="Mix of Subsets"):
        Subset(Mix([TEN], [1]), [0])


def test_the_selection_is_copied():
    numbers, mask = np.array([1, 2, 5]), np.arange(10) < 2
    subsets = Subset(TEN, numbers), Subset(TEN, mask)
    numbers[:], mask[:] = 0, True
    assert [ids(subset) for subset in subsets] == [[1, 2, 5], [0, 1]]


def test_a_slice_holds_no_numbers():
    source = Slices({"id": np.broadcast_to(np.int8(1), 10**9)})
    tracemalloc.start()
    try:
        subset = Subset(Subset(source, slice(1, None, 2)), ":50%")
        assert opening.open_source(subset, "auto", None).total() == 10**9 // 4
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_whole_files_can_be_chosen(tmp_path):
    for name in ("a/0.png", "a/1.png", "b/2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    found = read_columns(Subset(ImageFolder(tmp_path), [2, 0]))
    assert (found["image"].tolist(), found["label"].tolist()) == ([b"a/0.png", b"b/2.png"], [0, 1])
    found = read_columns(Subset(Files(tmp_path / "a"), "1:"))
    assert found["data"].tolist() == [b"a/1.png"]


def test_a_state_knows_its_selection_but_not_how_it_was_written(tmp_path):
    files = shards(tmp_path, [10, 10])
    found, states = with_states(Subset(files, [2, 3, 4, 5]), 2)
    assert batches(Subset(files, "10%:30%"), 2, states[1]) == found[1:]
    for other in (Subset(files, "3:7"), Subset(files, [2, 3, 3, 5]), Subset(files, "12:16"), files):
        with pytest.raises(ValueError, match="saved with data='4 chosen records"):
            batches(other, 2, states[1])


def test_the_order_and_the_fingerprint_are_frozen(tmp_path):
    files = shards(tmp_path, [30, 5, 0, 40, 25])
    source = Subset(files, [number * number % 97 for number in range(60) if number % 5])
    found = [
        with_states(source, 4, shuffle=shuffle, seed=3, rank=rank, world_size=rank + 1)
        for shuffle in (True, "global")
        for rank in (0, 1)
    ]
    orders, data = [order for order, _ in found], found[0][1][0]["data"]
    assert [order[0][0] for order in orders] == [79, 50, 93, 47]
    digest = hashlib.sha256(repr(orders).encode()).hexdigest()[:16]
    assert (digest, data.partition(" of ")[0]) == (
        "802b01b2e56ef73a",
        "48 chosen records (c14a104a006f03b7)",
    )


@pytest.mark.parametrize("path", ["native", "portable"])
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("step", [2, 50])
def test_only_chosen_records_can_be_at_fault(tmp_path, path, compression, step):
    payloads = [b"\xff no Example" if n == 103 else record(n) for n in range(400)]
    offsets, file = offsets_of(payloads), write_file(tmp_path / "a.tfrecord", payloads)
    data = file.read_bytes()
    for at in (offsets[101] + 14, offsets[200] + 14, offsets[251] + 1):
        data = flipped(data, at)
    file.write_bytes(gzip.compress(data) if compression else data)
    chosen = range(0, 400, step)
    source = Subset([*shards(tmp_path / "before", [100]), file], [100 + n for n in chosen])
    with on_path(path):
        with pytest.raises(DataError) as caught:
            ids(source)
        with loader(source, 4, max_skipped=1, features={**IDS, "key": Key()}) as opened:
            rows = [row for batch in opened for row in zip(batch["id"], batch["key"], strict=True)]
    for error in (caught.value, *opened.skipped):
        assert (error.path, error.record, error.offset) == (str(file), 200, offsets[200])
    assert rows == [(n, f"{file}:{offsets[n]}") for n in chosen if n != 200]


@pytest.mark.parametrize("step", [2, 50])
def test_a_cut_costs_only_the_chosen_records_that_it_took(tmp_path, step):
    [file] = map(Path, write(tmp_path / "a.tfrecord", map(record, range(400))).paths)
    file.write_bytes(file.read_bytes()[: offsets_of(map(record, range(300)))[-1] + 5])
    assert ids(Subset(file, slice(0, 300, step))) == list(range(0, 300, step))
    with loader(Subset(file, slice(0, 400, step)), 8, max_skipped=99) as opened:
        assert sum(len(batch["id"]) for batch in opened) == 300 // step
    assert [error.record for error in opened.skipped] == list(range(300, 400, step))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """40 MB, with runs and records that are longer than a small block."""
    path = tmp_path_factory.mktemp("large") / "a.tfrecord"
    sizes = (300_000 if number % 997 == 0 else 3700 for number in range(10_000))
    payloads = (example(id=ints(n), blob=strings(bytes(size))) for n, size in enumerate(sizes))
    return write(path, payloads, shard_bytes="10MB").paths


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="it needs Linux's count")
@pytest.mark.parametrize(
    "numbers",
    [
        np.sort(np.random.default_rng(0).choice(10_000, 100)),
        np.arange(5000, 5100),
        np.r_[0:500, 2000:2400, 2400, 2450],
    ],
    ids=["scattered", "slice", "runs"],
)
def test_little_more_than_the_chosen_records_is_read(large, numbers):
    with loader(Subset(large, numbers), 16) as opened:
        before = bytes_read()
        assert [n for batch in opened for n in batch["id"]] == numbers.tolist()
        read = bytes_read() - before
    assert read < 1.1 * np.where(numbers % 997, 3750, 300_000).sum() + 300_000


@pytest.mark.parametrize("step", [1, 3, 997])
def test_a_small_memory_changes_no_batch(large, step):
    source = Subset(large, [*range(0, 3000, step), 997, 997])
    options = {"shuffle": True, "shuffle_buffer": 50}
    with pytest.raises(ValueError, match='memory="(.*)" would work') as caught:
        ids(source, memory="100kB", **options)
    advised = str(caught.value).split('"')[1]
    assert ids(source, memory=advised, **options) == ids(source, **options)


def test_chosen_records_do_not_pin_the_blocks_that_they_streamed_by_in(large):
    opened = opening.open_source(Subset(large, np.arange(10_000) % 4 < 3), "auto", None)
    reader = opened.read_span(Span(0), ReadOptions(), 0)
    while not reader.is_done:
        records = reader.read()
        assert sum(len(block.data) for block in records.blocks) <= 8 / 7 * records.nbytes


@pytest.mark.parametrize("path", ["native", "portable"])
def test_damage_that_was_left_out_pins_no_block(tmp_path, path):
    payloads = [example(id=ints(n), blob=strings(bytes(1000))) for n in range(200)]
    file = Path(write_file(tmp_path / "a.tfrecord", payloads))
    file.write_bytes(gzip.compress(flipped(file.read_bytes(), offsets_of(payloads)[5] + 100)))
    with on_path(path):
        opened = opening.open_source(Subset(file, [4, 6, 6, 199]), "auto", None)
        reader, found = opened.read_span(Span(0), ReadOptions(), 0), []
        while not reader.is_done:
            records = reader.read()
            assert sum(len(block.data) for block in records.blocks) <= records.nbytes
            for row, payload in enumerate(records.payloads()):
                found.append((records.origin(row).record, bytes(payload)))
    assert found == [(n, payloads[n]) for n in (4, 6, 6, 199)]


@pytest.fixture
def scans(monkeypatch):
    scanned, real = [], scan.scan
    monkeypatch.setattr(scan, "scan", lambda *args: (scanned.append(args[0]), real(*args))[1])
    return scanned


@pytest.mark.parametrize("records", [slice(15), "3:15"])
def test_the_first_records_need_only_the_first_files_counted(tmp_path, scans, records):
    assert ids(Subset(shards(tmp_path, [10] * 9), records))[-1] == 14
    assert len(scans) == 2


@pytest.mark.parametrize("shuffle", [True, "global"])
def test_a_thousand_classes_share_their_files(tmp_path, scans, monkeypatch, shuffle):
    files, labels = shards(tmp_path, [2500] * 2), np.arange(5000) * 7 % 1000
    opened, real = [], opening.TFRecords
    monkeypatch.setattr(opening, "TFRecords", lambda *args: (opened.append(1), real(*args))[1])
    mix = Mix([Subset(files, labels == c) for c in range(1000)], [1] * 1000, epoch_size=2000)
    before, drawn = descriptors(), []
    with loader(mix, 100, shuffle=shuffle) as balanced:
        for batch in balanced:
            drawn += batch["id"].tolist()
            assert descriptors() < before + 64
    assert np.bincount(labels[drawn]).tolist() == [2] * 1000 and len(set(drawn)) == 2000
    assert (len(opened), len(scans)) == (1, 2)


def test_splits_share_the_columns_of_their_source(tmp_path):
    files = shards(tmp_path, [20])
    assert Loader(Subset(files, [0]), 1).features == Loader(files, 1).features
    with Writer(tmp_path / "b.tfrecord", features={"id": Fixed("int8")}) as writer:
        writer.write({"id": 1})
    assert Loader(Subset(writer.paths, []), 1).features == {"id": Fixed("int8")}


def test_random_access_is_unpickled_in_another_folder(tmp_path, monkeypatch):
    shards(tmp_path / "data", [5, 5])
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(RandomAccess(Subset(Subset("data", "2:"), [1, 6]), features=IDS))
    monkeypatch.chdir(tmp_path / "data")
    assert [row["id"] for row in pickle.loads(pickled)] == [3, 8]
