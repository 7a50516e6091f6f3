"""Data sets of numbered records, and ways to look at what a Loader gives."""

import itertools
import json
import os
import subprocess
import sys
import textwrap
import threading

from prefetchd import Fixed, Loader, Padded
from tests.support import example, ints, write_file

IDS = {"id": Fixed("int64")}
TOKENS = {**IDS, "tokens": Padded("int64")}


def record(number):
    return example(id=ints(number), tokens=ints(*[1] * (1 + number * 7 % 13)))


def shards(folder, sizes, compression=None, first=0):
    """Files whose `id` counts up from `first`, with no metadata."""
    starts = list(itertools.accumulate([first, *sizes]))
    return [
        write_file(folder / f"{at:05}.tfrecord", map(record, range(start, stop)), compression)
        for at, (start, stop) in enumerate(itertools.pairwise(starts))
    ]


def loader(source, batch_size, **options):
    return Loader(source, batch_size, **{"features": IDS, **options})


def ids_of(batch):
    return (batch["id"][batch["valid"]] if "valid" in batch else batch["id"]).tolist()


def batches(source, batch_size, state=None, **options):
    with loader(source, batch_size, **options) as opened:
        if state:
            opened.load_state_dict(state)
        return [ids_of(batch) for batch in opened]


def with_states(source, batch_size, state=None, **options):
    """The batches, and the state before the first and after each, as JSON would keep them."""
    with loader(source, batch_size, **options) as opened:
        if state:
            opened.load_state_dict(state)
        found, states = [], [opened.state_dict()]
        for batch in opened:
            found.append(ids_of(batch))
            states.append(opened.state_dict())
        return found, json.loads(json.dumps(states))


def flat(nested):
    return [item for inner in nested for item in inner]


def pipeline_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("prefetchd")]


def descriptors():
    return len(os.listdir("/dev/fd"))


def script(code, *args):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]


def run_script(code, *args):
    done = subprocess.run(script(code, *args), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout
