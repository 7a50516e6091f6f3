"""A client of its own stream, against a Loader in this process."""

import asyncio
import gc
import itertools
import json
import mmap
import os
import runpy
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import prefetchd
from prefetchd import DataError, Loader, SidecarError
from prefetchd.codec.spec_dicts import from_dicts
from tests.sidecar import harness
from tests.sidecar.harness import FEATURES, RECORDS, assert_same, ids_of, stream
from tests.support import eventually

TRANSFORMS = """
import os, time
import numpy as np

def augment(batch, rng):
    return {
        "id": batch["id"],
        "flipped": batch["image"][:, ::-1],
        "noise": rng.random((len(batch["id"]), 2)),
        "when": batch["id"].astype("datetime64[s]"),
        "text": batch["id"].astype("U5"),
        "scale": np.float32(2),
    }

def grow(batch, rng):
    return batch | {"big": np.full(30_000_000 if batch["id"][0] == 200 else 1, 7, np.uint8)}

def fail(batch, rng):
    return batch if batch["id"][0] < 8 else batch["nothing"]

def leave(batch, rng):
    raise SystemExit(3)

def gate(batch, rng):
    while not os.path.exists(os.path.join(os.path.dirname(__file__), "open")):
        time.sleep(0.01)
    return batch
"""
EVERY_KIND = harness.FEATURE_DICTS | {
    "name": {"type": "fixed", "dtype": "bytes"},
    "tokens": {"type": "ragged", "dtype": "int32"},
    "padded": {"type": "padded", "dtype": "int64", "key": "tokens"},
    "words": {"type": "ragged", "dtype": "bytes"},
    "grid": {"type": "padded", "dtype": "bytes", "key": "words"},
    "absent": {"type": "ragged", "dtype": "float32"},
    "key": {"type": "key"},
    "payload": {"type": "payload"},
}
SHUFFLED = {"shuffle": True, "shuffle_buffer": 50, "seed": 3, "epochs": 2}


