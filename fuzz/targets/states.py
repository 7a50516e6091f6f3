"""A Loader's saved state. An input is a byte that picks the loader, and then JSON."""

import itertools
import json

from prefetchd import DataError, Fixed, Loader
from tests.support import environment, numbered, write_file

from ..scratch import scratch

_RECORDS = 30
_OPTIONS = [
    {},
    {"shuffle": True, "shuffle_buffer": 8},
    {"shuffle": "global"},
    {"shuffle": True, "rank": 1, "world_size": 2, "remainder": "pad"},
]


def seeds(rng):
    for number in range(len(_OPTIONS)):
        with environment(PREFETCHD_CACHE_DIR=str(scratch("cache"))), _loader(number) as loader:
            states = [loader.state_dict() for _ in loader]
        yield from (bytes([number]) + json.dumps(state).encode() for state in states[::3])


def check(data):
    try:
        state = json.loads(data[1:])
    except (ValueError, RecursionError):
        return
    with environment(PREFETCHD_CACHE_DIR=str(scratch("cache"))), _loader(data[0]) as loader:
        try:
            loader.load_state_dict(state)
        except (TypeError, ValueError):
            return
        try:
            for batch in itertools.islice(loader, 3):
                assert all(0 <= number < _RECORDS for number in batch["id"].tolist())
        except (DataError, ValueError):
            return  # a mark that is well formed shows itself false only when it is used
        json.dumps(loader.state_dict())


def _loader(number):
    paths = [scratch("states") / f"{first}.tfrecord" for first in range(0, _RECORDS, 10)]
    for path in paths:
        if not path.exists():
            write_file(path, numbered(10, int(path.stem)))
    options = _OPTIONS[number % len(_OPTIONS)]
    return Loader(paths, 4, features={"id": Fixed("int64")}, epochs=2, strategy="serial", **options)
