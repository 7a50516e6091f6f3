"""`Packed`: rows of one length, filled with the values of records of any length."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from ...arguments import whole_number
from ...codec.arrays import Allocator, Array
from ...codec.columns.segments import SEGMENT_COLUMNS, packed_columns
from ...codec.decoder import Decoder
from ...codec.packed_rows import RowPacker
from ...codec.records import Records
from ...codec.specs import Features, Fixed, Padded, Ragged, step_of
from ...errors import DataError, printable
from ...order.pieces import Pieces
from ..index.length_file import LACKS_KEY
from .base import Opener, RecordSource, Sample
from .lengths import Lengths, open_lengths
from .mix import Source
from .packed_layouts import JoinedLayout, WholeLayout
from .reprs import as_call
from .rows import RowRecipe, RowSource

logger = logging.getLogger("prefetchd")

MAX_LENGTH = 1 << 24


class Packed(RowRecipe):
    """Rows of `length` values of the feature `key`, with `segment_ids` and `positions`.

    Each file's records are joined in order and cut, so only a file's last row is padded. With
    `whole`, no record is cut, and rows are filled from nearby records. A longer record is then an
    error, unless `truncate` keeps its first `length` values.
    """

    def __init__(
        self, source: Source, key: str, length: int, *, whole: bool = False, truncate: bool = False
    ) -> None:
        super().__init__(source, key)
        self.length = whole_number(length, "length", 1, MAX_LENGTH)
        for name, flag in (("whole", whole), ("truncate", truncate)):
            if flag not in (False, True):
                raise TypeError(f"{name} must be True or False, not {flag!r:.80}")
        self.whole, self.truncate = bool(whole), bool(truncate)

    def __repr__(self) -> str:
        return as_call(
            self, self.source, self.key, self.length, whole=self.whole, truncate=self.truncate
        )

    def _open(self, opener: Opener) -> RecordSource:
        lengths = open_lengths(opener, self.source, self.key)
        if lengths.in_lists:
            raise ValueError(f"Packed needs a plain feature, but {self.key!r} is a feature list")
        if lengths.lacking.any():
            path, record = lengths.origin(*lengths.first_lacking())
            logger.warning(
                "%d of the %d records have no feature %r, so they give Packed no values; the "
                "first is record %d of %s",
                *(lengths.lacking.sum(), lengths.records.sum(), self.key, record, printable(path)),
            )
        if not self.whole:
            return PackedRows(JoinedLayout(lengths, self.length))
        too_long = self._first_too_long(lengths)
        if too_long and not self.truncate:
            path, record, size = too_long
            cause = (
                f"it holds {size} values, more than the length of {self.length}, and the longest "
                f"record holds {lengths.longest.max()}; raise the length, pass truncate=True, or "
                "leave out whole=True"
            )
            raise DataError(cause, path, record, feature=self.key)
        layout = WholeLayout(lengths, self.length)
        if too_long:
            logger.warning(
                "truncate leaves out %d of the %d values of %r, from the ends of %d records that "
                "are longer than %d; the first is record %d of %s",
                *(layout.cut_values, lengths.totals.sum(), self.key, layout.cut_records),
                *(self.length, too_long[1], printable(too_long[0])),
            )
        return PackedRows(layout)

    def _first_too_long(self, lengths: Lengths) -> tuple[str, int, int] | None:
        """Its path, its number and its length."""
        for file in np.flatnonzero(lengths.longest > self.length).tolist():
            sizes = lengths.of_file(file)
            record = int((sizes > self.length).argmax())
            return *lengths.origin(file, record), sizes.item(record)
        return None


class PackedRows(RowSource):
    def __init__(self, layout: JoinedLayout | WholeLayout) -> None:
        super().__init__(layout.lengths, layout.counts)
        self.open_rows = layout.open_rows
        self.row_length = layout.row_length
        self._layout = layout
        self._packer: RowPacker | None = None

    def describe(self) -> tuple[str, bytes]:
        how = "whole records" if isinstance(self._layout, WholeLayout) else "joined records"
        return f"{self.total()} rows of {self.row_length} from {how}", self.lengths.digest()

    def sample(self, with_keys: bool = False) -> Sample:
        sample = super().sample(with_keys)
        rows = min(self._layout.rows_filled_together, int(self._counts.max(initial=0)))
        return sample._replace(unfinished_bytes=rows * sample.payload_bytes)

    def pieces_of(self, inner_file: int, rows: Array) -> Pieces:
        return self._layout.pieces_of(inner_file, rows)

    def make_rows(
        self, records: Records, pieces: Pieces, allocator: Allocator
    ) -> tuple[Records, dict[int, DataError]]:
        def check_lengths(found: Array) -> dict[int, DataError]:
            return self.faults_among(records, pieces, found)

        assert self._packer
        table = np.column_stack([pieces.records, pieces.starts, pieces.counts])
        return self._packer.pack(records, table, pieces.edges, check_lengths, allocator)

    def default_features(self, find: Callable[[], tuple[Features, bool]]) -> tuple[Features, bool]:
        key = self.lengths.key
        specs = (spec for name, spec in find()[0].items() if (spec.key or name) == key)
        spec = next(specs, Ragged("int64"))
        spec = step_of(spec)
        if isinstance(spec, Fixed | Ragged | Padded) and (
            spec.dtype != "bytes" or self.lengths.longest.max() > 1
        ):
            return {key: Ragged(spec.dtype, wrap=spec.wrap)}, False
        raise ValueError(
            f"Packed needs a list of values, but {key!r} holds encoded bytes or text; write a copy "
            "that has each token as a number, as a Writer stores a list or an array"
        )

    def provide(self, features: Features) -> None:
        for name, spec in features.items():
            if name in SEGMENT_COLUMNS:
                raise ValueError(
                    f"Packed adds a column named {name!r}; in features=, give the stored feature "
                    "another name, and its stored name as key="
                )
            if not isinstance(spec, Ragged):
                raise TypeError(f"Packed needs Ragged specs, but {name!r} is {spec!r:.80}")
        super().provide(features)
        self._packer = RowPacker(features, self.lengths.key, self.row_length)

    def decoder(
        self,
        sources: Sequence[RecordSource],
        features: Features,
        pad_to: int | None,
        inferred: bool,
    ) -> Decoder:
        return Decoder(features, pad_to, columns=packed_columns(features, self.row_length))

    def _marked(self, inner_file: int) -> Array:
        """A record without the feature is empty, as `Ragged` has it."""
        return np.flatnonzero(self.lengths.of_file(inner_file) < LACKS_KEY)


def check_packed_alike(sources: dict[int, RecordSource]) -> None:
    """A batch has one shape. `sources` are those of a Mix, by their numbers."""
    makers = {number: source.row_maker() for number, source in sources.items()}
    lengths = {n: each.row_length for n, each in makers.items() if isinstance(each, PackedRows)}
    if not lengths:
        return
    first, length = next(iter(lengths.items()))
    for number in sources:
        if number not in lengths:
            raise ValueError(
                f"source {first} of the Mix is Packed, but source {number} is not; all must be, "
                f"so wrap it in Packed(source, key, {length})"
            )
        if lengths[number] != length:
            raise ValueError(
                f"source {first} of the Mix has rows of {length} values, but source {number} has "
                f"rows of {lengths[number]}; give every Packed the same length"
            )
