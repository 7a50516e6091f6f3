"""The cache's entries for lengths, and for values derived from them.

An input is a whole entry, or else a header and a table, which are given the right CRCs.
"""

import contextlib
import functools

import numpy as np

from prefetchd import DataError
from prefetchd.storage.sources.lengths import open_lengths
from prefetchd.storage.sources.opening import SourceOpener
from tests.support import environment, example, ints, write_file

from ..forging import forged, recipe_for
from ..scratch import put, scratch

_SIZES = [3, 0, -1, 200, 1]


def seeds(rng):
    entries = _sound_entries()
    yield from (entry for entry in entries.values() if not entry.startswith(b"PFDINDEX"))
    [entry] = [entry for entry in entries.values() if entry.startswith(b"PFDLENGS")]
    header, table = entry[24 : -4 * len(_SIZES)], entry[-4 * len(_SIZES) :]
    yield recipe_for(header, table)


def check(data):
    if is_forged := not data.startswith(b"PFD"):
        data = forged(b"PFDLENGS", data)
    magic = b"PFDDERIV" if data.startswith(b"PFDD") else b"PFDLENGS"
    for path, entry in _sound_entries().items():
        put(path, data if entry.startswith(magic) else entry)
    with contextlib.suppress(*[DataError] * is_forged):
        lengths, doubled = _opened()
        found = lengths.of_file(0)
        assert len(found) == len(_SIZES)
        assert found.clip(0).sum() == lengths.totals[0]
        assert is_forged or (found.tolist(), doubled) == (_SIZES, [408])
        for record in np.flatnonzero(found < 0).tolist():
            assert lengths.fault(0, record).record == record
        if total := int(lengths.totals[0]):
            [record], [place] = lengths.locate(0, np.array([total - 1]))
            assert place == found[record] - 1


def _opened():
    with environment(PREFETCHD_CACHE_DIR=str(scratch("lengths") / "cache")):
        lengths = open_lengths(SourceOpener("auto", None), scratch("lengths") / "data", "x")
    return lengths, lengths.derived("doubled", lambda _, some: 2 * int(some.clip(0).sum()))


@functools.cache
def _sound_entries():
    payloads = [example(x=ints(*range(size))) if size >= 0 else example() for size in _SIZES]
    write_file(scratch("lengths") / "data", payloads)
    _opened()
    return {path: path.read_bytes() for path in scratch("lengths").glob("cache/*/*.prefetchd")}
