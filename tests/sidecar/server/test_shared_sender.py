"""Streams with `clients` above 1."""

import contextlib
import itertools
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from prefetchd import DataError, Loader
from tests.sidecar import harness
from tests.sidecar.harness import FEATURES, RECORDS, eventually, ids_of, stream

SHUFFLED = {"shuffle": True, "shuffle_buffer": 50}
IN_ORDER = list(range(RECORDS))


def streams(folder):
    data = (folder / "data-00000-of-00002.tfrecord").read_bytes()
    (folder / "cut.tfrecord").write_bytes(data[:-9])
    return {
        "train": stream(clients=2, **SHUFFLED),
        "long": stream(clients=2, epochs=3, **SHUFFLED),
        "three": stream(clients=3),
        "endless": stream(clients=2, epochs="endless"),
        "empty": stream(clients=2, epochs="endless", batch_size=999, remainder="drop"),
        "cut": stream(clients=2, source="cut.tfrecord"),
    }


@pytest.fixture(autouse=True)
def _fresh_streams(sidecar):
    eventually(lambda: not any(each["pipelines"] for each in sidecar.status()["streams"].values()))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*late")
        yield


@pytest.fixture
def local(sidecar):
    source = sidecar.config.parent / "data"
    return lambda **options: Loader(source, 4, features=FEATURES, **SHUFFLED, **options)


def together(sidecar, name, *trainers, **options):
    """Each trainer's result, from a client and a thread of its own."""

    def train(trainer):
        with sidecar.connect(name, **options) as loader:
            return trainer(loader)

    with ThreadPoolExecutor(len(trainers)) as pool:
        return list(pool.map(train, trainers))


def test_all_get_every_batch_of_one_decode(sidecar, local):
    def train(loader):
        epochs = []
        for epoch in range(3):
            loader.set_epoch(epoch)
            epochs.append((ids_of(loader), loader.state_dict(), len(loader)))
        return epochs

    before = sidecar.status()["streams"]["train"]["batches"]
    assert together(sidecar, "train", train, train) == [train(local())] * 2
    assert sidecar.status()["streams"]["train"]["batches"] == before + 300


def test_states_within_a_long_for_are_a_loaders(sidecar, local):
    def train(loader):
        return [(ids_of([batch]), loader.state_dict()) for _ in range(2) for batch in loader]

    assert together(sidecar, "long", train, train) == [train(local(epochs=3))] * 2


def test_each_rank_is_shared_apart(sidecar, local):
    def serve(rank):
        return together(sidecar, "train", ids_of, ids_of, rank=rank, world_size=2)

    with ThreadPoolExecutor() as pool:
        for rank, results in enumerate(pool.map(serve, range(2))):
            assert results == [ids_of(local(rank=rank, world_size=2))] * 2


def test_it_waits_for_all_and_the_slowest_sets_the_pace(sidecar):
    taken = []
    with ThreadPoolExecutor() as pool, sidecar.connect("endless") as fast:
        pool.submit(lambda: [taken.append(batch["id"][0]) for batch in fast])
        time.sleep(0.2)
        assert not taken and sidecar.pipelines("endless")[0]["state"] == "waiting"
        with sidecar.connect("endless") as slow:
            batches = iter(slow)
            assert next(batches)["id"][0] == 0
            eventually(lambda: len(taken) >= 32)
            time.sleep(0.2)
            assert len(taken) <= 64  # what the slow one has read, and as many again
        eventually(lambda: len(taken) > 300)
    assert taken[:300] == IN_ORDER[::4] * 3


def test_one_clients_writes_reach_no_other_and_no_later_batch(sidecar):
    def scribble(loader):
        held = []
        for step, batch in enumerate(itertools.islice(loader, 1500)):
            assert harness.is_intact(batch)
            batch["image"][:], batch["id"][:] = 255, -1
            held += [batch] * (step % 100 == 0)
        return all((batch["image"] == 255).all() for batch in held)

    def hoard(loader):
        return ids_of(list(itertools.islice(loader, 1500)))

    assert together(sidecar, "endless", scribble, hoard) == [True, IN_ORDER * 15]


