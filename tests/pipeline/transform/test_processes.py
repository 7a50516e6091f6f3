"""`processes=`: the same batches and states as in threads, and the same guarantees."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

from prefetchd import DataError, Padded
from prefetchd.ipc import shared_memory
from tests.pipeline.helpers import IDS, descriptors, ids_of, loader, pipeline_threads, shards
from tests.pipeline.transform.transforms import Refusal, Switch, augment
from tests.sidecar.harness import linux_only, resources
from tests.support import comparable, eventually, flipped

# Large enough to be decoded into shared memory.
WIDE = {**IDS, "tokens": Padded("int64", 1000)}
PROJECT = str(Path(__file__).resolve().parents[3])


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return shards(tmp_path_factory.mktemp("data"), [50, 43])


@pytest.fixture(scope="module")
def started(paths):
    switch = Switch("same")
    with loader(paths, 8, features=WIDE, transform=switch, processes=2) as opened:
        yield opened, switch


@pytest.fixture
def running(started):
    """A loader of two processes at its first epoch, with these attributes on its transform."""
    opened, switch = started

    def running(mode, **attributes):
        vars(switch).update(mode=mode, **attributes)
        opened.set_epoch(0)
        return opened

    return running


def pids_of(opened):
    return {batch["pid"] for batch in opened}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def described(value):
    if isinstance(value, np.ndarray):
        items = list(map(described, value)) if value.dtype.hasobject else value.tobytes()
        return value.dtype.str, value.shape, value.flags.writeable, value.flags.aligned, items
    if isinstance(value, Mapping):
        return type(value), [(name, described(item)) for name, item in value.items()]
    return type(value), list(map(described, value)) if isinstance(value, list | tuple) else value


def test_batches_states_and_skips_are_those_of_threads(tmp_path):
    paths = shards(tmp_path, [30, 23])
    paths[0].write_bytes(flipped(paths[0].read_bytes(), 14))
    options = dict(features=WIDE, shuffle=True, remainder="pad", epochs=2, max_skipped=1)

    def history(processes):
        with loader(paths, 8, transform=augment, processes=processes, **options) as opened:
            steps = [(batch, opened.state_dict()) for batch in opened]
            opened.load_state_dict(steps[4][1])
            steps += [(batch, opened.state_dict()) for batch in opened]
        # Compared only now, after every later batch and the end of the processes.
        return [(comparable(batch), state) for batch, state in steps], len(opened.skipped)

    steps, skips = history(2)
    assert (steps, skips) == history(0) and steps[5:14] == steps[14:] and skips >= 2


def test_whatever_a_transform_returns_comes_back_equal(running, paths):
    with loader(paths, 8, features=WIDE, transform=Switch("anything")) as in_threads:
        assert described(list(running("anything"))) == described(list(in_threads))


def test_processes_last_across_epochs_and_agree_on_hashes(running):
    opened = running("identify")
    pids = pids_of(opened)
    assert len(pids - {os.getpid()}) == 2 and pids_of(opened) == pids
    assert len({batch["hash"] for batch in opened}) == 1


def test_global_generators_repeat_with_the_step_and_never_with_each_other(running):
    draws = list(running("draw"))
    assert list(running("draw")) == draws and len(set(np.ravel(draws))) == 3 * len(draws)


def test_a_transform_that_is_changed_back_after_a_failure_is_sent_again(running):
    assert len(list(running("same"))) == 12
    with pytest.raises(TypeError):
        list(running("return_none"))
    assert len(list(running("same"))) == 12


def test_a_transform_may_keep_its_batches(running):
    assert {batch["are_intact"] for batch in running("keep")} == {True}


def test_shared_memory_grows_neither_with_held_batches_nor_with_every_size(running):
    opened = running("grow")
    held = [batch["bytes"] for batch in opened]
    assert all((values == 8 * step).all() for step, values in enumerate(held))
    stats = opened.stats()["processes"]
    assert 0 < stats["shared_bytes"] < 6 * held[-1].size < sum(map(len, held))
    assert stats["count"] == 2 and stats["work_seconds"] > 0


def test_a_large_transform_is_in_shared_memory_once(paths):
    switch = Switch("same")
    switch.table = bytes(10_000_000)
    with loader(paths, 8, transform=switch, processes=2) as opened:
        assert len(list(opened)) == 12
        assert opened.stats()["processes"]["shared_bytes"] < 1.5 * len(switch.table)


def test_memory_counts_the_batches_in_the_processes(paths):
    options = dict(features={"tokens": Padded("int64", 100_000)}, transform=augment, memory="25MB")
    with loader(paths, 8, **options):
        pass
    with pytest.raises(ValueError, match="25.6 MB of batches in the processes"):
        loader(paths, 8, processes=2, **options).__enter__()


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [(KeyError, ["x"]), (Refusal, ["a", "b"]), (DataError, ["bad", "f", 3]), (SystemExit, [3])],
)
def test_an_exception_comes_in_its_turn_with_its_traceback(running, kind, arguments):
    stream = iter(running("fail", error_class=kind, error_arguments=arguments))
    assert ids_of(next(stream)) + ids_of(next(stream)) == list(range(16))
    with pytest.raises(kind) as caught:
        next(stream)
    assert "raise self.error_class(" in vars(caught.value).pop("__notes__")[0]
    assert (str(caught.value), vars(caught.value)) == (str(e := kind(*arguments)), vars(e))


@pytest.mark.parametrize(
    ("mode", "kind", "message"),
    [
        ("fail_with_a_lock", RuntimeError, "transform raised ValueError: <unlocked"),
        ("return_a_lock", TypeError, "must return something that can be pickled: .*lock"),
        ("return_none", TypeError, "returned None"),
    ],
)
def test_what_cannot_cross_is_an_error(running, mode, kind, message):
    with pytest.raises(kind, match=message):
        list(running(mode))


def test_a_death_is_an_error_and_the_next_for_goes_on(running):
    opened, ids = running("die"), []
    with pytest.raises(RuntimeError, match=r"process \d+ died of SIGKILL"):
        for batch in opened:
            ids += ids_of(batch)
    state = opened.state_dict()
    running("same").load_state_dict(state)
    assert ids + [n for batch in opened for n in ids_of(batch)] == list(range(93))


async def test_a_cancelled_wait_loses_no_batch(running):
    stream, ids = aiter(running("same")), []
    waiting = asyncio.ensure_future(anext(stream))
    await asyncio.sleep(0)
    waiting.cancel()
    async for batch in stream:
        ids += ids_of(batch)
    assert ids == list(range(93))


@linux_only
@pytest.mark.slow
def test_a_stuck_process_holds_up_no_later_for_and_closing_leaves_nothing(paths, tmp_path):
    gc.collect()
    before = descriptors(), resources(os.getpid())[2], set(pipeline_threads())
    switch = Switch("stick")
    switch.marker = marker = tmp_path / "stuck"
    with loader(paths, 8, features=WIDE, transform=switch, processes=2) as opened:
        stream = iter(opened)
        assert eventually(lambda: marker.exists() and marker.read_text())
        switch.mode = "identify"
        held = list(opened)
        switch.mode = "return_none"
        with pytest.raises(TypeError) as caught:
            list(opened)
    pids = {int(marker.read_text()), *(batch["pid"] for batch in held)}
    assert len(pids) == 2 and not any(Path(f"/proc/{pid}").exists() for pid in pids)
    assert descriptors() <= before[0] and resources(os.getpid())[2] <= before[1]
    assert set(pipeline_threads()) <= before[2] and stream and caught


def test_too_little_shared_memory_is_refused_with_both_sizes(paths, monkeypatch):
    monkeypatch.setattr(shared_memory, "available_bytes", lambda: 1000)
    with (
        loader(paths, 8, transform=augment, processes=1) as opened,
        pytest.raises(MemoryError, match=r"needs 1.05 MB of shared memory, but only 1 kB"),
    ):
        next(iter(opened))


def test_arguments_that_cannot_work_are_refused_at_once(paths, monkeypatch):
    with pytest.raises(TypeError, match="can be pickled.*lambda"):
        loader(paths, 8, transform=lambda batch, _: batch, processes=1)
    with pytest.raises(ValueError, match="processes"):
        loader(paths, 8, transform=augment, processes=-1)
    monkeypatch.setitem(sys.modules, "__main__", notebook := type(sys)("__main__"))
    exec("def step(batch, rng): return batch", vars(notebook))
    with pytest.raises(TypeError, match="pickled.*notebook"):
        loader(paths, 8, transform=notebook.step, processes=1)


def test_a_module_that_runs_its_loader_as_it_is_imported_is_refused(tmp_path, monkeypatch):
    (tmp_path / "eager.py").write_text(
        "import prefetchd\n"
        "def step(batch, rng): return batch\n"
        "rows = prefetchd.Slices({'id': [1]})\n"
        "with prefetchd.Loader(rows, 1, transform=step, processes=1) as loader: list(loader)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TypeError, match="imports eager .* that import runs the loader"):
        __import__("eager")


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_neither_a_signal_nor_a_fork_disturbs_a_start(paths, monkeypatch):
    popen, pipe = subprocess.Popen, os.pipe()

    def fork():
        if not (pid := os.fork()):
            os.read(pipe[0], 1)  # keeps whatever it has inherited
            os._exit(0)
        os.waitpid(pid, 0)

    def start(*arguments, **options):
        process = popen(*arguments, **options)
        process.terminate()
        forking.start()
        forking.join(0.05)
        return process

    forking = threading.Thread(target=fork)
    monkeypatch.setattr(subprocess, "Popen", start)
    try:
        with (
            loader(paths, 8, transform=Switch("die"), processes=1) as opened,
            pytest.raises(RuntimeError, match="died of SIGKILL"),
        ):
            list(opened)
    finally:
        os.write(pipe[1], b"x")
        forking.join()
        for end in pipe:
            os.close(end)


def test_without_a_transform_no_process_starts(paths):
    with loader(paths, 50, processes=2) as opened:
        assert len(list(opened)) == 2 and opened.stats()["processes"]["count"] == 0


def trainer(tmp_path, paths, code, **options):
    start = f"import sys; sys.path.append({PROJECT!r})\nimport os, signal, prefetchd\n"
    (path := tmp_path / "train.py").write_text(start + textwrap.dedent(code))
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    return subprocess.Popen([sys.executable, "-u", path, paths[0]], **pipes, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rest", "runs", "message"),
    [
        ("train()", 1, "would run the whole script again"),
        ("train()  # not under __main__", 2, "importing the script opens a loader"),
        ("if __name__ == '__main__':\n  def inner(b, r): return b\n  train(inner)", 2, "outside"),
    ],
)
def test_a_script_that_cannot_be_imported_is_told_why(tmp_path, paths, rest, runs, message):
    code = """
        print("top")
        def step(batch, rng):
            return batch
        def train(transform=step):
            list(prefetchd.Loader(sys.argv[1], 5, transform=transform, processes=1))
    """
    with trainer(tmp_path, paths, textwrap.dedent(code) + rest) as process:
        out, errors = process.communicate(timeout=60)
    assert out.count("top") == runs and "TypeError" in errors and message in errors


@linux_only
@pytest.mark.slow
def test_a_script_goes_on_through_a_fork_and_a_signal_until_ctrl_c(tmp_path, paths):
    code = """
        import dataclasses
        @dataclasses.dataclass
        class Result:
            pid: int
            ids: object
        def step(batch, rng):
            return Result(os.getpid(), batch["id"].repeat(1000))
        loader = prefetchd.Loader(sys.argv[1], 8, transform=step, processes=1, epochs=None)
        signal.signal(signal.SIGTERM, lambda *_: os._exit(1))  # not for the processes to run
        if __name__ == "__main__":
            signal.signal(signal.SIGINT, signal.default_int_handler)
            first = next(stream := iter(loader))
            if not os.fork():
                first.ids[:] = -1
                loader.close()
                sys.exit()
            os.wait()
            os.kill(first.pid, signal.SIGTERM)
            results = [next(stream) for _ in range(20)]
            print(first.pid, first.ids.min(), {type(each) for each in results} == {Result})
            for _ in stream:
                pass
    """
    with trainer(tmp_path, paths, code, start_new_session=True) as process:
        try:
            pid, *checks = process.stdout.readline().split()
            os.killpg(process.pid, signal.SIGINT)
            _, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert checks == ["0", "True"] and not is_running(pid)
    assert errors.count("Traceback") == 1 and errors.rstrip().endswith("KeyboardInterrupt")


@linux_only
@pytest.mark.slow
def test_a_kill_of_the_trainer_ends_a_process_that_holds_its_gil(tmp_path, paths):
    code = """
        from tests.pipeline.transform.transforms import Switch
        switch = Switch("stick")
        switch.marker = os.path.join(sys.path[0], "stuck")
        stream = iter(prefetchd.Loader(sys.argv[1], 8, transform=switch, processes=1))
        sys.stdin.readline()
        if os.fork():  # as DataLoader would. The copy outlives the trainer.
            print("forked")
        sys.stdin.readline()
    """
    marker = tmp_path / "stuck"
    with trainer(tmp_path, paths, code) as process:
        try:
            assert eventually(lambda: marker.exists() and marker.read_text())
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "forked\n"
        finally:
            process.kill()
        assert eventually(lambda: not is_running(marker.read_text()))
