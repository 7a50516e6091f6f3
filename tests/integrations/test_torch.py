import collections
import multiprocessing
import pickle
import time
import types

import numpy as np
import pytest

from prefetchd import DataError, Fixed, Key, Loader, RandomAccess, Raw
from prefetchd.codec.specs.checks import numpy_dtype
from tests.interruptions import handler_at_call, take_through_interruptions
from tests.pipeline.helpers import IDS, batches, flat, ids_of, loader, shards, with_states
from tests.varying import FEATURES, assert_is_row, rows_in, write_varying

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def paths(tmp_path):
    return shards(tmp_path, [100, 60, 37])


def dataset(inner, **options):
    from prefetchd.integrations.torch import TorchDataset

    return TorchDataset(inner, **options)


def one_for(data):
    return [ids_of(batch) for batch in data]


def test_tensors_share_the_arrays_memory(paths, torch):
    def keep_address(batch, rng):
        return batch | {"address": batch["id"].ctypes.data, "pair": (batch["id"][::-1], "text")}

    features = {**IDS, "small": Fixed("uint8", key="id"), "key": Key()}
    with dataset(loader(paths, 8, features=features, transform=keep_address)) as data:
        assert isinstance(data, torch.utils.data.IterableDataset) and len(data) == 25
        batch = next(iter(data))
    assert batch["id"].data_ptr() == batch["address"] and batch["small"].dtype == torch.uint8
    assert isinstance(batch["key"], np.ndarray)
    assert batch["pair"][0].tolist() == list(range(7, -1, -1)) and batch["pair"][1] == "text"


@pytest.mark.parametrize(
    ("workers", "persistent", "context"),
    [(0, False, None), (3, False, "fork"), (2, True, "fork"), (2, True, "spawn")],
)
def test_dataloader_gives_the_loaders_own_batches(paths, torch, workers, persistent, context):
    options = {"shuffle": True, "rank": 1, "world_size": 2}
    expected = batches(paths, 8, epochs=6, **options)
    epochs = [expected[at : at + 13] for at in range(0, 78, 13)]
    data = dataset(loader(paths, 8, **options))
    wrapped = torch.utils.data.DataLoader(
        data,
        None,
        num_workers=workers,
        persistent_workers=persistent,
        multiprocessing_context=context,
    )
    assert len(wrapped) == 13
    assert [one_for(wrapped), one_for(wrapped)] == epochs[:2]
    data.set_epoch(4)
    assert ids_of(next(iter(wrapped))) == epochs[4][0] and data.epoch == 4
    assert one_for(wrapped) == epochs[5]
    data.load_state_dict(with_states(paths, 8, **options)[1][5])
    assert [one_for(wrapped), one_for(wrapped)] == [epochs[0][5:], epochs[1]]
    assert [one_for(data), one_for(data), one_for(wrapped)] == epochs[2:5]
    data.load_state_dict(with_states(paths, 8, **options)[1][5])
    one_for(wrapped)
    data.set_epoch(0)
    assert one_for(wrapped) == epochs[0]


@pytest.mark.parametrize("late", [0, 1])
def test_a_persistent_worker_that_wakes_late_joins_the_same_epoch(paths, torch, late, monkeypatch):
    data = dataset(loader(paths, 8, shuffle=True))
    real = type(data).__iter__

    def dawdle(self):
        time.sleep(0.1 * (torch.utils.data.get_worker_info().id == late))
        return real(self)

    monkeypatch.setattr(type(data), "__iter__", dawdle)
    wrapped = torch.utils.data.DataLoader(
        data, None, num_workers=2, persistent_workers=True, multiprocessing_context="fork"
    )
    found = one_for(wrapped) + one_for(wrapped)
    for batch in wrapped:
        data.set_epoch(3)
        found.append(ids_of(batch))
    assert found + one_for(wrapped) == batches(paths, 8, shuffle=True, epochs=4)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_unpickled_dataset_goes_on_by_itself(paths, torch, workers):
    expected = batches(paths, 50, shuffle=True, epochs=4)
    data = dataset(loader(paths, 50, shuffle=True))
    one_for(torch.utils.data.DataLoader(data, None, num_workers=workers))
    copy = pickle.loads(pickle.dumps(data))
    wrapped = torch.utils.data.DataLoader(copy, None, num_workers=workers)
    assert one_for(wrapped) + one_for(wrapped) + one_for(copy) == expected[4:]
    assert len(copy) == 4 and one_for(data) == expected[4:8]

    next(iterator := iter(data))
    assert pickle.loads(pickle.dumps(data)).state_dict() == data.state_dict()
    assert one_for(iterator) == expected[9:12]


def test_the_workers_of_a_forked_rank_do_not_move_its_parent(paths, torch):
    expected = batches(paths, 50, shuffle=True, epochs=2)
    wrapped = torch.utils.data.DataLoader(
        dataset(loader(paths, 50, shuffle=True)), None, num_workers=1
    )

    def two_epochs():
        assert one_for(wrapped) + one_for(wrapped) == expected

    rank = multiprocessing.get_context("fork").Process(target=two_epochs)
    rank.start()
    rank.join(60)
    rank.kill()
    assert rank.exitcode == 0 and one_for(wrapped) == expected[:4]


