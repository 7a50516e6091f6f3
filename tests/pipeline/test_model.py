"""Guarantees 1, 2, 6 and 7, for any shards and options, against a model that only counts."""

import collections
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefetchd import Mix, Slices
from tests.pipeline.helpers import IDS, TOKENS, batches, flat, ids_of, loader, shards, with_states
from tests.support import COMPRESSIONS, on_path

layouts = st.tuples(st.integers(1, 4), st.integers(1, 7), st.sampled_from(["keep", "drop", "pad"]))
speeds = st.fixed_dictionaries(
    {
        "strategy": st.sampled_from(["serial", "memory_queue", "file_queue"]),
        "workers": st.sampled_from([None, 1, 3]),
        "memory": st.sampled_from([None, "2MB"]),
    }
)


@st.composite
def cases(draw):
    shuffle = draw(st.sampled_from([False, True, True, "global"]))
    return {
        "sizes": draw(st.lists(st.integers(0, 60), min_size=1, max_size=11)),
        "compression": None if shuffle == "global" else draw(st.sampled_from(COMPRESSIONS)),
        "kind": draw(st.sampled_from(["files", "files", "buckets", "slices"])),
        "shuffle": shuffle,
        "shuffle_buffer": draw(st.one_of(st.none(), st.integers(1, 40))),
        "seed": draw(st.integers(0, 5)),
    }


def prepared(case, folder):
    options = {name: case[name] for name in ("shuffle", "shuffle_buffer", "seed")}
    if case["kind"] == "slices":
        return Slices({"id": np.arange(sum(case["sizes"]))}), options
    if case["kind"] == "buckets":
        options |= {"features": TOKENS, "bucket_by": "tokens"}
    return shards(Path(folder), case["sizes"], case["compression"]), options


