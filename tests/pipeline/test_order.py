"""The order is pinned, and it is random enough."""

import collections
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from prefetchd import Mix, Slices
from prefetchd.order.permutations import Permutation, shuffle_refs
from tests.pipeline.helpers import TOKENS, batches, flat, loader, shards, with_states
from tests.support import on_path

# Saved by the release that made order 1. These must pass, unchanged, in every later one.
GOLDEN = json.loads((Path(__file__).parent / "order_1.json").read_text())

BUCKETS = {"features": TOKENS, "bucket_by": "tokens"}
RANKS = {"rank": 1, "world_size": 3}
CASES = {
    "in order": ("files", {}),
    "default buffer": ("files", {"shuffle": True}),
    "shuffled": ("files", {"shuffle": True, "shuffle_buffer": 40}),
    "ranks": ("files", {"shuffle": True, "shuffle_buffer": 40, **RANKS}),
    "global": ("files", {"shuffle": "global", **RANKS}),
    "global, large": ("rows", {"shuffle": "global"}),
    "rows": ("rows", {"shuffle": True, **RANKS}),
    "buckets": ("files", {"shuffle": True, "shuffle_buffer": 40, **BUCKETS}),
    "buckets, ranks": ("files", {"shuffle": "global", **BUCKETS, **RANKS}),
    "mix": ("mix", {"shuffle": True, "shuffle_buffer": 40, **RANKS}),
    "mix, global": ("mix", {"shuffle": "global", **RANKS}),
}


def case(name, folder):
    kind, options = CASES[name]
    files = shards(folder, [100, 0, 60, 37, 5, 5, 5, 5, 5, 200])
    sources = {
        "files": files,
        "rows": Slices({"id": np.arange(5000, dtype="<i8")}),
        "mix": Mix([files[:3], files[3:5]], [0.7, 0.3]),
    }
    return sources[kind], {"seed": 5, "epochs": 2, **options}


def digest(found):
    return hashlib.sha256(json.dumps(found).encode()).hexdigest()[:16]


def pinned(source, options, state):
    elsewhere = options | {"rank": 1, "world_size": 2, "remainder": "pad"}
    return {
        "whole": digest(batches(source, 4, **options)),
        "resumed": digest(batches(source, 4, state, **options)),
        "elastic": digest(batches(source, 7, state, **elsewhere)),
        "state": state,
    }


@pytest.mark.parametrize("name", CASES)
def test_order_1_and_its_states_never_change(name, tmp_path):
    source, options = case(name, tmp_path)
    assert pinned(source, options, GOLDEN[name]["state"]) == GOLDEN[name]
    assert with_states(source, 4, **options)[1][30] == GOLDEN[name]["state"]


def test_the_transforms_seeds_never_change():
    def seed_of(batch, rng):
        return rng.bit_generator.seed_seq.entropy

    found = loader(Slices({"id": range(6)}), 1, transform=seed_of, seed=5, epochs=2, **RANKS)
    assert digest(list(found)) == GOLDEN["transform"]


@pytest.mark.parametrize("total", [4097, 5000, 65536, 100_003])
def test_the_c_and_its_twin_permute_alike(total):
    def both():
        refs = np.arange(4 * 999).reshape(-1, 4)
        shuffle_refs(refs, 2**64 - total)
        return Permutation(total, 2**64 - total)(np.arange(total)).tolist(), refs.tolist()

    native = both()
    assert sorted(native[0]) == list(range(total))
    with on_path("portable"):
        assert both() == native


def is_uniform(counts, freedom):
    """Pearson's chi-squared, within 4.5 standard deviations either way."""
    counts = np.asarray(counts, float)
    statistic = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    return abs(statistic - freedom) < 4.5 * np.sqrt(2 * freedom)


@pytest.mark.parametrize("shuffle", [True, "global"])
def test_every_order_of_a_small_data_set_is_as_likely(tmp_path, shuffle):
    epochs = batches(shards(tmp_path, [4]), 4, shuffle=shuffle, epochs=1200)
    counts = collections.Counter(map(tuple, epochs))
    assert len(counts) == 24 and is_uniform(list(counts.values()), 23)


def test_a_global_shuffle_ignores_place_and_neighbours(tmp_path):
    orders = np.array(batches(shards(tmp_path, [1000, 4000]), 5000, shuffle="global", epochs=20))
    places = np.tile(np.arange(5000), 20)
    assert is_uniform(np.bincount(places // 250 * 20 + orders.ravel() // 250), 19 * 19)
    for gap in (1, 71):  # 71 is the side of the Feistel network's square
        pairs = orders[:, :-gap] // 250 * 20 + orders[:, gap:] // 250
        assert is_uniform(np.bincount(pairs.ravel()), 19 * 19)
    assert not is_uniform(np.bincount(places // 250 * 20 + places // 250), 19 * 19)


def test_any_of_a_hundred_million_records_can_come_first():
    firsts = np.array([Permutation(10**8, key)(np.arange(2)) for key in range(8000)])
    assert is_uniform(np.bincount(firsts[:, 0] // 10**7 * 10 + firsts[:, 1] // 10**7), 99)
    assert is_uniform(np.bincount((firsts[:, 0] - firsts[:, 1]) % 100), 99)


def test_one_sorted_file_gives_new_shares_and_windows_each_epoch(tmp_path):
    paths = shards(tmp_path, [400])
    options = {"shuffle": True, "shuffle_buffer": 100, "epochs": 6}
    assert len(set(map(frozenset, batches(paths, 200, rank=0, world_size=2, **options)))) > 4
    assert len(set(map(frozenset, batches(paths, 200, **options)[::2]))) > 4


def test_a_shuffled_batch_draws_on_many_files(tmp_path):
    first = batches(shards(tmp_path, [300] * 8), 64, shuffle=True, shuffle_buffer=128)[:2]
    assert len({number // 300 for number in flat(first)}) == 8
