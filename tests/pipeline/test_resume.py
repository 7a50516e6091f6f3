"""States, epochs and where a `for` starts."""

import itertools
import json
import shutil
import warnings

import numpy as np
import pytest

import prefetchd
from prefetchd import Fixed, Loader
from tests.pipeline.helpers import (
    TOKENS,
    batches,
    flat,
    ids_of,
    loader,
    run_script,
    shards,
    with_states,
)


@pytest.fixture
def paths(tmp_path):
    return shards(tmp_path / "data", [100, 60, 37])


def one_for(opened):
    return [ids_of(batch) for batch in opened]


def test_each_for_starts_the_first_epoch_not_yet_begun(paths):
    epochs = batches(paths, 197, shuffle=True, epochs=6)
    assert len({tuple(epoch) for epoch in epochs}) == 6
    with loader(paths, 197, shuffle=True, epochs=2) as opened:
        assert one_for(opened) == epochs[:2] and opened.epoch == 2
        iter(opened)  # no batch was taken, so no epoch was begun
        assert ids_of(next(iter(opened))) == epochs[2] and opened.epoch == 2
        assert one_for(opened) == epochs[3:5]
        opened.set_epoch(1)
        assert opened.epoch == 1 and one_for(opened) == epochs[1:3]


def test_set_epoch_inside_a_for_places_the_next_one(paths):
    epochs = batches(paths, 197, shuffle=True, epochs=8)
    with loader(paths, 197, shuffle=True, epochs=2) as opened:
        found = []
        for batch in opened:
            opened.set_epoch(6)
            found.append(ids_of(batch))
        assert found + one_for(opened) == epochs[:2] + epochs[6:]


def test_a_state_inside_a_for_ends_it_and_one_after_starts_the_next(paths):
    options = {"shuffle": True, "epochs": 2}
    with loader(paths, 50, **options) as opened:
        for _ in opened:
            at_last_batch = opened.state_dict()
        after, following = opened.state_dict(), one_for(opened)
    assert batches(paths, 50, after, **options) == following
    with loader(paths, 50, **options) as opened:
        opened.load_state_dict(at_last_batch)
        assert one_for(opened) == [] and one_for(opened) == following


def test_the_usual_epoch_loop_resumes_with_set_epoch(paths):
    found, states = with_states(paths, 50, shuffle=True, epochs=3)
    with loader(paths, 50, shuffle=True) as opened, warnings.catch_warnings(action="error"):
        opened.load_state_dict(states[6])
        rest = []
        for epoch in range(opened.epoch, 3):
            opened.set_epoch(epoch)
            rest += one_for(opened)
    assert rest == found[6:]


@pytest.mark.parametrize("leave", [lambda it: it.set_epoch(0), lambda it: next(iter(it))])
def test_leaving_a_resumed_epoch_warns(paths, leave):
    _, states = with_states(paths, 50, epochs=2)
    with loader(paths, 50) as opened:
        opened.load_state_dict(states[5])
        leave(opened)
        with pytest.warns(UserWarning, match="epoch 1 was resumed") as caught:
            iter(opened)
    assert caught[0].filename == __file__


def test_leaving_a_resumed_epoch_that_is_over_does_not_warn(tmp_path):
    with prefetchd.Writer(tmp_path / "a.tfrecord") as writer:
        for number in range(10):
            writer.write({"id": number})
    _, states = with_states(tmp_path, 5)
    with loader(tmp_path, 5) as opened, warnings.catch_warnings(action="error"):
        opened.load_state_dict(states[-1])
        opened.set_epoch(1)
        assert len(one_for(opened)) == 2


