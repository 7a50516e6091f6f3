"""Guarantee 8: nothing is left behind, and nothing stuck keeps the process alive."""

import gc
import os
import signal
import subprocess
import threading
import weakref

import pytest

import prefetchd
from prefetchd import DataError, Raw
from tests.pipeline.helpers import (
    descriptors,
    ids_of,
    loader,
    pipeline_threads,
    run_script,
    script,
    shards,
)
from tests.support import eventually


@pytest.fixture
def paths(tmp_path):
    return shards(tmp_path, [3000] * 3)


@pytest.fixture
async def is_clean():
    """Whether threads and descriptors are as they were before the test."""
    gc.collect()
    threads, before = set(pipeline_threads()), descriptors()
    return lambda: set(pipeline_threads()) <= threads and descriptors() <= before


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_leaving_with_early_leaves_nothing(paths, is_clean, shuffle):
    with loader(paths, 8, shuffle=shuffle, shuffle_buffer=99, epochs=None, memory="1MB") as opened:
        stream = iter(opened)
        next(stream)
        assert not is_clean()
    assert is_clean()
    with pytest.raises(RuntimeError, match="closed"):
        next(stream)
    with pytest.raises(RuntimeError, match="closed"):
        iter(opened)


def test_files_held_for_large_records_are_closed(tmp_path, is_clean):
    with prefetchd.Writer(tmp_path / "large.tfrecord") as writer:
        for _ in range(200):
            writer.write({"image": bytes(100_000)})
    features = {"image": Raw("uint8", 100_000)}
    with loader(writer.paths, 2, features=features, shuffle=True) as opened:
        next(stream := iter(opened))
    assert is_clean() and stream


async def test_leaving_async_with_leaves_nothing(paths, is_clean):
    async with loader(paths, 8, epochs=None) as opened:
        async for _ in opened:
            break
    assert is_clean()


def test_a_forgotten_loader_cleans_up(paths, is_clean):
    for _ in loader(paths, 8, epochs=None):
        break
    assert is_clean()


def test_a_forgotten_loader_that_failed_cleans_up(paths, is_clean):
    paths[1].write_bytes(paths[1].read_bytes()[:-1])
    with pytest.raises(DataError):
        for _ in loader(paths, 8):
            pass
    assert eventually(is_clean)


def test_break_frees_the_prefetched_batches_without_a_collection(paths):
    made = []
    gc.disable()
    try:
        with loader(paths, 8, transform=lambda b, _: made.append(weakref.ref(b["id"])) or b) as it:
            next(stream := iter(it))
            assert eventually(lambda: len(made) > 2)
            del stream
            assert eventually(lambda: all(ref() is None for ref in made))
    finally:
        gc.enable()


@pytest.mark.parametrize("ending", ["whole", "break", "before the start", "failing after the end"])
def test_a_closed_loader_is_freed_without_a_collection(paths, ending):
    """Its blocks, batches and shared memory would otherwise wait for the garbage collector."""
    entered, release = threading.Event(), threading.Event()

    def fail(*_):
        entered.set()
        release.wait()
        raise ValueError

    gc.disable()
    try:
        transform, epochs = fail if "failing" in ending else None, 1 if ending == "whole" else None
        with loader(paths, 3000, transform=transform, epochs=epochs) as opened:
            stream = iter(opened)
            engine = opened._pipeline._engine
            if ending == "whole":
                list(stream)
            elif ending == "break":
                next(stream)
            elif ending == "before the start":  # of a second `for`, while the loop is held up
                engine.call_soon(lambda: (entered.set(), release.wait()))
                entered.wait()
                stream = iter(opened)
            else:
                entered.wait()
            del stream
            release.set()
        engine = weakref.ref(engine)
        del opened
        assert eventually(lambda: engine() is None)
    finally:
        gc.enable()


def test_with_opens_a_closed_loader_again(paths):
    reused = loader(paths, 9000, shuffle=True)
    orders = []
    for _ in range(2):
        with reused:
            orders += map(ids_of, reused)
    assert sorted(orders[0]) == sorted(orders[1]) and orders[0] != orders[1]


def test_close_wakes_a_waiting_thread(paths):
    entered, release = threading.Event(), threading.Event()
    opened = loader(paths, 8, transform=lambda batch, _: (entered.set(), release.wait()))
    closer = threading.Thread(target=lambda: (entered.wait(), opened.close()))
    closer.start()
    with pytest.raises(RuntimeError, match="closed"):
        next(iter(opened))
    release.set()
    closer.join()


STUCK = """
    import asyncio, os, sys, time, prefetchd
    def forever(*_):
        os.write(1, b"stuck\\n")
        time.sleep(1000)
    stage, style = sys.argv[2:]
    loader = prefetchd.Loader(sys.argv[1], 8, transform=forever if stage == "transform" else None)
    loader.features
    if stage == "read":
        os.preadv = prefetchd.native.ext.read_block = forever
    async def main():
        async with loader:
            async for _ in loader:
                pass
    if style == "async":
        asyncio.run(main())
    elif style == "with":
        with loader:
            next(iter(loader))
    else:
        next(iter(loader))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "style"), [("read", "bare"), ("transform", "with"), ("read", "async")]
)
def test_ctrl_c_ends_the_process_while_a_stage_is_stuck(paths, stage, style):
    with subprocess.Popen(
        script(STUCK, paths[0], stage, style),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == b"stuck\n"
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert errors.rstrip().endswith(b"KeyboardInterrupt")


def test_exit_in_the_middle_of_a_for_is_silent(paths):
    code = """
        import sys, prefetchd
        stream = iter(prefetchd.Loader(sys.argv[1], 8, epochs=None))
        next(stream)
    """
    done = subprocess.run(
        script(code, paths[0]), capture_output=True, env=os.environ | {"PYTHONDEVMODE": "1"}
    )
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.slow
def test_after_fork_the_old_loader_raises_and_a_new_one_works(paths):
    code = """
        import os, sys, prefetchd
        loader = prefetchd.Loader(sys.argv[1], 8)
        stream = iter(loader)
        next(stream)
        if not os.fork():
            for use in (lambda: next(stream), lambda: iter(loader)):
                try:
                    use()
                except RuntimeError as error:
                    print("fork" in str(error))
            loader.close()
            print(sum(1 for _ in prefetchd.Loader(sys.argv[1], 8)))
            sys.exit()
        print(os.wait()[1], sum(1 for _ in stream))
    """
    assert run_script(code, paths[0]).split() == ["True", "True", "375", "0", "374"]