@pytest.mark.parametrize("device", [None, "meta"])
@pytest.mark.parametrize("kind", [collections.UserDict, types.MappingProxyType])
def test_any_mapping_is_converted_and_keeps_its_type(tmp_path, torch, kind, device):
    def wrap(batch, rng):
        return kind(batch | {"inner": kind({"id": batch["id"]})})

    inner = Loader(write_varying(tmp_path / "a"), 12, features=FEATURES, transform=wrap)
    [batch] = dataset(inner, device=device)
    assert type(batch) is kind and type(batch["inner"]) is kind
    tensors = [batch["id"], batch["inner"]["id"], *batch["points"]]
    assert {tensor.device.type for tensor in tensors} == {device or "cpu"}


@pytest.mark.parametrize(("accelerator", "pins"), [("mps", 0), ("cuda", 4)])
def test_memory_is_not_pinned_on_mps(paths, torch, monkeypatch, accelerator, pins):
    pinned = []
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device(accelerator))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: pinned.append(self) or self)
    assert one_for(dataset(loader(paths, 50), pin_memory=True)) == batches(paths, 50)
    assert len(pinned) == pins


def test_the_state_is_what_the_loop_received_or_raises(paths, torch):
    _, states = with_states(paths, 8, epochs=2)
    for options in ({}, {"pin_memory": True}, {"device": "meta"}):
        data = dataset(loader(paths, 8, epochs=2), **options)
        wrapped = torch.utils.data.DataLoader(data, None)
        assert [data.state_dict() for _ in wrapped] == states[1:]
    data = dataset(loader(paths, 8))
    next(iter(torch.utils.data.DataLoader(data, None, num_workers=1)))
    with pytest.raises(RuntimeError, match="num_workers=0"):
        data.state_dict()
    data.set_epoch(3)
    assert data.state_dict()["epoch"] == 3


def test_moving_ahead_keeps_an_error_for_its_turn(paths):
    paths[1].write_bytes(b"<html>not found</html>")
    found = []
    with pytest.raises(DataError, match="HTML"):
        for batch in dataset(loader(paths, 10), device="meta"):
            found.append(batch["id"].device.type)
    assert found == ["meta"] * 10


@pytest.mark.parametrize("device", [None, "meta"])
def test_an_interruption_at_any_call_loses_no_batch(paths, device):
    def label(batch, rng):
        return batch | {"ids": ids_of(batch)}

    with dataset(loader(paths, 2, epochs=8, transform=label), device=device) as data:
        taken, interruptions = take_through_interruptions(data, KeyboardInterrupt)
    assert [batch["ids"] for batch in taken] == batches(paths, 2, epochs=8) and interruptions > 100


@pytest.mark.parametrize("device", [None, "meta"])
def test_closing_at_any_call_ends_the_for(paths, device):
    for call in range(80):
        data = dataset(loader(paths, 8), device=device)
        iterator = iter(data)
        with pytest.raises(RuntimeError, match="closed"), handler_at_call(call, data.close):
            list(iterator)


@pytest.mark.parametrize("device", [None, "meta"])
def test_a_batch_that_cannot_be_converted_raises_in_its_turn(paths, device):
    def widen(batch, rng):
        return {"id": batch["id"].astype(">i8" if batch["id"][0] == 24 else "i8")}

    taken = []
    with pytest.raises(ValueError, match="byte order"):
        taken.extend(iter(dataset(loader(paths, 8, transform=widen), device=device)))
    assert len(taken) == 3


def test_converting_does_not_count_as_waiting(paths, monkeypatch):
    from prefetchd.integrations.torch import tensors

    hours, clock = [], time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 3600 * len(hours))
    monkeypatch.setattr(tensors, "_map_leaves", lambda _, batch: hours.append(1) or batch)
    with dataset(loader(paths, 8)) as data:
        assert len(one_for(data)) == len(hours)
    assert data.loader.stats()["compute_loop"]["wait_share"] < 0.01


def test_random_access_is_a_map_style_dataset(paths, torch):
    data = RandomAccess(paths, features=IDS)
    wrapped = torch.utils.data.DataLoader(data, 16, shuffle=True, num_workers=2)
    assert sorted(flat(one_for(wrapped))) == list(range(197))


def test_a_column_of_arrays_becomes_a_list_of_tensors(tmp_path, torch):
    halves = {"half": Raw("bfloat16", (None,), compression="zlib", key="depth")}
    path = write_varying(tmp_path / "a")
    with dataset(Loader(path, 12, features=FEATURES | halves)) as data:
        [batch] = data
    assert {tensor.dtype for tensor in batch["points"]} == {torch.float32}
    assert {tensor.dtype for clip in batch["frames"] for tensor in clip} == {torch.uint8}
    assert batch["half"][3].dtype == torch.bfloat16
    assert batch["half"][3].view(torch.int16).tolist() == [3] * 6
    assert batch["words"].dtype == object
    for row in rows_in(batch):
        assert_is_row(row)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_transforms_own_column_of_arrays_stays_as_it_is(tmp_path, torch, workers):
    def transform(batch, rng):
        halves = batch["id"].astype(numpy_dtype("bfloat16"))
        return batch | {"id": batch["points"], "new": batch["points"], "halves": halves}

    inner = Loader(write_varying(tmp_path / "a"), 12, features=FEATURES, transform=transform)
    with dataset(inner) as data:
        [batch] = torch.utils.data.DataLoader(data, None, num_workers=workers, collate_fn=dict)
    assert [batch[name].dtype.name for name in ("id", "new", "halves")] == [
        "object",
        "object",
        "bfloat16",
    ]
    assert all(map(torch.is_tensor, batch["points"]))