@pytest.mark.parametrize("epochs", [1, None])
@pytest.mark.parametrize("records", [20, 23])
def test_taking_just_the_rest_of_a_resumed_epoch_does_not_warn(tmp_path, records, epochs):
    uncounted = shards(tmp_path, [records])
    found, states = with_states(uncounted, 5, shuffle=True, epochs=2)
    steps = len(found) // 2
    with (
        loader(uncounted, 5, shuffle=True, epochs=epochs) as opened,
        warnings.catch_warnings(action="error"),
    ):
        opened.load_state_dict(states[1])
        taken = one_for(itertools.islice(opened, steps - 1))
        assert taken + one_for(itertools.islice(opened, steps)) == found[1:]


async def test_len_tells_an_async_for_that_a_resumed_epoch_is_over(tmp_path):
    uncounted = shards(tmp_path, [10])
    state = with_states(uncounted, 5)[1][1]
    async with loader(uncounted, 5) as opened:
        opened.load_state_dict(state)
        assert len(opened) == 2 and ids_of(await anext(aiter(opened))) == [5, 6, 7, 8, 9]
        with warnings.catch_warnings(action="error"):
            assert len([batch async for batch in opened]) == 2


def test_the_state_survives_break_close_and_an_error(paths):
    def fail_late(batch, rng):
        if batch["id"][0] == 30:
            raise KeyError("late")
        return batch

    with loader(paths, 10, transform=fail_late) as opened, pytest.raises(KeyError):
        one_for(opened)
    assert flat(batches(paths, 10, opened.state_dict())) == list(range(30, 197))


def test_resume_in_a_new_process_repeats_the_transforms_randomness(paths):
    code = """
        import json, sys, prefetchd
        def noise(batch, rng):
            return [batch["id"].tolist(), rng.random()]
        loader = prefetchd.Loader(
            sys.argv[1], 16, shuffle=True, epochs=2, transform=noise, strategy=sys.argv[2]
        )
        if len(sys.argv) > 3:
            loader.load_state_dict(json.loads(sys.argv[3]))
        print(json.dumps([(batch, loader.state_dict()) for batch in loader]))
    """
    whole = json.loads(run_script(code, paths[0].parent, "file_queue"))
    assert len({noise for (_, noise), _ in whole}) == len(whole) == 26
    rest = run_script(code, paths[0].parent, "serial", json.dumps(whole[8][1]))
    assert json.loads(rest) == whole[9:]


def test_each_rank_has_its_own_rng(paths):
    def draws(rank):
        return list(loader(paths, 50, rank=rank, world_size=2, transform=lambda _, r: r.random()))

    assert draws(0) == draws(0) and not set(draws(0)) & set(draws(1))


@pytest.mark.parametrize(
    ("saved", "given", "message"),
    [
        ({}, {"seed": 7}, "seed=0.*seed=7"),
        ({}, {"shuffle": "global"}, "shuffle=True.*shuffle='global'"),
        ({"shuffle_buffer": 20}, {"shuffle_buffer": 30}, "shuffle_buffer=20.*shuffle_buffer=30"),
        ({"shuffle_buffer": 20}, {}, r"shuffle_buffer=20.*shuffle_buffer=\d+"),
        ({}, {"bucket_by": "tokens"}, "bucket_by=None.*bucket_by='tokens'"),
    ],
)
def test_other_options_are_refused_with_both_values(paths, saved, given, message):
    usual = {"shuffle": True, "features": TOKENS}
    state = loader(paths, 10, **usual | saved).state_dict()
    with pytest.raises(ValueError, match=message):
        loader(paths, 10, **usual | given).load_state_dict(state)


def test_moved_files_are_accepted_and_other_data_is_not(paths, tmp_path):
    found, states = with_states(paths, 10, shuffle=True)
    moved = shutil.copytree(paths[0].parent, tmp_path / "elsewhere")
    assert batches(moved, 10, states[7], shuffle=True) == found[7:]
    for other in (paths[:2], paths[::-1], shards(tmp_path / "other", [100, 60, 37], first=1)):
        with pytest.raises(ValueError, match="data='3 files.*data='[23] files"):
            batches(other, 10, states[7], shuffle=True)


