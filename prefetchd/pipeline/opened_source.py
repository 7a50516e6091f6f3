"""A loader's source, opened: its records, the features to read, and the plan of their order."""

import collections
import dataclasses
import difflib
import hashlib
import logging
import threading
import time
from collections.abc import Hashable

from ..codec.decoder import Decoder, list_keys
from ..codec.stored_keys import Keys
from ..order.mix import MixOrder
from ..order.plan import Plan, SourceSize
from ..storage.sources.base import ReadCosts, RecordSource, Sample
from ..storage.sources.in_memory import InMemory
from ..storage.sources.inference import Renaming, settle_features
from ..storage.sources.mix import Mix, Source, checked_keys, checked_weights
from ..storage.sources.opening import SourceOpener
from .budget.survey import Survey
from .options import Options

logger = logging.getLogger("prefetchd")

# Of the tiny sources of a Mix, which would otherwise be opened and read again for every cycle.
_MOST_KEPT_BYTES = 8 << 20
# Stored offsets get half as long again.
_SURVEY_SECONDS = 2.0


class OpenedSource:
    """`sources` has one, or each of a Mix that has a weight."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._surveys: list[Survey] | None = None
        self._surveying = threading.Lock()
        mix = options.source if isinstance(options.source, Mix) else None
        given, weights = (mix.sources, checked_weights(mix)) if mix else ([options.source], [1.0])
        self._weights = weights
        keys = checked_keys(mix) if mix else [{}]
        opened = open_all(given, keys, options)
        self.sources = [each for each, weight in zip(opened, weights, strict=True) if weight]
        if options.epochs != 1 and self.costs.reads_once:
            raise ValueError("a pipe can be read only once, so epochs must be 1")
        if options.shuffle == "global":
            for source in self.sources:
                source.prepare_numbers()
        renamings = [Renaming(n, keys[n]) for n, weight in enumerate(weights) if weight]
        keys = [renaming.keys for renaming in renamings]
        features, inferred = settle_features(self.sources, options.features, renamings)
        self.decoder: Decoder = options.decoder(features, inferred, self.sources, keys)
        # Whether some rows are not records, so that a damaged record may be met many times.
        self.makes_rows = any(source.row_maker() for source in self.sources)
        self.samples = list(map(self._sample, range(len(self.sources))))
        self.plan = Plan(
            [
                SourceSize(
                    source.file_count, sample.payload_bytes, has_bookmarks=source.has_bookmarks
                )
                for source, sample in zip(self.sources, self.samples, strict=True)
            ],
            options.batching,
            options.rank,
            options.seed,
            options.shuffle,
            options.shuffle_buffer,
            is_bucketed=options.bucket_by is not None,
            mix=MixOrder([weight for weight in weights if weight]) if mix else None,
            mix_epoch_size=_epoch_size(mix, opened) if mix else 0,
        )
        if mix and options.shuffle != "global":
            self._keep_tiny_sources()

    @property
    def costs(self) -> ReadCosts:
        return ReadCosts.worst_of([source.costs() for source in self.sources])

    @property
    def lanes(self) -> int:
        """How many are read at once."""
        return 1 if self.plan.shuffle == "global" else sum(self._lanes_by_source)

    @property
    def unfinished_bytes(self) -> int:
        """Of the records that all the lanes hold until their rows are complete."""
        if self.plan.shuffle == "global":
            return 0
        pairs = zip(self._lanes_by_source, self.samples, strict=True)
        return sum(lanes * sample.unfinished_bytes for lanes, sample in pairs)

    @property
    def _lanes_by_source(self) -> list[int]:
        return [max(1, min(self.plan.most_lanes, source.files)) for source in self.plan.sources]

    def counted_plan(self) -> Plan:
        """It may take a scan."""
        sizes = [
            size._replace(counts=source.counts().tolist())
            for size, source in zip(self.plan.sources, self.sources, strict=True)
        ]
        return dataclasses.replace(self.plan, sources=sizes)

    def warn_of_new_weights(self) -> None:
        mix = self._options.source
        if isinstance(mix, Mix) and list(map(float, mix.weights)) != self._weights:
            logger.warning(
                "the Mix's weights have changed, but this Loader keeps the %s that it opened with; "
                "make a new Loader",
                self._weights,
            )

    def epoch_records(self) -> int:
        """Over all ranks. It may take a scan."""
        return self.plan.mix_epoch_size or self.sources[0].total()

    def records_if_known(self) -> int | None:
        return self.sources[0].quick_total() if self.plan.is_countless else self.epoch_records()

    def surveys(self) -> list[Survey]:
        """One for each source, or none if they can be read only once. It may take seconds."""
        with self._surveying:
            if self._surveys is None:
                memory, surveys = self._options.memory or 0, list[Survey]()
                deadline = time.monotonic() + _SURVEY_SECONDS
                for number, source in enumerate([] if self.costs.reads_once else self.sources):
                    share = (deadline - time.monotonic()) / min(2, len(self.sources) - number)
                    seconds = max(share, _SURVEY_SECONDS / 4 / len(self.sources))
                    columns = self.decoder.of_source(number).columns
                    surveys.append(Survey(source, columns, memory, seconds))
                self._surveys = surveys
            return self._surveys

    def fingerprint(self) -> str:
        prints = [source.fingerprint() for source in self.sources]
        if (mix := self.plan.mix) is None:
            return prints[0]
        described = repr((prints, [str(part) for part in mix.proportions]))
        digest = hashlib.blake2b(described.encode(), digest_size=8).hexdigest()
        return f"a Mix of {len(prints)} sources, {self.epoch_records()} records, content {digest}"

    def _keep_tiny_sources(self) -> None:
        room = min(_MOST_KEPT_BYTES, (self._options.memory or _MOST_KEPT_BYTES << 4) >> 4)
        sizes = list(self.plan.sources)
        cycles = [
            fraction * self.plan.mix_epoch_size / source.total()
            for fraction, source in zip(self.plan.fractions, self.sources, strict=True)
        ]
        for number in sorted(range(len(cycles)), key=cycles.__getitem__, reverse=True):
            if cycles[number] >= 2 and (kept := InMemory.of(self.sources[number], room)):
                room -= kept.nbytes
                self.sources[number] = kept
                sizes[number] = sizes[number]._replace(prefers_numbers=True)
        self.plan = dataclasses.replace(self.plan, sources=sizes)

    def _sample(self, number: int) -> Sample:
        """A misspelt key that may be missing raises no error, so this is where it shows."""
        source, columns = self.sources[number], self.decoder.of_source(number).columns
        optional = [c.stored_name for c in columns if c.is_optional and c.stored_name]
        if not self._options.features:
            optional = []
        sample = source.sample(with_keys=bool(optional))
        asked = {name for column in columns for name in column.stored_names}
        unasked = [
            stored_name.key for stored_name in sample.stored_names if stored_name not in asked
        ]
        # A Window reads a feature list, or else the plain feature of that name.
        seen = {stored_name.key for stored_name in asked.intersection(sample.stored_names)}
        for stored_name in sorted({name for name in optional if name.key not in seen})[:10]:
            if difflib.get_close_matches(stored_name.key, unasked, 1):
                key, listing = stored_name.key, list_keys(stored_name, sample.stored_names)
                kind = "feature list" if stored_name.in_lists else "plain feature"
                logger.warning("a sample of the data has no %s named %r; %s", kind, key, listing)
        return sample


def open_all(given: list[Source], keys: list[Keys], options: Options) -> list[RecordSource]:
    """A source is told which stored names will be read, so only those with equal keys share one."""
    openers: dict[Hashable, SourceOpener] = collections.defaultdict(
        lambda: SourceOpener(options.compression, options.storage_options, options.memory)
    )
    pairs = zip(given, keys, strict=True)
    return [openers[frozenset(its_keys.items())].open(source) for source, its_keys in pairs]


def _epoch_size(mix: Mix, opened: list[RecordSource]) -> int:
    for number, (source, weight) in enumerate(zip(opened, mix.weights, strict=True)):
        if weight and not source.total():
            raise ValueError(f"source {number} of the Mix has a weight, but no records")
    return mix.epoch_size or sum(source.total() for source in opened)
