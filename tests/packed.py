"""Documents to pack, and a model of `Packed` that keeps its rows as lists of values."""

import json

import numpy as np

from prefetchd import (
    Loader,
)
from prefetchd.order import packing
from tests.pipeline.helpers import flat
from tests.support import (
    example,
    ints,
    write_file,
)

COLUMNS = ("tokens", "segment_ids", "positions")


def documents(lengths, first=1):
    """Each value is different, and none is 0."""
    ends = np.cumsum([first, *lengths]).tolist()
    return [list(range(start, stop)) for start, stop in zip(ends, ends[1:], strict=False)]


def stored(path, docs, compression=None):
    return write_file(path, [example(tokens=ints(*doc)) for doc in docs], compression)


def model(docs, length, whole=False):
    """One file's rows, each as its list of segments."""
    if whole:
        docs = [doc[:length] for doc in docs]
        owners = packing.arranged(np.array([len(doc) for doc in docs]), length).rows
        found = [[] for _ in range(owners.max(initial=-1) + 1)]
        for doc, row in zip(docs, owners, strict=True):
            if doc:
                found[row].append(doc)
        return found
    found, room = [], 0
    for doc in docs:
        while doc:
            if not room:
                found, room = [*found, []], length
            found[-1].append(doc[:room])
            doc, room = doc[room:], room - len(found[-1][-1])
    return found


def as_columns(segments, length, lost=()):
    """A row's values, segment ids and positions. The `lost` values are padding."""
    cells, number = [], 0
    for segment in segments:
        number += segment[0] not in lost
        cells += [(0, 0, 0) if v in lost else (v, number, at) for at, v in enumerate(segment)]
    return tuple(zip(*cells, *[(0, 0, 0)] * (length - len(cells)), strict=True))


def expected(docs, length, whole=False, lost=()):
    return [as_columns(row, length, lost) for row in model(docs, length, whole)]


def rows_of(batch):
    found = list(zip(*(map(tuple, batch[name].tolist()) for name in COLUMNS), strict=True))
    valid = batch.get("valid", [True] * len(found))
    assert not any(flat(flat(row for row, real in zip(found, valid, strict=True) if not real)))
    return [row for row, real in zip(found, valid, strict=True) if real]


def run(source, batch_size=4, state=None, **options):
    """Each batch's rows, and the state after it."""
    with Loader(source, batch_size, **options) as loader:
        if state:
            loader.load_state_dict(json.loads(state))
        found = [(rows_of(batch), json.dumps(loader.state_dict())) for batch in loader]
        assert state or len(found) == len(loader)
    return [some for some, _ in found], [state for _, state in found]


def read(source, **options):
    return flat(run(source, **options)[0])


def one_batch(source, **options):
    with Loader(source, 1000, **options) as loader:
        [batch] = loader
        return batch, loader.stats()["skipped"]