def is_possible(records, world, size, remainder):
    """Whether every rank can have as many batches as the fullest needs, none of them empty."""
    steps = -(-records // (world * size))
    return remainder != "keep" or records // world >= steps


def all_ranks(source, layout, options, state=None):
    world, size, remainder = layout
    runs = [
        with_states(
            source, size, state, rank=rank, world_size=world, remainder=remainder, **options
        )
        for rank in range(world)
    ]
    assert all(states == runs[0][1] for _, states in runs), "ranks are out of step"
    return [found for found, _ in runs], runs[0][1]


def check_epoch(ranks, expected, layout):
    world, size, remainder = layout
    seen = flat(flat(ranks))
    assert len(seen) == len(set(seen)) and set(seen) <= expected
    sizes = [len(batch) for batch in flat(ranks)]
    if remainder == "drop":
        assert len(expected) - len(seen) < world * size and set(sizes) <= {size}
    else:
        assert len(seen) == len(expected)
        assert len(ranks[0]) == -(-len(expected) // (world * size))
        assert all(len(batch) == size for found in ranks for batch in found[:-2])
        assert remainder == "pad" or 0 not in sizes


@settings(max_examples=120)
@given(cases(), layouts, speeds, st.data())
def test_each_record_once_in_step_repeatable_and_resumable(case, layout, speed, data):
    total = sum(case["sizes"])
    with tempfile.TemporaryDirectory() as folder:
        source, options = prepared(case, folder)
        options["epochs"] = 2
        if not is_possible(total, *layout):
            with pytest.raises(ValueError, match='"pad".*"drop"'):
                all_ranks(source, layout, options)
            return
        ranks, states = all_ranks(source, layout, options)
        steps = len(ranks[0]) // 2
        check_epoch([found[:steps] for found in ranks], set(range(total)), layout)
        check_epoch([found[steps:] for found in ranks], set(range(total)), layout)

        stop = data.draw(st.integers(0, 2 * steps))
        with on_path(data.draw(st.sampled_from(["native", "portable"]))):
            resumed, later_states = all_ranks(source, layout, options | speed, states[stop])
        assert resumed == [found[stop:] for found in ranks]
        assert later_states == states[stop:]


@pytest.mark.slow
@settings(max_examples=100)
@given(cases(), st.lists(layouts, min_size=2, max_size=4), st.data())
def test_elastic_resume_gives_each_remaining_record_once(case, changes, data):
    with tempfile.TemporaryDirectory() as folder:
        source, options = prepared(case, folder)
        left, state, previous = set(range(sum(case["sizes"]))), None, None
        for layout in changes:
            if layout == previous or not is_possible(len(left), *layout):
                continue
            ranks, states = all_ranks(source, layout, options, state)
            check_epoch(ranks, left, layout)
            if stop := data.draw(st.integers(0, len(ranks[0]))):
                left -= set(flat(flat(found[:stop] for found in ranks)))
                state, previous = states[stop], layout


@pytest.mark.slow
@settings(max_examples=50)
@given(
    st.lists(st.tuples(st.integers(1, 30), st.integers(1, 9)), min_size=1, max_size=3),
    st.sampled_from([False, True, "global"]),
    st.lists(st.tuples(st.integers(1, 3), st.integers(1, 6)), min_size=2, max_size=2),
    st.booleans(),
    st.data(),
)
def test_a_mix_cycles_each_source_with_ranks_and_resume(parts, shuffle, shapes, bucketed, data):
    layout, other = [(*shape, "pad") for shape in shapes]
    options = {"shuffle": shuffle, "shuffle_buffer": 8, "epochs": 2, "features": IDS}
    if bucketed:
        options |= {"features": TOKENS, "bucket_by": "tokens"}
    with tempfile.TemporaryDirectory() as folder:
        sources = [
            shards(Path(folder, str(at)), [count // 2, count - count // 2], first=1000 * at)
            for at, (count, _) in enumerate(parts)
        ]
        mix = Mix(sources, [weight for _, weight in parts], epoch_size=70)
        ranks, states = all_ranks(mix, layout, options)
        seen = collections.Counter(flat(flat(ranks)))
        assert seen.total() == 140
        for at, (count, weight) in enumerate(parts):
            uses = [seen[1000 * at + number] for number in range(count)]
            assert max(uses) - min(uses) <= 1
            assert sum(uses) == pytest.approx(140 * weight / sum(w for _, w in parts), abs=1.5)

        stop = data.draw(st.integers(len(ranks[0]) // 2 + 1, len(ranks[0])))
        rest = [found[stop:] for found in ranks]
        assert all_ranks(mix, layout, options, states[stop])[0] == rest
        elsewhere, _ = all_ranks(mix, other, options, states[stop])
        assert sorted(flat(flat(elsewhere))) == sorted(flat(flat(rest)))


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_hundred_changes_of_layout_fit_in_4_kb(tmp_path, shuffle):
    paths, state, seen = shards(tmp_path, [300, 11, 450]), None, []
    options = {"shuffle": shuffle, "shuffle_buffer": 50}
    for change in range(100):
        world = 1 + change % 2
        for rank in range(world):
            with loader(paths, 2 + change % 3, rank=rank, world_size=world, **options) as opened:
                opened.load_state_dict(state or opened.state_dict())
                seen += ids_of(next(iter(opened)))
                after = opened.state_dict()
        state = after
    assert len(state["stints"]) == 100 and len(json.dumps(state)) < 4000
    assert sorted(seen + flat(batches(paths, 9, state, **options))) == list(range(761))


def test_global_steps_depend_only_on_the_global_batch(tmp_path):
    paths = shards(tmp_path, [100, 60, 37])
    steps = []
    for world in (1, 2, 3, 6):
        ranks, _ = all_ranks(paths, (world, 12 // world, "pad"), {"shuffle": "global"})
        steps.append([sorted(flat(step)) for step in zip(*ranks, strict=True)])
    assert all(found == steps[0] for found in steps)
