"""The order is a value, so these tests open no file."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefetchd.order.batching import Batching, StepsTaken
from prefetchd.order.mix import MixOrder
from prefetchd.order.passes import SpanPass
from prefetchd.order.plan import Plan, SourceSize
from prefetchd.order.state import ResumePoint
from tests.pipeline.helpers import batches, flat, shards

COUNTS = st.lists(st.integers(0, 30), min_size=1, max_size=12).filter(any)


def plan_of(counts, world_size, batch_size, rank, **options):
    sources = [SourceSize(len(counts), 100, counts)]
    return Plan(sources, Batching(world_size, batch_size, "pad"), rank, **options)


def numbers_in(plan, start):
    """Of the records that the rank takes in the rest of an epoch."""
    counts, found = plan.sources[0].counts, []
    for portion in plan.epoch(start).portions:
        [only] = portion.passes(0)
        if isinstance(only, SpanPass):
            numbers = only.record_numbers(counts, np.cumsum([0, *counts]).tolist())
        else:
            numbers = only.draws(only.positions)[0].numbers
        found += numbers[portion.skip :][: portion.length].tolist()
    return found


@given(COUNTS, st.integers(2, 5), st.integers(1, 5), st.integers(0, 4), st.data())
def test_ranks_share_every_record_across_a_change_of_batching(counts, before, after, steps, data):
    options = {
        "shuffle": data.draw(st.sampled_from([False, True, "global"])),
        "shuffle_buffer": data.draw(st.integers(1, 40)),
        "seed": data.draw(st.integers(0, 99)),
    }
    seen = [
        numbers_in(plan_of(counts, before, 3, rank, **options), ResumePoint())[: 3 * steps]
        for rank in range(before)
    ]
    point = ResumePoint(history=(StepsTaken(before, 3, "pad", steps),) if steps else ())
    rest = [numbers_in(plan_of(counts, after, 2, rank, **options), point) for rank in range(after)]
    assert sorted(flat(seen + rest)) == list(range(sum(counts)))


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_the_loader_gives_what_the_plan_says(tmp_path, shuffle):
    counts, options = [17, 0, 40, 5, 23], {"shuffle": shuffle, "shuffle_buffer": 16, "seed": 5}
    given = batches(shards(tmp_path, counts), 4, rank=1, world_size=2, remainder="pad", **options)
    assert flat(given) == numbers_in(plan_of(counts, 2, 4, 1, **options), ResumePoint())


@given(st.lists(st.floats(0.001, 1000), min_size=1, max_size=6), st.integers(0, 2**61))
def test_a_mix_draws_agree_with_its_counts(weights, start):
    mix = MixOrder(weights)
    drawn = {each.source: each.numbers.tolist() for each in mix.draws(start + np.arange(50))}
    bounds = zip(mix.counts(start), mix.counts(start + 50), strict=True)
    assert [drawn.get(source, []) for source in range(len(weights))] == [
        list(range(*pair)) for pair in bounds
    ]


def test_it_needs_neither_asyncio_nor_storage():
    code = "import sys, prefetchd.order.plan; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "prefetchd.order.plan" in modules and not {"asyncio", "prefetchd.storage"} & set(modules)