def test_a_default_buffer_is_kept_in_the_state(tmp_path):
    with prefetchd.Writer(tmp_path / "large.tfrecord") as writer:
        for number in range(60):
            writer.write({"id": number, "padding": bytes(1 << 20)})
    found, states = with_states(tmp_path, 2, shuffle=True)
    assert states[0]["window"] == 31
    rest, later = with_states(tmp_path, 10, states[4], shuffle=True)
    assert flat(rest) == flat(found[4:]) and later[-1]["window"] == 31


@pytest.mark.parametrize(
    "change",
    [
        {"version": 2},
        {"order": 2},
        {"epoch": -1},
        {"epoch": "1"},
        {"first_epoch": 9},
        {"stints": [[0, 1, "keep", 1]]},
        {"stints": [[1, 1, "other", 1]]},
        {"stints": 3},
        {"mark": [1, 2]},
        {"mark": [0, 99, 0, 0]},
        {"mark": [999, 0, 0, 0]},
        {"window": 0},
    ],
)
def test_a_damaged_state_is_a_value_error(paths, change):
    _, states = with_states(paths, 10)
    with pytest.raises(ValueError, match="state"):
        batches(paths, 10, states[3] | change)


def test_something_else_is_no_state(paths):
    with pytest.raises(ValueError, match="not a prefetchd state"):
        loader(paths, 10).load_state_dict({"model": 1})
    with pytest.raises(TypeError, match="dict"):
        loader(paths, 10).load_state_dict("{}")


@pytest.fixture(scope="module")
def long_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    with prefetchd.Writer(folder / "long.tfrecord", shard_bytes="16MB") as writer:
        for number in range(6400):
            writer.write({"id": number, "padding": bytes(10_000)})
    return folder


@pytest.mark.parametrize("world", [1, 2])
@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_late_resume_reads_little(long_files, shuffle, world):
    options = {"shuffle": shuffle, "shuffle_buffer": 200, "rank": 0, "world_size": world}
    found, states = with_states(long_files, 20, **options)
    with loader(long_files, 20, **options) as opened:
        opened.load_state_dict(states[-6])
        assert one_for(opened) == found[-5:]
        assert 100 <= opened.stats()["producers"]["records"] <= 100 + 450


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_rank_reads_only_its_share(long_files, shuffle):
    with loader(long_files, 20, shuffle=shuffle, rank=3, world_size=10) as opened:
        assert len(flat(one_for(opened))) == opened.stats()["producers"]["records"] == 640


def test_one_rank_streams_and_resumes_without_an_index(paths, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFETCHD_CACHE_DIR", str(tmp_path / "cache"))
    found, states = with_states(paths, 10, shuffle=True, shuffle_buffer=20)
    assert batches(paths, 10, states[15], shuffle=True, shuffle_buffer=20) == found[15:]
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("world", [1, 2])
def test_buckets_resume_at_every_step(tmp_path, world):
    paths = shards(tmp_path, [world * 95, world * 66])
    options = {"features": TOKENS, "bucket_by": "tokens", "shuffle": True, "shuffle_buffer": 9}
    options |= {"rank": 0, "world_size": world}
    found, states = with_states(paths, 2, **options)
    for step, state in enumerate(states):
        assert batches(paths, 2, state, **options) == found[step:]


def test_an_endless_loader_resumes_in_a_later_epoch():
    source = prefetchd.Slices({"id": np.arange(7)})
    with Loader(source, 3, epochs=None, shuffle=True, features={"id": Fixed("int64")}) as opened:
        stream = iter(opened)
        list(itertools.islice(stream, 100))
        state, expected = opened.state_dict(), one_for(itertools.islice(stream, 20))
        opened.load_state_dict(state)
        assert one_for(itertools.islice(opened, 20)) == expected
        with pytest.raises(RuntimeError, match="replaced"):
            next(stream)
