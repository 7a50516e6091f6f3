"""Streams with `clients` above 1."""

import contextlib
import itertools
import os
import re
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from prefetchd import DataError, Loader
from prefetchd.sidecar.client import waiting
from tests.sidecar import harness
from tests.sidecar.harness import FEATURES, RECORDS, ids_of, stream
from tests.support import eventually

SHUFFLED = {"shuffle": True, "shuffle_buffer": 50}
IN_ORDER = list(range(RECORDS))


def streams(folder):
    data = (folder / "data-00000-of-00002.tfrecord").read_bytes()
    (folder / "cut.tfrecord").write_bytes(data[:-9])
    return {
        "train": stream(clients=2, **SHUFFLED),
        "long": stream(clients=2, epochs=3, **SHUFFLED),
        "default": stream(clients=2, epochs=2, shuffle=True),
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


def test_one_others_writes_reach_no_other_and_no_later_batch(sidecar):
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


def state_after(loader, steps):
    with loader:
        assert len(list(itertools.islice(loader, steps))) == steps
        return loader.state_dict()


def seen_from(state, steps=None):
    def train(loader):
        loader.load_state_dict(state)
        return [
            [(ids_of([batch]), loader.state_dict()) for batch in itertools.islice(loader, steps)]
            for _ in range(2)
        ]

    return train


@pytest.mark.parametrize(
    ("name", "epochs", "steps"),
    [("train", 1, 37), ("train", 1, 100), ("long", 3, 137), ("long", 3, 200), ("long", 3, 300)],
)
def test_all_resume_as_a_loader_does(sidecar, local, name, epochs, steps):
    train = seen_from(state_after(local(epochs=epochs), steps))
    assert together(sidecar, name, train, train) == [train(local(epochs=epochs))] * 2


def test_an_endless_stream_resumes_from_an_epochs_last_step(sidecar):
    unshuffled = Loader(sidecar.config.parent / "data", 4, features=FEATURES, epochs=None)
    train = seen_from(state_after(unshuffled, 100), steps=3)
    with unshuffled:
        assert together(sidecar, "endless", train, train) == [train(unshuffled)] * 2


def test_a_state_from_another_batch_size_keeps_its_order_in_later_epochs(sidecar):
    def local(batch_size):
        source = sidecar.config.parent / "data"
        return Loader(source, batch_size, features=FEATURES, shuffle=True, epochs=2)

    for steps in (0, 3):
        state = state_after(local(7), steps) | {"window": 30}
        train = seen_from(state)
        assert together(sidecar, "default", train, train) == [train(local(4))] * 2


def test_all_may_go_back_or_skip_ahead_between_any_two_fors(sidecar, local):
    def train(loader):
        seen = []
        for epoch in (0, 0, 7, 8, 2):
            loader.set_epoch(epoch)
            seen.append(ids_of(loader))
        batches = iter(loader)
        next(batches)
        state = loader.state_dict()
        seen.append(ids_of(itertools.islice(batches, 5)))
        loader.load_state_dict(state)
        return [*seen, ids_of(loader), ids_of(loader)]

    assert together(sidecar, "train", train, train) == [train(local())] * 2


@pytest.mark.filterwarnings("ignore:epoch 0 was resumed")
def test_places_that_differ_are_refused_to_all_until_they_agree(sidecar, local):
    def trainer(place):
        def train(loader):
            place(loader)
            for _ in range(2):
                with pytest.raises(ValueError, match="one place") as caught:
                    next(iter(loader))
            loader.set_epoch(4)
            return re.findall(r"step \d+ of epoch \d+", str(caught.value)), ids_of(loader)

        return train

    state, fifth = state_after(local(), 9), local()
    fifth.set_epoch(4)
    resumed = trainer(lambda loader: loader.load_state_dict(state))
    places = ["step 0 of epoch 0", "step 9 of epoch 0"]
    assert together(sidecar, "train", resumed, trainer(len)) == [(places, ids_of(fifth))] * 2


def test_one_that_repeats_an_epoch_alone_is_not_moved_on_silently(sidecar):
    def trainer(second_epoch):
        def train(loader):
            ids_of(loader)
            loader.set_epoch(second_epoch)
            with pytest.raises(ValueError, match=r"step 0 of epoch 0 .*; step 0 of epoch 1 "):
                ids_of(loader)

        return train

    together(sidecar, "train", trainer(0), trainer(1))


def test_a_latecomer_cannot_move_the_others_but_joins_a_resumed_epoch(sidecar, local):
    whole, state = ids_of(local()), state_after(local(), 9)
    with sidecar.connect("train") as first, ThreadPoolExecutor() as pool:
        first.load_state_dict(state)
        sidecar.connect("train").__enter__().close()
        batches = iter(first)
        ids = ids_of([next(batches)])
        with sidecar.connect("train") as stale, pytest.raises(ValueError, match="step 9 of ep"):
            stale.load_state_dict(state)
            next(iter(stale))
        with sidecar.connect("train") as late:
            with pytest.warns(UserWarning, match="late, at step") as caught:
                joining = pool.submit(ids_of, late)
                eventually(lambda: caught.list)
            assert ids + ids_of(batches) == whole[36:]
            step = int(re.search(r"step (\d+)", str(caught[0].message))[1])
            assert joining.result() == whole[4 * step :]


def ask_for(loader, epoch):
    """An iterator whose request has been sent, so that a test can order the requests."""
    loader.set_epoch(epoch)
    batches = iter(loader)
    loader._run.collect()
    loader.stats()  # a round trip, which the request is ahead of
    return batches


def epoch_of(loader, epoch):
    with loader:
        loader.set_epoch(epoch)
        return ids_of(loader)


@pytest.fixture
def first(sidecar):
    """The one client left of a stream, after epoch 0."""
    with sidecar.connect("train") as loader:
        sidecar.connect("train").__enter__().close()
        ids_of(loader)
        yield loader


def test_a_latecomer_that_asks_first_joins_a_seek_or_is_refused_alone(sidecar, local, first):
    with sidecar.connect("train") as alike, sidecar.connect("train") as other:
        joining, refused = ask_for(alike, 7), ask_for(other, 5)
        pairs = list(zip(ask_for(first, 7), joining, strict=True))
        assert list(map(ids_of, zip(*pairs, strict=True))) == [epoch_of(local(), 7)] * 2
        with pytest.raises(ValueError, match="step 0 of epoch 5, but step 0 of epoch 7 "):
            next(refused)
        alike.close()
        assert ids_of(first) == epoch_of(local(), 8)


def test_a_latecomer_whose_loop_counts_from_0_does_not_end_the_others(sidecar, local, first):
    with sidecar.connect("train") as late:
        with pytest.warns(UserWarning, match="late, at step 0 of epoch 1"):
            assert len(list(zip(ask_for(late, 0), ask_for(first, 1), strict=True))) == 100
        refused = ask_for(late, 1)
        assert ids_of(ask_for(first, 2)) == epoch_of(local(), 2)
        with pytest.raises(ValueError, match="step 0 of epoch 1, but step 0 of epoch 2 "):
            next(refused)


def test_a_latecomer_that_is_left_alone_is_safe_from_the_next(sidecar, local, first):
    with sidecar.connect("train") as late:
        batches = ask_for(late, 0)
        first.close()
        with pytest.warns(UserWarning, match="late, at step 0 of epoch 1"):
            ids_of(batches)
        with sidecar.connect("train") as later:
            refused = ask_for(later, 5)
            assert ids_of(late) == epoch_of(local(), 2)
            with pytest.raises(ValueError, match="joined a shared stream late"):
                next(refused)


@pytest.mark.slow
def test_one_that_waits_says_for_whom(sidecar, caplog, monkeypatch):
    monkeypatch.setattr(waiting, "_PATIENCE_SECONDS", 0)
    other = f"1 other client (pid {os.getpid()})" if sys.platform == "linux" else "1 other client"
    with ThreadPoolExecutor() as pool, sidecar.connect("train") as fast:
        taking = pool.submit(ids_of, fast)
        eventually(lambda: "waiting for 1 other client to connect" in caplog.text)
        with sidecar.connect("train") as slow:
            eventually(lambda: f"waiting for {other} to ask" in caplog.text)
            batches = iter(slow)
            next(batches)
            caplog.clear()
            eventually(lambda: f"waiting for {other} to ask" in caplog.text)
        assert sorted(taking.result()) == IN_ORDER and len(caplog.records) == 1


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
