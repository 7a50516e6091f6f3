"""Other threads and signal handlers may use a loader at any moment."""

import signal
import threading

import pytest

from prefetchd.pipeline.options import STRATEGIES
from tests.interruptions import handler_at_call, take_through_interruptions
from tests.pipeline.helpers import (
    batches,
    flat,
    ids_of,
    loader,
    pipeline_threads,
    record,
    run_script,
    shards,
)
from tests.support import flipped, offsets_of


@pytest.fixture
def paths(tmp_path):
    return shards(tmp_path, [150] * 4)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("transform", [None, lambda batch, _: batch], ids=["runs", "single"])
def test_an_exception_inside_next_loses_no_batch(paths, strategy, transform):
    at = offsets_of([record(number) for number in range(150)])[70] + 14
    paths[0].write_bytes(flipped(paths[0].read_bytes(), at))
    options = {"shuffle": True, "shuffle_buffer": 20, "max_skipped": 1}
    with loader(paths, 2, strategy=strategy, transform=transform, **options) as opened:
        found, interruptions = take_through_interruptions(opened, KeyboardInterrupt, ids_of)
        assert len(opened.skipped) == 1 and opened.epoch == 1
    assert found == batches(paths, 2, **options) and interruptions > 5


@pytest.mark.parametrize("is_open", [False, True])
def test_a_state_from_a_handler_resumes_exactly(tmp_path, is_open):
    paths = shards(tmp_path, [6, 6])
    whole = batches(paths, 4, shuffle=True, epochs=2)
    for number in range(1, 200, 3):
        found, saved, opened = [], [], loader(paths, 4, shuffle=True, epochs=2)

        def save(found=found, saved=saved, opened=opened):
            saved.append((len(found), opened.state_dict()))

        if is_open:
            opened.__enter__()
        with handler_at_call(number, save):
            for batch in opened:
                found.append(ids_of(batch))
        opened.close()
        for steps, state in saved:
            if state["epoch"] < 2:
                assert whole[:steps] + batches(paths, 4, state, shuffle=True, epochs=2) == whole
        assert found == whole and (saved or number > 60)


def test_a_close_from_a_handler_always_takes_effect(paths):
    before = set(pipeline_threads())
    for number in range(1, 150, 2):
        opened = loader(paths, 4, shuffle=True, epochs=None)
        with pytest.raises(RuntimeError, match="closed"), handler_at_call(number, opened.close):
            for _ in opened:
                pass
        assert set(pipeline_threads()) <= before


def test_a_close_from_another_thread_always_takes_effect(paths):
    before = set(pipeline_threads())
    for attempt in range(40):
        opened = loader(paths, 4, shuffle=True, epochs=None).__enter__()
        closer = threading.Timer(attempt / 2e4, opened.close)
        closer.start()
        with pytest.raises(RuntimeError, match="closed"):
            for _ in opened:
                pass
        closer.join()
        assert set(pipeline_threads()) <= before


def test_a_real_signal_can_save_the_state_while_a_read_is_stuck(paths):
    code = f"""
        import os, signal, sys, time, prefetchd
        loader = prefetchd.Loader(sys.argv[1], 8)
        def save(*_):
            print(loader.state_dict()["stints"], flush=True)
            loader.close()
        def stuck(*_):
            os.kill(os.getpid(), {signal.SIGTERM.value})
            time.sleep(1000)
        signal.signal(signal.SIGTERM, save)
        loader.features
        prefetchd.native.ext.read_block = stuck
        try:
            next(iter(loader))
        except RuntimeError as error:
            print("closed" in str(error))
    """
    assert run_script(code, paths[0]).split() == ["[]", "True"]


def test_forgotten_loaders_print_nothing(paths):
    code = """
        import os, sys, prefetchd
        os.dup2(1, 2)
        kept = []
        for number in range(60):
            batches = iter(prefetchd.Loader(sys.argv[1], 8, shuffle=True, epochs=None))
            if number % 2:
                next(batches)
            if number % 5 == 0:
                kept.append(batches)
    """
    assert run_script(code, paths[0].parent) == ""


def test_threads_that_share_an_iterator_get_each_batch_once(paths):
    parts = [[] for _ in range(3)]
    with loader(paths, 1) as opened:
        stream = iter(opened)
        threads = [threading.Thread(target=p.extend, args=[map(ids_of, stream)]) for p in parts]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(flat(flat(parts))) == list(range(600))
