"""`Steps` against its model: files with a record for each step, which a Loader reads."""

import random

import pytest

from prefetchd import Mix, Steps, Subset
from prefetchd.storage.sources import rows
from tests.episodes import STEP_IDS, WINDOWS, check_windows, write_episodes
from tests.pipeline.helpers import batches, flat, ids_of, loader, record, with_states
from tests.support import write_file


def chosen_from(rng, files):
    """Numbers for a Subset, and what it leaves in each file."""
    places = [(file, item) for file, items in enumerate(files) for item in items]
    total = len(places)
    numbers = rng.choice(
        [
            range(total // 5, total - total // 4),
            range(0, total, 3),
            sorted(rng.choices(range(total), k=total)),
        ]
    )
    left = [[] for _ in files]
    for number in numbers:
        left[places[number][0]].append(places[number][1])
    return numbers, left


def random_steps(rng, folder, compression, first=0):
    """A source, and paths of its model."""
    counts = [rng.choice([0, 1, 3, 8]) for _ in range(rng.randint(0, 10))]
    lengths = [[rng.choice([0, 1, 2, 7, 30]) for _ in range(n)] for n in counts] + [[20, 9, 25]]
    source, episodes = write_episodes(folder, lengths, compression, rng.random() < 0.3, first)
    if rng.random() < 0.3:
        numbers, chosen = chosen_from(rng, episodes)
        if len(flat(flat(chosen))) > 20:
            source, episodes = Subset(source, numbers), chosen
    source, files = Steps(source), list(map(flat, episodes))
    if rng.random() < 0.3:
        numbers, files = chosen_from(rng, files)
        source = Subset(source, numbers)
    model = [
        write_file(folder / "model" / f"{n:02}.tfrecord", map(record, ids))
        for n, ids in enumerate(filter(None, files))
    ]
    return source, model, flat(files)


@pytest.mark.parametrize("seed", range(16))
def test_steps_have_the_guarantees_of_records(tmp_path, monkeypatch, seed):
    monkeypatch.setenv("PREFETCHD_NATIVE", str(seed % 2))
    rng = random.Random(seed)
    monkeypatch.setattr(rows, "_PIECES_AT_ONCE", rng.choice([11, 1 << 15]))
    monkeypatch.setattr(rows, "_NUMBERED_BYTES", rng.choice([2000, 1 << 20]))
    shuffle = rng.choice([False, True, True, "global"])
    compression = None if shuffle == "global" else rng.choice([None, "gzip"])
    source, model, ids = random_steps(rng, tmp_path / "a", compression)
    if is_mixed := rng.random() < 0.25:
        other, its_model, _ = random_steps(rng, tmp_path / "b", compression, first=500)
        source, model = Mix([source, other], [2, 1]), Mix([model, its_model], [2, 1])
    size, world_size = rng.choice([7, 32]), rng.choice([1, 2, 3])
    options = {"shuffle": shuffle, "shuffle_buffer": 25, "seed": seed, "remainder": "pad"}
    ranks = [options | {"rank": rank, "world_size": world_size} for rank in range(world_size)]

    # Every step once, with its own window, in an order that no speed option changes, and in step.
    found = []
    for of_rank in ranks:
        speed = {"strategy": rng.choice(["serial", "file_queue"]), "workers": rng.choice([1, 3])}
        with loader(source, size, features=WINDOWS, **of_rank, **speed) as opened:
            whole = list(opened)
            assert len(opened) == len(whole)
        for batch in whole:
            check_windows(batch)
        found.append(list(map(ids_of, whole)))
        assert found[-1] == batches(model, size, **of_rank)
    assert len(set(map(len, found))) == 1
    assert is_mixed or sorted(flat(flat(found))) == sorted(ids)

    # A resume is exact, and on other ranks it gives each remaining step once.
    states = with_states(source, size, features=STEP_IDS, **ranks[0])[1]
    step = rng.randrange(len(found[-1]))
    assert batches(source, size, states[step], features=STEP_IDS, **ranks[-1]) == found[-1][step:]
    later = [
        batches(source, 11, states[step], features=STEP_IDS, **options, rank=rank, world_size=2)
        for rank in range(2)
    ]
    assert len(later[0]) == len(later[1])
    assert sorted(flat(flat(later))) == sorted(flat(flat(each[step:] for each in found)))
