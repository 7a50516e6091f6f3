"""`Steps`: a row for each step of each record."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from ...codec.arrays import Allocator, Array
from ...codec.decoder import Decoder
from ...codec.episodes.decoder import StepDecoder
from ...codec.episodes.locating import StepLocator
from ...codec.records import Records
from ...codec.specs import FeatureList, Features, Spec, Window
from ...errors import DataError
from ...order.pieces import Pieces
from .base import Opener, RecordSource
from .lengths import Lengths, open_lengths
from .mix import Source
from .reprs import as_call
from .rows import RowRecipe, RowSource


class Steps(RowRecipe):
    """A row for each step of each record of `source`, as for the frames of robot episodes.

    `source` is TFRecord files, a `TFDS`, or a `Subset` of those. `key` is a feature or a feature
    list with one value for each step. A `Window` reads the steps around a row's own, and any other
    spec gives the record's value in each of its rows.
    """

    def __init__(self, source: Source, key: str = "steps/is_first") -> None:
        super().__init__(source, key)

    def __repr__(self) -> str:
        return as_call(self, self.source, self.key)

    def _open(self, opener: Opener) -> RecordSource:
        return StepSource(open_lengths(opener, self.source, self.key))


class StepSource(RowSource):
    def __init__(self, lengths: Lengths) -> None:
        super().__init__(lengths, lengths.totals)
        self._locator: StepLocator | None = None

    def describe(self) -> tuple[str, bytes]:
        return f"{self.total()} steps", self.lengths.digest()

    def pieces_of(self, inner_file: int, rows: Array) -> Pieces:
        records, steps = self.lengths.locate(inner_file, rows)
        first = records.item(0)
        lengths = self.lengths.of_file(inner_file, first, records.item(-1) + 1)[records - first]
        return Pieces(np.arange(len(rows) + 1), records, steps, np.ones_like(steps), lengths)

    def make_rows(
        self, records: Records, pieces: Pieces, allocator: Allocator
    ) -> tuple[Records, dict[int, DataError]]:
        assert self._locator
        faults, lengths = (
            self.faults_among(records, pieces),
            pieces.lengths_of_records(len(records)),
        )
        return self._locator.locate(records, lengths, pieces.records, pieces.starts, faults), faults

    def default_features(self, find: Callable[[], tuple[Features, bool]]) -> tuple[Features, bool]:
        """The lists that lie in the key's folder, such as `steps/`, give the row's own step."""
        features, inferred = find()
        folder, slash, _ = self.lengths.key.partition("/")
        prefix = f"{folder}/" if slash else "steps/"
        return {name: _of_a_step(name, spec, prefix) for name, spec in features.items()}, inferred

    def provide(self, features: Features) -> None:
        super().provide(features)
        self._locator = StepLocator(Decoder(features).columns, self.lengths.key)

    def decoder(
        self,
        sources: Sequence[RecordSource],
        features: Features,
        pad_to: int | None,
        inferred: bool,
    ) -> Decoder:
        has_records = not all(source.row_maker() for source in sources)
        return StepDecoder(features, pad_to, inferred, has_records)


def _of_a_step(name: str, spec: Spec, prefix: str) -> Spec:
    if not isinstance(spec, FeatureList) or not (spec.key or name).startswith(prefix):
        return spec
    step = dataclasses.replace(spec.spec, key=None)
    return Window(step, allow_missing=spec.allow_missing, key=spec.key)
