"""`read_columns`: a whole source as one batch."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, cast

from ..codec.arrays import Batch
from ..codec.joining import BatchJoiner, ShapesDiffer
from ..codec.records import RECORD_OVERHEAD
from ..codec.specs import Spec
from ..errors import DataError
from ..storage.sources.base import Opener, RecordSource, SourceRecipe
from ..storage.sources.mix import Mix, Source, checked_keys
from ..storage.sources.subset import Subset
from ..threads import awaited, result_of
from .loader import Loader
from .opened_source import open_all
from .options import checked_options
from .pipeline import Pipeline

# Of a batch's records. Batches this large cost little Python, and still keep every worker busy.
_BATCH_BYTES = 2 << 20


class _AlreadyOpen(SourceRecipe):
    def __init__(self, source: RecordSource) -> None:
        self.source = source

    def _open(self, opener: Opener) -> RecordSource:
        return self.source


def read_columns(
    source: Source,
    features: Mapping[str, Spec] | None = None,
    *,
    compression: str | None = "auto",
    storage_options: Mapping[str, Any] | None = None,
) -> Batch:
    """Every record of `source` in order, as the one batch that a large enough Loader would give.

    Only the columns are held in memory. A damaged record raises, so row `n` is always record `n`.
    """
    arguments: dict[str, Any] = {"features": features, "rank": 0, "world_size": 1}
    arguments |= {"compression": compression, "storage_options": storage_options}
    options = checked_options(source, 1, **arguments)

    def open_and_size() -> tuple[Source, int, int | None]:
        if not isinstance(mix := options.source, Mix):
            [only] = open_all([options.source], [{}], options)
            return _AlreadyOpen(only), _batch_size([only]), only.quick_total()
        keys = checked_keys(mix)
        opened = open_all(mix.sources, keys, options)
        mix = Mix(map(_AlreadyOpen, opened), mix.weights, epoch_size=mix.epoch_size, keys=keys)
        return mix, _batch_size(itertools.compress(opened, mix.weights)), mix.epoch_size

    # As a Loader does, so that neither a signal handler nor an event loop is in the way.
    with awaited(open_and_size) as opening:
        source, batch_size, rows = result_of(opening)
    with Loader(source, batch_size, **arguments) as loader:
        joiner = BatchJoiner(cast(Pipeline, loader._opened()).decoder, rows or 0)
        try:
            for batch in loader:
                joiner.add(batch)
            return joiner.joined()
        except ShapesDiffer as clash:
            cause, pair = str(clash), clash.rows
    if not isinstance(source, Mix):
        # In one batch, the two records get the decoder's own error, which names the file.
        with Loader(Subset(source, pair), 2, **arguments) as loader:
            next(iter(loader))
    raise DataError(cause)


def _batch_size(sources: Iterable[RecordSource]) -> int:
    largest = max(source.sample().payload_bytes for source in sources)
    return max(1, _BATCH_BYTES // (largest + RECORD_OVERHEAD))
