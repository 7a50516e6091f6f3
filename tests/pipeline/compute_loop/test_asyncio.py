"""Guarantee 9: the caller's loop is never blocked, and never needed."""

import asyncio
import itertools
import os
import threading
import time

import pytest

from prefetchd import DataError
from prefetchd.pipeline.engine import Engine
from prefetchd.pipeline.options import STRATEGIES
from tests.interruptions import handler_at_call
from tests.pipeline.helpers import batches, flat, ids_of, loader, shards
from tests.support import before_each_read, eventually


@pytest.fixture
def paths(tmp_path):
    return shards(tmp_path, [100, 60, 37])


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_async_for_gives_what_for_gives_inside_a_running_loop(paths, strategy):
    async with loader(paths, 8, shuffle=True, strategy=strategy) as opened:
        assert [ids_of(batch) async for batch in opened] == batches(paths, 8, shuffle=True)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("enters", [True, False])
async def test_no_file_is_touched_on_the_callers_loop(paths, strategy, enters, monkeypatch):
    """Each call blocks until the loop has turned, so one made on the loop would fail."""
    loop, calls = asyncio.get_running_loop(), []

    def gated(function):
        def call(*args, **kwargs):
            loop.call_soon_threadsafe((turned := threading.Event()).set)
            calls.append(turned.wait(10))
            return function(*args, **kwargs)

        return call

    opened = loader(paths, 50, strategy=strategy)
    with monkeypatch.context() as patch:
        for name in ("open", "preadv"):
            patch.setattr(os, name, gated(getattr(os, name)))
        if enters:
            await opened.__aenter__()
        assert len([batch async for batch in opened]) == 4
        await opened.__aexit__()
    assert calls and all(calls)


async def test_each_step_yields_even_when_its_batch_is_ready(paths):
    async with loader(paths, 8) as opened:
        turns = []
        async for _ in opened:
            assert all(turn.done() for turn in turns)
            turns.append(turn := asyncio.get_running_loop().create_future())
            asyncio.get_running_loop().call_soon(turn.set_result, None)
    assert len(turns) == 25


async def test_prefetching_goes_on_across_epochs_while_the_loop_is_blocked(paths):
    made = []
    async with loader(paths, 197, epochs=3, transform=lambda b, _: made.append(b) or b) as opened:
        await anext(stream := aiter(opened))
        assert eventually(lambda: len(made) == 3) and stream


def test_stalled_reads_do_not_hold_up_the_others(tmp_path, monkeypatch):
    """Four producers must be inside a read at once, though `workers` asks for one thread."""
    meeting = threading.Barrier(4, timeout=30)
    with loader(shards(tmp_path, [5] * 4), 20, shuffle=True, workers=1) as opened:
        before_each_read(monkeypatch, meeting.wait)
        assert len(next(iter(opened))["id"]) == 20


def test_serial_reads_and_makes_nothing_ahead(paths):
    made = []
    with loader(paths, 50, strategy="serial", transform=lambda b, _: made.append(b) or b) as opened:
        next(stream := iter(opened))
        time.sleep(0.1)
        assert len(made) <= 1
        assert opened.stats()["producers"]["records"] == 100 and stream


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_a_cancelled_wait_loses_no_batch(paths, strategy):
    found, cancelled = [], 0
    async with loader(paths, 4, strategy=strategy) as opened:
        stream = aiter(opened)
        for turns in range(10**6):
            wait = asyncio.ensure_future(anext(stream, None))
            for _ in range(turns % 5):
                await asyncio.sleep(0.0001 * (turns % 3))
            wait.cancel()
            try:
                if (batch := await wait) is None:
                    break
                found += ids_of(batch)
            except asyncio.CancelledError:
                cancelled += 1
    assert found == list(range(197)) and cancelled


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_tasks_that_share_an_iterator_get_each_batch_once(paths, strategy):
    async def drain(stream):
        return flat([ids_of(batch) async for batch in stream])

    async with loader(paths, 2, strategy=strategy) as opened:
        stream = aiter(opened)
        parts = await asyncio.gather(*(drain(stream) for _ in range(3)))
    assert sorted(flat(parts)) == list(range(197)) and opened.epoch == 1


async def test_forgetting_a_busy_loader_does_not_wait_on_the_loop(paths, monkeypatch):
    joiners, real = [], Engine.join
    monkeypatch.setattr(
        Engine, "join", lambda it: joiners.append(threading.get_ident()) or real(it)
    )
    async for _ in loader(paths, 8):
        break
    assert eventually(lambda: joiners) and threading.get_ident() not in joiners


async def test_errors_come_bare(paths):
    paths[2].write_bytes(b"<html>not found</html>")
    with pytest.raises(DataError, match="HTML"):
        async with loader(paths, 8) as opened:
            async for _ in opened:
                pass


async def test_a_batch_that_another_thread_takes_at_any_moment_costs_no_other(tmp_path):
    paths = shards(tmp_path, [12])
    for moment in range(12):
        async with loader(paths, 2) as opened:
            steps, taken = aiter(opened), []
            other = threading.Thread(target=taken.extend, args=[itertools.islice(steps, 1)])
            with handler_at_call(moment, lambda other=other: (other.start(), other.join())):
                taken.append(await anext(steps))
            taken += [batch async for batch in steps]
            assert sorted(flat(map(ids_of, taken))) == list(range(12))
