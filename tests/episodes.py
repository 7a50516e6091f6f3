"""Episodes whose every value follows from its step's `id`, so that any row can be checked."""

import numpy as np

from prefetchd import Fixed, Window
from tests.support import example, floats, ints, steps, strings, write_file

EPISODE_IDS = 1000  # an episode's steps count up from its number times this
HISTORY, FUTURE = [-2, 0], [0, 1, 2, 5]
STEP_IDS = {"id": Window(Fixed("int64"), key="steps/id")}
WINDOWS = {
    **STEP_IDS,
    "text": Window(Fixed("bytes"), HISTORY, key="steps/text"),
    "action": Window(Fixed("float32", (2,), key="steps/action"), FUTURE),
    "next": Window(Fixed("int64", (2,)), 1, key="steps/pair"),
    "length": Fixed("int64"),
}


def ids_in(number, length):
    return list(range(number * EPISODE_IDS, number * EPISODE_IDS + length))


def text_of(step_id):
    return b"%d" % step_id * (1 + step_id % 5)


def episode(number, length, as_lists=False, **more):
    """As RLDS stores it, or with feature lists. `more` are plain features."""
    of_a_step = {
        "steps/is_first": (ints, lambda n: [int(n % EPISODE_IDS == 0)]),
        "steps/id": (ints, lambda n: [n]),
        "steps/text": (strings, lambda n: [text_of(n)]),
        "steps/action": (floats, lambda n: [n, -n]),
        "steps/pair": (ints, lambda n: [-n, n << (n % 40)]),
    }
    ids, stored = ids_in(number, length), {}
    for key, (kind, values) in of_a_step.items():
        if as_lists:
            stored[key] = steps(*(kind(*values(n)) for n in ids))
        else:
            stored[key] = kind(*(value for n in ids for value in values(n)))
    plain = {"length": ints(length), **more}
    return example(stored, **plain) if as_lists else example(**(stored | plain))


def write_episodes(folder, lengths, compression=None, as_lists=False, first=0):
    """A file for each list of `lengths`. Returns their paths, and the ids in each episode."""
    paths, ids, number = [], [], first
    for at, of_file in enumerate(lengths):
        numbered = list(enumerate(of_file, number))
        payloads = [episode(*each, as_lists) for each in numbered]
        paths.append(write_file(folder / f"{at:05}.tfrecord", payloads, compression))
        ids.append([ids_in(*each) for each in numbered])
        number += len(of_file)
    return paths, ids


def check_windows(batch):
    """That each of `WINDOWS` is what its row's id calls for."""
    rows = batch.get("valid", slice(None))
    own, lengths = batch["id"][rows, None], batch["length"][rows, None]
    first = own - own % EPISODE_IDS

    def around(offsets):
        near = np.clip(own + offsets, first, first + lengths - 1)
        return near, near == own + offsets

    near, is_valid = around(HISTORY)
    assert batch["text"][rows].tolist() == [list(map(text_of, row)) for row in near.tolist()]
    assert np.array_equal(batch["text_valid"][rows], is_valid)
    near, is_valid = around(FUTURE)
    assert np.array_equal(batch["action"][rows], np.stack([near, -near], axis=2))
    assert np.array_equal(batch["action_valid"][rows], is_valid)
    near, _ = around([1])
    assert np.array_equal(batch["next"][rows], np.hstack([-near, near << (near % 40)]))
    assert "next_valid" not in batch
