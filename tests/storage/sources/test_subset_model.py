"""A selection against its model: files that hold just the chosen records, which a Loader reads."""

import itertools
import random

import numpy as np
import pytest

from prefetchd import Mix, Subset
from prefetchd.order.spans import Span
from prefetchd.storage.sources.base import SourceRecipe
from prefetchd.storage.sources.selection import Selection
from tests.pipeline.helpers import TOKENS, batches, flat, loader, record, shards, with_states
from tests.support import write_file


class Spans(SourceRecipe):
    def __init__(self, source, spans):
        self.source, self.spans = source, spans

    def _open(self, opener):
        return Selection.of_spans(opener.shared(self.source), self.spans)


def random_choice(rng, total):
    """What to give a Subset, and the numbers that it means."""
    form = rng.choice(["slice", "string", "numbers", "mask", "sparse"])
    if form == "slice":
        ends = [rng.choice([None, rng.randint(-total - 2, total + 2)]) for _ in range(2)]
        chosen = slice(*ends, rng.choice([None, 1, 2, 40, -1, -3]))
        return chosen, sorted(range(total)[chosen])
    if form == "string":
        start, stop = sorted(rng.sample(range(101), 2))
        return f"{start}%:{stop}%", range(round(start * total / 100), round(stop * total / 100))
    if form == "mask":
        mask = [rng.random() < 0.7 for _ in range(total)]
        return np.array(mask, bool), np.flatnonzero(mask).tolist()
    numbers = rng.choices(range(total), k=total if form == "numbers" else total // 40)
    return numbers, sorted(numbers)


def random_source(rng, folder, compression):
    """A source, and the ids in each of its files."""
    sizes = [rng.choice([0, 1, 7, 60, 300]) for _ in range(rng.randint(1, 11))] + [200]
    source = shards(folder, sizes, compression)
    ends = [0, *itertools.accumulate(sizes)]
    files = [list(range(start, stop)) for start, stop in itertools.pairwise(ends)]
    if rng.random() < 0.3:
        spans = [
            Span(file, *sorted(rng.choices(range(sizes[file] + 1), k=2)))
            for file in rng.choices(range(len(sizes)), k=9)
        ]
        source, files = Spans(source, spans), [files[f][start:stop] for f, start, stop, _ in spans]
    for _ in range(rng.choice([1, 1, 2])):
        places = [(file, each) for file, ids in enumerate(files) for each in ids]
        chosen, numbers = random_choice(rng, len(places))
        source, files = Subset(source, chosen), [[] for _ in files]
        for number in numbers:
            files[places[number][0]].append(places[number][1])
    return source, [ids for ids in files if ids]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_a_subset_gives_the_batches_of_files_that_hold_only_its_records(tmp_path, seed):
    rng = random.Random(seed)
    shuffle = rng.choice([False, True, True, "global"])
    compression = None if shuffle == "global" else rng.choice([None, None, "gzip"])
    source, files = random_source(rng, tmp_path / "all", compression)
    copies = [
        write_file(tmp_path / f"{n:02}.tfrecord", map(record, ids))
        for n, ids in enumerate(files or [[]])
    ]
    if files and rng.random() < 0.3:
        other = shards(tmp_path / "other", [30], first=10_000)
        source, copies = (
            Mix([each, other, each], [2, 1, 3], epoch_size=500) for each in (source, copies)
        )
    else:
        assert flat(batches(source, 50)) == flat(files)
    size, world_size = rng.choice([5, 32]), rng.choice([1, 1, 3])
    options = {"shuffle": shuffle, "shuffle_buffer": 40, "seed": seed, "epochs": 2}
    options |= {"features": TOKENS, "bucket_by": rng.choice([None, None, "tokens"])}
    options |= {"remainder": "pad", "rank": rng.randrange(world_size), "world_size": world_size}

    found, states = with_states(source, size, **options)
    expected, model_states = with_states(copies, size, **options)
    assert found == expected
    with loader(source, size, **options) as opened, loader(copies, size, **options) as model:
        assert len(opened) == len(model)
    step = rng.randrange(len(states))
    if step < len(found):
        assert batches(source, size, states[step], **options) == found[step:]
    elastic = options | {"rank": 1, "world_size": 2}
    assert batches(source, 7, states[step], **elastic) == batches(
        copies, 7, model_states[step], **elastic
    )
