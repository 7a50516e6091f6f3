"""A Loader's arguments, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..arguments import MAX_COUNT, nearest, whole_number
from ..codec.decoder import Decoder
from ..codec.sizes import parse_bytes
from ..codec.specs import FeatureList, Features, Padded, checked_features
from ..codec.stored_keys import Keys, as_stored
from ..order.batching import REMAINDERS, Batching
from ..storage.filesystems.base import StorageOptions
from ..storage.sources.base import RecordSource
from ..storage.sources.inference import decoder_for
from ..storage.sources.mix import Mix, Source, checked_source
from ..storage.tfrecord.compression import checked_compression
from .ranks import checked_ranks
from .transform.calling import Transform
from .transform.pickled import check_picklable

STRATEGIES = ("serial", "memory_queue", "file_queue")
MAX_WORKERS = 1024


@dataclass(frozen=True)
class Options:
    source: Source
    batch_size: int
    features: Features | None
    compression: str | None
    epochs: int | None
    shuffle: bool | Literal["global"]
    shuffle_buffer: int | None
    seed: int
    remainder: str
    transform: Transform | None
    max_skipped: int
    rank: int
    world_size: int
    bucket_by: str | None
    strategy: str
    workers: int | None
    processes: int
    memory: int | None
    storage_options: StorageOptions

    @property
    def batching(self) -> Batching:
        return Batching(self.world_size, self.batch_size, self.remainder)

    def decoder(
        self,
        features: Features,
        inferred: bool = False,
        sources: Sequence[RecordSource] = (),
        keys: Sequence[Keys] = (),
    ) -> Decoder:
        """With no `sources`, it only checks the features."""
        if self.bucket_by is not None:
            usable = [n for n, spec in features.items() if isinstance(spec, Padded | FeatureList)]
            if self.bucket_by not in usable:
                advice = nearest(self.bucket_by, usable) if usable else "features= has none"
                raise ValueError(
                    "bucket_by must name a Padded or FeatureList column, "
                    f"not {self.bucket_by!r}; {advice}"
                )
        pad_to = self.batch_size if self.remainder == "pad" else None
        return decoder_for(sources, features, pad_to, inferred, keys)


def checked_options(
    source: object,
    batch_size: object,
    *,
    features: object = None,
    compression: Any = "auto",
    epochs: object = 1,
    shuffle: Any = False,
    shuffle_buffer: object = None,
    seed: object = 0,
    remainder: object = "keep",
    transform: Any = None,
    max_skipped: object = 0,
    rank: object = None,
    world_size: object = None,
    bucket_by: object = None,
    strategy: object = "file_queue",
    workers: object = None,
    processes: object = 0,
    memory: object = None,
    storage_options: object = None,
) -> Options:
    if shuffle not in (False, True, "global"):
        advice = "; a buffer's size goes in shuffle_buffer" if isinstance(shuffle, int) else ""
        raise ValueError(f'shuffle must be False, True or "global", not {shuffle!r}{advice}')
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be a function of (batch, rng), not {transform!r}")
    if bucket_by is not None and not isinstance(bucket_by, str):
        raise TypeError(f"bucket_by must be a column's name, not {bucket_by!r}")
    if storage_options is not None and not isinstance(storage_options, Mapping):
        raise TypeError(f"storage_options must be a dict, not a {type(storage_options).__name__}")
    own_rank, ranks = checked_ranks(rank, world_size)
    options = Options(
        source=checked_source(source),
        batch_size=whole_number(batch_size, "batch_size", 1),
        features=None if features is None else checked_features(features),
        compression=checked_compression(compression, auto=True),
        epochs=_optional(epochs, "epochs", 2**62),
        shuffle="global" if shuffle == "global" else bool(shuffle),
        shuffle_buffer=_optional(shuffle_buffer, "shuffle_buffer"),
        seed=whole_number(seed, "seed", -(2**63), 2**64 - 1),
        remainder=_choice(remainder, "remainder", REMAINDERS),
        transform=transform,
        max_skipped=whole_number(max_skipped, "max_skipped", 0, 2**63),
        rank=own_rank,
        world_size=ranks,
        bucket_by=bucket_by,
        strategy=_choice(strategy, "strategy", STRATEGIES),
        workers=_optional(workers, "workers", MAX_WORKERS),
        processes=whole_number(processes, "processes", 0, MAX_WORKERS),
        memory=None if memory is None else parse_bytes(memory, "memory"),
        storage_options=None if storage_options is None else dict(storage_options),
    )
    if options.processes and transform is not None:
        check_picklable(transform)
    if options.features:
        options.decoder(options.features)
        for number, keys in enumerate(source.keys if isinstance(source, Mix) else ()):
            as_stored(options.features, keys, number)
    return options


def _optional(value: object, name: str, most: int = MAX_COUNT) -> int | None:
    return None if value is None else whole_number(value, name, 1, most)


def _choice(value: object, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} cannot be {value!r:.80}; {nearest(value, choices)}")
    return value