@pytest.mark.parametrize("name", ["train", "long"])
@pytest.mark.parametrize("steps", [5, 100])
def test_one_that_breaks_off_misses_nothing_of_the_next_epoch(sidecar, local, name, steps):
    def impatient(loader):
        first = ids_of(itertools.islice(loader, steps))
        time.sleep(0.1)
        return first, ids_of(loader)

    def patient(loader):
        return ids_of(loader), ids_of(loader)

    epochs = 3 if name == "long" else 1
    expected = [impatient(local(epochs=epochs)), patient(local(epochs=epochs))]
    assert together(sidecar, name, impatient, patient) == expected


def test_a_latecomer_joins_at_the_current_step_with_a_warning(sidecar, local):
    whole = ids_of(local(epochs=3))
    with sidecar.connect("long") as first, ThreadPoolExecutor() as pool:
        with sidecar.connect("long"):
            batches = iter(first)
        ids_of(itertools.islice(batches, 110))
        with sidecar.connect("long") as late:
            late.set_epoch(0)
            late_batches = iter(late)
            with pytest.warns(UserWarning, match=r"late, at step \d+ of epoch 1") as caught:
                joining = pool.submit(lambda: next(late_batches))
                eventually(lambda: (time.sleep(0.1), next(batches), joining.done())[-1])
            assert caught[0].filename == __file__
            rest = pool.submit(ids_of, batches)
            ids = ids_of([joining.result()]) + ids_of(late_batches)
            assert RECORDS < len(ids) < 2 * RECORDS and ids == whole[-len(ids) :]
            assert rest.result() and late.state_dict() == first.state_dict()


def test_seeking_raises(sidecar, local):
    loader = local()
    next(iter(loader))

    def train(client):
        for seek in (lambda: client.set_epoch(1), lambda: client.load_state_dict(state)):
            with pytest.raises(ValueError, match="cannot seek.*epoch 0 comes next"):
                seek()
        ids_of(client)
        with pytest.raises(ValueError, match="cannot seek.*epoch 1 comes next"):
            client.set_epoch(0)
        client.load_state_dict(client.state_dict())
        return sorted(ids_of(client))

    state = loader.state_dict()
    assert together(sidecar, "train", train, train) == [IN_ORDER] * 2


def test_an_error_reaches_all(sidecar):
    def train(loader):
        with pytest.raises(DataError) as caught:
            ids_of(loader)
        return caught.value.record

    assert together(sidecar, "cut", train, train) == [199, 199]


def test_an_endless_stream_of_nothing_raises(sidecar):
    with pytest.raises(ValueError, match="no batch"):
        together(sidecar, "empty", list, list)


def test_batches_held_by_one_that_left_never_change(sidecar):
    def leave(loader):
        return list(itertools.islice(loader, 10))

    def stay(loader):
        ids = ids_of(itertools.islice(loader, 3000))
        return ids, sidecar.pipelines("endless")[0]["ring_bytes"]

    held, (ids, ring_bytes) = together(sidecar, "endless", leave, stay)
    assert ids_of(held) == IN_ORDER[:40] and ids == IN_ORDER * 30
    assert ring_bytes < 12 << 20


@pytest.mark.parametrize("steps", [0, 1, 50])
def test_a_killed_client_is_dropped_even_if_it_forked(sidecar, steps):
    code = f"""
        batches = iter(loader)
        held = [next(batches) for _ in range({steps})]
        if os.fork():
            print("ready")
        sys.stdin.read()
    """
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor())
        others = [stack.enter_context(sidecar.connect("three")) for _ in range(2)]
        trainer = stack.enter_context(sidecar.trainer(code, "three"))
        results = pool.map(ids_of, others)
        assert trainer.stdout.readline() == "ready\n"
        trainer.kill()
        assert list(results) == [IN_ORDER] * 2
