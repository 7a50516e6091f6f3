"""Tokens a second from `Packed`, against the plain `tokens` workload and Grain's packing.

The documents' lengths are log-normal, with a median of 300, and the rows have 2,048 tokens. Padding
does not count. Each case runs in a fresh process, and Grain's run only if it is installed.
"""

import contextlib
import functools
import importlib.util
import itertools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import prefetchd
from prefetchd.machine import usable_cores

from . import loaders
from .measure import in_fresh_process, parser_for, print_row, short
from .workloads import SHARDS, WORKLOADS, write

LENGTH, DOCUMENTS, MEDIAN, SIGMA = 2048, 200_000, 300, 1.0

_PLAIN = WORKLOADS["tokens"]
_PLAIN_LENGTH = 512
# A batch and the shuffle buffer hold as many tokens as in the plain workload.
_BATCH_SIZE = _PLAIN.batch_size * _PLAIN_LENGTH // LENGTH
_SHUFFLE_BUFFER = _PLAIN.shuffle_buffer * _PLAIN_LENGTH // LENGTH
_GRAIN_BINS, _GRAIN_PARSED_AT_ONCE, _GRAIN_BATCHES = 128, 256, 64

# The best tokens a second, and the share of the rows that they fill.
Result = tuple[float, float]


def _lengths() -> Any:
    lengths = np.random.default_rng(0).lognormal(np.log(MEDIAN), SIGMA, DOCUMENTS)
    return lengths.astype(np.int64).clip(1, LENGTH)


def _documents(root: Path) -> list[str]:
    """Their tokens are drawn like those of the plain workload, so none is 0."""
    paths = [f"{root}/documents/documents-{n:05}-of-{SHARDS:05}.tfrecord" for n in range(SHARDS)]
    if not all(Path(path).exists() for path in paths):
        rng = np.random.default_rng(1)
        labels = np.split(np.arange(DOCUMENTS), SHARDS)
        for path, label, lengths in zip(paths, labels, np.split(_lengths(), SHARDS), strict=True):
            ids = np.power(50_000.0, rng.random(lengths.sum())).astype(np.int64)
            with prefetchd.Writer(path) as writer:
                offsets = np.concatenate([[0], lengths.cumsum()])
                writer.write_batch({"ids": ids, "ids_offsets": offsets, "label": label})
    return paths


def _best_rate(run: Callable[[], int], rounds: int) -> float:
    rates = []
    for _ in range(rounds):
        start = time.perf_counter()
        rates.append(run() / (time.perf_counter() - start))
    return max(rates)


def _plain(root: Path) -> Result:
    options = {"shuffle": True, "shuffle_buffer": _PLAIN.shuffle_buffer}
    paths, features = write("tokens", root), _PLAIN.features()
    with prefetchd.Loader(paths, _PLAIN.batch_size, features=features, **options) as loader:
        return _best_rate(lambda: sum(batch["ids"].size for batch in loader), rounds=5), 1.0


def _packed(root: Path, whole: bool, shuffle: Any = True) -> Result:
    source = prefetchd.Packed(_documents(root), "ids", LENGTH, whole=whole)
    options = {"shuffle": shuffle, "shuffle_buffer": _SHUFFLE_BUFFER}
    with prefetchd.Loader(source, _BATCH_SIZE, **options) as loader:
        counts = [(np.count_nonzero(batch["ids"]), batch["ids"].size) for batch in loader]
        tokens, places = np.sum(counts, axis=0).tolist()
        if tokens != _lengths().sum():
            raise AssertionError("a token was lost or repeated")
        rate = _best_rate(lambda: sum(b["ids"].size for b in loader), 5 if shuffle is True else 1)
    return rate * tokens / places, tokens / places