def streams(folder):
    (folder / "steps.py").write_text(TRANSFORMS)
    data = bytearray((folder / "data-00000-of-00002.tfrecord").read_bytes())
    data[len(data) // 2 + 1000] ^= 1
    (folder / "damaged.tfrecord").write_bytes(data)
    for shade, name in enumerate(("cat/1.png", "cat/2.png", "dog/1.png")):
        (folder / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (9, 7), (shade, 2, 3)).save(folder / "photos" / name)
    for name in ("cut", "stray"):
        with prefetchd.Writer(folder / name / "part.tfrecord", shard_bytes=320) as writer:
            for number in range(1000, 1040):
                writer.write({"id": number})
        if name == "cut":
            os.truncate(writer.paths[2], os.path.getsize(writer.paths[2]) // 2)  # between records
        else:
            shutil.copy(writer.paths[1], f"{writer.paths[1]}.bak")
    files = {"type": "files", "paths": "photos/*/*.png", "columns": {"n": [1, 2, 3]}}
    mix = {"type": "mix", "sources": ["data-00000*", ["data-00001*"]], "weights": [3, 1]}
    return {
        "plain": stream(),
        "train": stream(**SHUFFLED),
        "endless": stream(epochs="endless"),
        "kinds": stream(features=EVERY_KIND, batch_size=7, remainder="pad"),
        "inferred": {"source": "data", "batch_size": 64, "strategy": "serial"},
        "second": stream(rank=1, world_size=2),
        "alone": stream(rank=0, world_size=1),
        "damaged": stream(source="damaged.tfrecord"),
        "skipping": stream(source="damaged.tfrecord", max_skipped=1, batch_size=1),
        "cut": {"source": "cut", "batch_size": 5},
        "stray": {"source": "stray", "batch_size": 5},
        "missing": stream(source="nowhere-*"),
        "files": {"source": files, "batch_size": 2},
        "photos": {
            "source": {"type": "image_folder", "root": "photos", "classes": ["dog", "cat"]},
            "batch_size": 2,
        },
        "mix": stream(source=mix),
        "in_process": stream(transform="steps:augment", processes=1),
        **{
            name: stream(transform=f"steps:{name}")
            for name in ("augment", "grow", "fail", "leave", "gate")
        },
    }


@pytest.fixture
def local(sidecar):
    def local(source="data-*.tfrecord", batch_size=4, features=FEATURES, **options):
        source = sidecar.config.parent / source if isinstance(source, str) else source
        return Loader(source, batch_size, features=features, **options)

    return local


def is_in_ring(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), mmap.mmap)


def test_batches_len_and_epochs_are_a_loaders(sidecar, local):
    with sidecar.connect() as client, local(**SHUFFLED) as loader:
        assert (len(client), client.steps_per_epoch) == (200, 100)
        assert client.features == FEATURES
        for epoch in (None, None, 7):
            if epoch:
                client.set_epoch(epoch), loader.set_epoch(epoch)
            assert_same(client, loader)
            assert (client.epoch, client.state_dict()) == (loader.epoch, loader.state_dict())
        assert client.stats().keys() == loader.stats().keys()
    assert (client.stats()["batches"], client.stats()["records"]) == (600, 6 * RECORDS)
    assert "compute loop" in client.explain()


def test_explain_gives_the_sidecars_routes_and_not_the_clients(sidecar, local, monkeypatch):
    with local() as loader:
        routes = loader.explain().splitlines()[-1]
    monkeypatch.setenv("PREFETCHD_NATIVE", "0")
    with sidecar.connect() as client:
        told = client.explain().splitlines()[-1]
    assert told.startswith(f"Read in: the sidecar; {routes[:-1]}; Shared memory: ")


def test_every_kind_of_column_crosses(sidecar, local):
    with local(features=from_dicts(EVERY_KIND), batch_size=7, remainder="pad") as loader:
        assert_same(sidecar.connect("kinds"), loader)
    with sidecar.connect("inferred") as client, local(batch_size=64, features=None) as loader:
        assert client.features == loader.features
        assert_same(client, loader)


def test_every_kind_of_source_can_be_named(sidecar, local):
    folder = sidecar.config.parent
    files = prefetchd.Files(folder / "photos/*/*.png", {"n": [1, 2, 3]})
    assert_same(sidecar.connect("files"), Loader(files, 2))
    photos = prefetchd.ImageFolder(folder / "photos", ["dog", "cat"])
    assert_same(sidecar.connect("photos"), Loader(photos, 2))
    mix = prefetchd.Mix([folder / "data-00000*", folder / "data-00001*"], [3, 1])
    assert_same(sidecar.connect("mix"), local(mix))


@pytest.mark.parametrize("name", ["augment", "in_process"])
def test_a_transforms_result_crosses(sidecar, local, name):
    augment = runpy.run_path(sidecar.config.parent / "steps.py")["augment"]
    with sidecar.connect(name) as client:
        assert_same(client, local(transform=augment))
        assert client.stats()["processes"]["count"] == (name == "in_process")


def test_a_batch_larger_than_the_whole_ring_crosses(sidecar):
    sums = [int(batch["big"].sum()) for batch in sidecar.connect("grow")]
    assert sums == [7] * 50 + [210_000_000] + [7] * 49


def test_columns_are_views_of_a_ring_that_is_reused(sidecar):
    with sidecar.connect("endless") as client:
        for batch in itertools.islice(client, 3000):
            assert all(map(is_in_ring, batch.values())) and harness.is_intact(batch)
            batch["image"][:] = 255
        assert sidecar.pipelines("endless")[-1]["ring_bytes"] < 3000 * batch["image"].nbytes / 3
        with pytest.raises(TypeError, match="endless"):
            len(client)


def test_held_views_never_change_however_many(sidecar):
    with sidecar.connect("endless") as client:
        batches = iter(client)
        rows = [batch["image"][1, ::2] for batch in itertools.islice(batches, 500)]
        assert is_in_ring(rows[0]) and not is_in_ring(rows[-1])
        del rows[5:-5]
        for batch in itertools.islice(batches, 2000):
            assert is_in_ring(batch["image"])
    gc.collect()
    ids = [1, 5, 9, 13, 17, 381, 385, 389, 393, 397]
    assert [np.unique(row).tolist() for row in rows] == [[n % 251] for n in ids]


@pytest.mark.parametrize("steps", [0, 1, 99, 100, 137, 200])
def test_states_pass_both_ways(sidecar, local, steps):
    whole = ids_of(local(**SHUFFLED))
    for first, second in itertools.permutations([sidecar.connect(), local(**SHUFFLED)]):
        with first, second:
            first.set_epoch(0)
            before = ids_of(itertools.islice(first, steps))
            second.load_state_dict(json.loads(json.dumps(first.state_dict())))
            assert before + ids_of(second) == whole


def test_another_loaders_state_is_refused(sidecar, local):
    with pytest.raises(ValueError, match="seed=9.*seed=3"):
        sidecar.connect().load_state_dict(local(**SHUFFLED | {"seed": 9}).state_dict())


def test_breaking_off_again_and_again_leaves_no_stale_batch(sidecar, local):
    with sidecar.connect() as client, local(**SHUFFLED) as loader:
        for steps in [1, 3, 0, 40, 120] * 4:
            assert_same(itertools.islice(client, steps), itertools.islice(loader, steps))


def test_each_connection_has_its_own_rank_and_position(sidecar, local, monkeypatch):
    monkeypatch.setenv("RANK", "2"), monkeypatch.setenv("WORLD_SIZE", "3")
    clients = [sidecar.connect(rank=rank, world_size=3) for rank in (0, 1, "auto")]
    together = list(zip(*clients, strict=True))
    for rank in range(3):
        assert_same([step[rank] for step in together], local(**SHUFFLED, rank=rank, world_size=3))


def test_a_config_can_fix_the_rank(sidecar, local):
    assert_same(sidecar.connect("second"), local(rank=1, world_size=2))
    with pytest.raises(ValueError, match="has rank = 1, not 0"):
        len(sidecar.connect("second", rank=0, world_size=2))


def test_an_unset_rank_warns_only_if_the_config_gives_none(sidecar, monkeypatch):
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(UserWarning, match="rank is unset") as caught:
        for name in ("second", "alone", "plain"):
            assert not caught
            with sidecar.connect(name) as client:
                iter(client), iter(client)
    assert [warning.filename for warning in caught] == [__file__]


def test_bad_data_raises_as_in_process_and_stops_no_other_stream(sidecar, local):
    other, seen = iter(sidecar.connect("plain")), []
    first = next(other)
    for loader in (sidecar.connect("damaged"), local("damaged.tfrecord")):
        steps = 0
        with loader, pytest.raises(DataError) as caught:
            for _ in loader:
                steps += 1
        seen.append((steps, vars(caught.value)))
    assert seen[0] == seen[1] and steps > 10
    assert ids_of([first, *other]) == list(range(RECORDS))
    assert "DataError" in sidecar.status()["streams"]["damaged"]["last_error"]


def test_a_shard_cut_between_records_raises_as_in_process(sidecar, local):
    errors = []
    for loader in (sidecar.connect("cut"), local("cut", 5, None)):
        with pytest.raises(DataError, match="part-00002") as caught:
            list(loader)
        errors.append(vars(caught.value))
    assert errors[0] == errors[1]
    assert f"Stream 'cut': DataError: {caught.value}" in sidecar.log


def test_a_stray_backup_is_not_read_and_the_log_says_so(sidecar):
    ids = np.concatenate([batch["id"] for batch in sidecar.connect("stray")])
    assert ids.tolist() == list(range(1000, 1040))
    assert any("passed over" in line and ".bak" in line for line in sidecar.log.splitlines())


def test_skips_are_listed(sidecar, local):
    client, loader = sidecar.connect("skipping"), local("damaged.tfrecord", 1, max_skipped=1)
    assert_same(client, loader)
    assert list(map(vars, client.skipped)) == list(map(vars, loader.skipped))
    assert client.stats()["skipped"] == len(client.skipped) == 1


def test_other_errors_reach_the_trainer(sidecar):
    batches = iter(sidecar.connect("fail"))
    assert ids_of(itertools.islice(batches, 2)) == list(range(8))
    with pytest.raises(KeyError, match="nothing"):
        next(batches)
    assert "steps.py" in sidecar.log
    with pytest.raises(RuntimeError, match="SystemExit"):
        list(sidecar.connect("leave"))
    with pytest.raises(FileNotFoundError, match="nowhere"):
        len(sidecar.connect("missing"))
    with pytest.raises(SidecarError, match="no stream 'trian'; did you mean 'train'"):
        len(sidecar.connect("trian"))


@pytest.mark.parametrize(
    "arguments", [{"stream": 1}, {"timeout": "1"}, {"timeout": -1}, {"rank": 2, "world_size": 2}]
)
def test_bad_arguments_are_refused_at_once(arguments):
    with pytest.raises((TypeError, ValueError), match=next(iter(arguments))):
        prefetchd.connect(**{"socket": "s.sock", "stream": "train"} | arguments)


def test_a_config_is_not_waited_for_as_a_socket(tmp_path):
    (config := tmp_path / "train.toml").write_text('socket = "train.sock"')
    with pytest.raises(SidecarError, match=r"train\.toml is a file, not a socket"):
        len(prefetchd.connect(config, "train", timeout=0))


@pytest.fixture
def gate(sidecar):
    """The stream `gate` gives nothing until this file exists."""
    path = sidecar.config.parent / "open"
    path.unlink(missing_ok=True)
    yield path
    path.touch()


async def test_a_cancelled_wait_loses_nothing(sidecar, gate):
    async with sidecar.connect("gate") as client:
        batches, taken = aiter(client), []
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(batches), 0.02)
        assert client.stats()["batches"] == 0
        gate.touch()
        for turns in range(60):
            wait = asyncio.ensure_future(anext(batches))
            for _ in range(turns % 4):
                await asyncio.sleep(0)
            if not wait.cancel():
                taken.append(wait.result())
            await asyncio.wait([wait])
        taken += [batch async for batch in batches]
    assert ids_of(taken) == list(range(RECORDS))


