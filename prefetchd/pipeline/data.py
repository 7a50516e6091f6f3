"""A loader's source, opened: its data sets, their features, and what they will ask of memory."""

import difflib
import hashlib
import logging
import math

from ..codec.decoder import Decoder, list_keys
from ..storage.sources.base import Dataset, Sample
from ..storage.sources.inference import settle_features
from ..storage.sources.mix import Mix
from ..storage.sources.opening import open_dataset
from ..storage.sources.tfrecords import TFRecords
from ..storage.tfrecord.shard import Shard
from . import buckets
from .budget import BUCKETS, Demand
from .mixing import Blend
from .options import Options

logger = logging.getLogger("prefetchd")

# A saved order depends on these.
_WINDOW_BYTES, _LEAST_WINDOW_BATCHES = 32 << 20, 5
_MOST_LANES, _MOST_LANES_OF_A_MIX = 8, 16

_MOST_FILES_GLANCED_AT = 64
_PACKED = ("gzip", "zlib")


class Data:
    def __init__(self, options: Options) -> None:
        self._options = options
        mix = options.source if isinstance(options.source, Mix) else None
        sources, weights = (mix.sources, mix.weights) if mix else ([options.source], [1.0])
        opened = [open_dataset(s, options.compression, options.storage_options) for s in sources]
        self.datasets = [data for data, weight in zip(opened, weights, strict=True) if weight]
        drawn = [weight for weight in weights if weight]
        self.fractions = [weight / math.fsum(drawn) for weight in drawn]
        self.blend = Blend(drawn) if mix else None
        self.is_remote = any(dataset.is_remote for dataset in self.datasets)
        self.has_pipe = any(shard.file.is_pipe for shard in self._shards())
        if self.has_pipe and options.epochs != 1:
            raise ValueError("a pipe can be read only once, so epochs must be 1")
        if options.shuffle == "global":
            for dataset in self.datasets:
                dataset.prepare_picks()
        self.decoder: Decoder = options.decoder(*settle_features(self.datasets, options.features))
        self.samples = [self._sample(dataset) for dataset in self.datasets]
        self.record_bytes = math.ceil(
            sum(s.record_bytes * part for s, part in zip(self.samples, self.fractions, strict=True))
        )
        self.only_picks = options.shuffle == "global" or not self._files()
        # One rank streams its files as they come, and needs no counts.
        self.is_streamed = bool(self._files()) and not mix and options.shuffle != "global"
        self._epoch_size = self._size_of_mix(mix, opened) if mix else None

    def epoch_records(self) -> int:
        """Over all ranks. It may take a scan."""
        return self.datasets[0].total() if self._epoch_size is None else self._epoch_size

    def records_if_known(self) -> int | None:
        if not self.is_streamed or self._options.world_size > 1:
            return self.epoch_records()
        shards = self._files()[0].shards
        if self.is_remote or self.has_pipe or len(shards) > _MOST_FILES_GLANCED_AT:
            return None
        written = [shard.catalog.written(shard.file, shard.probe) for shard in shards]
        return sum(known.records for known in written if known) if all(written) else None

    def identity(self) -> str:
        identities = [dataset.identity() for dataset in self.datasets]
        if self.blend is None:
            return identities[0]
        described = repr((identities, [str(part) for part in self.blend.proportions]))
        digest = hashlib.blake2b(described.encode(), digest_size=8).hexdigest()
        return f"a Mix of {len(identities)} sources, {self._epoch_size} records, content {digest}"

    def default_window(self) -> int | None:
        """The shuffle buffer, or None where the order uses none."""
        if self._options.shuffle is not True or not self._files():
            return None
        least = _LEAST_WINDOW_BATCHES * self._options.batch_size
        return self._options.shuffle_buffer or max(_WINDOW_BYTES // self.record_bytes, least)

    def window_of(self, source: int, window: int) -> int:
        return math.ceil(window * self.fractions[source])

    def most_lanes(self) -> int:
        if self._options.shuffle is not True:
            return 1
        return max(1, min(_MOST_LANES, _MOST_LANES_OF_A_MIX // len(self.datasets)))

    def demand(self, window: int | None) -> Demand:
        options, record_bytes = self._options, self.record_bytes
        if options.shuffle == "global":  # counted, so the mean need not rest on the files' starts
            record_bytes = max([record_bytes, *(f.size // (f.total() or 1) for f in self._files())])
        is_compressed = any(shard.compression in _PACKED for shard in self._shards())
        # A small share cannot fill a window. Compressed and uncounted, it may hold any number.
        if self.is_streamed and options.world_size == 1:
            rows = -(-self.samples[0].least_total_bytes // record_bytes)
            most_rows = math.inf if is_compressed else rows
        else:
            most_rows = rows = -(-self.epoch_records() // options.world_size)
        held = self._held(window, rows, record_bytes)
        doubtful = 2 * sum(self._held(window, most_rows, record_bytes).values())
        stored = min(rows, options.batch_size) * record_bytes
        decoded = self.decoder.row_bytes * (
            options.batch_size if options.remainder == "pad" else min(rows, options.batch_size)
        )
        doubtful -= 2 * sum(held.values())
        if not self.decoder.is_direct:
            decoded = max(decoded, stored)
            doubtful += 2 * 7 * stored  # a varint of one byte becomes eight
        lanes = sum(
            min(self.most_lanes(), len(data.shards)) if isinstance(data, TFRecords) else 1
            for data in self.datasets
        )
        lanes = 1 if options.shuffle == "global" else lanes
        return Demand(
            held, lanes, record_bytes, stored, decoded, self.is_remote, is_compressed, doubtful
        )

    def _held(self, window: int | None, rows: float, record_bytes: int) -> dict[str, int]:
        """The bytes of each window, for a share of `rows` records."""
        held = {}
        for number, (dataset, sample) in enumerate(zip(self.datasets, self.samples, strict=True)):
            if window and isinstance(dataset, TFRecords):
                count = min(self.window_of(number, window) * 5 / 4, rows * self.fractions[number])
                count = min(count, dataset.total()) if self.blend else count
                held[f"source {number}"] = math.ceil(count * sample.record_bytes)
        if self._options.bucket_by is not None:
            count = min(rows, buckets.LARGEST_WINDOW * self._options.batch_size)
            held[BUCKETS] = math.ceil(count * record_bytes)
        return held

    def _shards(self) -> list[Shard]:
        return [shard for files in self._files() for shard in files.shards]

    def _files(self) -> list[TFRecords]:
        return [dataset for dataset in self.datasets if isinstance(dataset, TFRecords)]

    def _size_of_mix(self, mix: Mix, opened: list[Dataset]) -> int:
        for number, (dataset, weight) in enumerate(zip(opened, mix.weights, strict=True)):
            if weight and not dataset.total():
                raise ValueError(f"source {number} of the Mix has a weight, but no records")
        return mix.epoch_size or sum(dataset.total() for dataset in opened)

    def _sample(self, dataset: Dataset) -> Sample:
        """A misspelt key that may be missing raises no error, so this is where it shows."""
        optional = [c.slot for c in self.decoder.columns if c.is_optional and c.slot]
        if not self._options.features:
            optional = []
        sample = dataset.sample(with_keys=bool(optional))
        asked = {column.slot for column in self.decoder.columns}
        unasked = [slot.key for slot in sample.slots if slot not in asked]
        for slot in sorted(set(optional) - set(sample.slots))[:10]:
            if difflib.get_close_matches(slot.key, unasked, 1):
                listing = list_keys(slot, sample.slots)
                logger.warning("a sample of the data has no feature %r; %s", slot.key, listing)
        return sample