class _GrainDocuments:
    """Parses many records at once with TensorFlow, and gives Grain each as an element."""

    max_fan_out = _GRAIN_PARSED_AT_ONCE

    def __init__(self) -> None:
        self._parse = loaders.GrainParser(_PLAIN._replace(specs=self._specs))

    @staticmethod
    def _specs() -> dict[str, Any]:
        return {"ids": prefetchd.Ragged("int64")}

    def flat_map(self, payloads: list[bytes]) -> list[dict[str, Any]]:
        values, offsets = self._parse(payloads)["ids"]
        return [{"ids": values[start:stop]} for start, stop in itertools.pairwise(offsets.tolist())]


def _grain(root: Path, whole: bool) -> Result:
    """The faster of one process, and one for each core."""
    import grain
    from absl import flags
    from grain import experimental

    flags.FLAGS.mark_as_parsed()

    def records_of(path: str) -> Any:
        records = experimental.TFRecordIterDataset(path)
        window = _PLAIN.shuffle_buffer // usable_cores()
        shuffled = experimental.WindowShuffleIterDataset(records, window_size=window, seed=0)
        return shuffled.batch(_GRAIN_PARSED_AT_ONCE, batch_fn=list)

    files = grain.MapDataset.source(_documents(root)).repeat().map(records_of)
    data = experimental.InterleaveIterDataset(files, cycle_length=1, iter_buffer_size=4)
    data = experimental.FlatMapIterDataset(data, _GrainDocuments())
    shape = {"length_struct": {"ids": LENGTH}}
    if whole:
        data = experimental.FirstFitPackIterDataset(data, num_packing_bins=_GRAIN_BINS, **shape)
    else:
        data = experimental.ConcatThenSplitIterDataset(data, **shape)
    data = data.batch(_BATCH_SIZE)
    in_processes = data.mp_prefetch(grain.MultiprocessingOptions(min(SHARDS, usable_cores()), 4))

    def result(batches: Any) -> Result:
        def run() -> int:
            some = itertools.islice(batches, _GRAIN_BATCHES)
            return sum(int(np.count_nonzero(batch["ids"])) for batch in some)

        return _best_rate(run, rounds=5), run() / (_GRAIN_BATCHES * _BATCH_SIZE * LENGTH)

    # The processes go first, since a parser that has been used cannot be pickled.
    with contextlib.closing(iter(in_processes)) as batches:
        found = result(batches)
    return max(found, result(iter(data)))


CASES: dict[str, Callable[[Path], Result]] = {
    "plain": _plain,
    "joined": functools.partial(_packed, whole=False),
    "whole": functools.partial(_packed, whole=True),
    "joined, global": functools.partial(_packed, whole=False, shuffle="global"),
    "whole, global": functools.partial(_packed, whole=True, shuffle="global"),
    "Grain joined": functools.partial(_grain, whole=False),
    "Grain whole": functools.partial(_grain, whole=True),
}
_TITLES = {
    "plain": "The `tokens` workload, with no packing",
    "joined": "`Packed`",
    "whole": "`Packed(whole=True)`",
    "joined, global": '`Packed`, with `shuffle="global"`',
    "whole, global": '`Packed(whole=True)`, with `shuffle="global"`',
    "Grain joined": "Grain's concat-then-split",
    "Grain whole": f"Grain's first-fit, with {_GRAIN_BINS} bins",
}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--case", choices=CASES, help="run only this one, and print JSON")
    given = parser.parse_args()
    if given.case:
        print(json.dumps(CASES[given.case](given.data)))
        return
    write("tokens", given.data)
    _documents(given.data)
    names = [n for n in CASES if "Grain" not in n or importlib.util.find_spec("grain")]
    found = {
        name: in_fresh_process("benchmarks.packing", "--data", given.data, "--case", name)
        for name in names
    }
    print_row(f"Rows of {LENGTH:,}", "tokens/s", "Rows filled", "x Grain", is_header=True)
    for name, (rate, fill) in found.items():
        peer = found.get(f"Grain {name.partition(',')[0]}")
        ratio = f"{rate / peer[0]:.1f}" if peer else "-"
        print_row(_TITLES[name], short(rate), f"{fill:.1%}", ratio)


if __name__ == "__main__":
    main()