async def test_closing_ends_a_wait(sidecar, gate):
    with sidecar.connect("gate") as client, ThreadPoolExecutor() as pool:
        waiting = pool.submit(list, client)
        await asyncio.sleep(0.1)
        client.close()
        assert isinstance(waiting.exception(30), RuntimeError)
    async with sidecar.connect("gate") as client:
        wait = asyncio.ensure_future(anext(aiter(client)))
        await asyncio.sleep(0.1)
    with pytest.raises(RuntimeError, match="closed"):
        await asyncio.wait_for(wait, 30)


@harness.linux_only
def test_a_forgotten_client_leaves_nothing(sidecar):
    gc.collect()
    before, threads = harness.resources(os.getpid()), threading.active_count()
    batches = iter(sidecar.connect("plain"))
    next(batches)
    assert threading.active_count() <= threads
    del batches
    after = harness.resources(os.getpid())
    assert after[1] <= before[1] and after[2] <= before[2]
    eventually(lambda: not sidecar.pipelines("plain"))


def test_a_forked_childs_batch_stays_while_the_parent_goes_on(sidecar):
    code = """
        batches = iter(loader)
        batch = next(batches)
        copy = batch["image"].copy()
        wait, go = os.pipe()
        if not os.fork():
            os.read(wait, 1)
            print((batch["image"] == copy).all())
            try:
                next(batches)
            except RuntimeError:
                print("refused", len(list(prefetchd.connect(sys.argv[1], "plain"))))
            os._exit(0)
        del batch
        for _ in range(2000):
            next(batches)["image"][:] = 255
        os.write(go, b"x")
        os.wait()
    """
    with sidecar.trainer(code, "endless") as trainer:
        assert trainer.communicate(timeout=60)[0].split() == ["True", "refused", "100"]


@pytest.mark.peers
def test_a_torch_tensor_keeps_its_memory(sidecar):
    import torch

    batches = iter(sidecar.connect("endless"))
    tensor = torch.from_numpy(next(batches)["image"]).add_(1)[2]
    ids_of(itertools.islice(batches, 2000))
    assert tensor.unique().tolist() == [3]
