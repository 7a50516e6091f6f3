"""Checks the options of `convert`, has the records copied, and publishes them."""

import contextlib
import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...codec import hashing, spec_dicts
from ...codec.sizes import parse_bytes
from ...codec.specs import Features
from ...errors import DataError, printable
from ...storage.filesystems.base import File, StorageOptions
from ...storage.filesystems.locating import PathLike
from ...storage.tfrecord.compression import checked_compression
from ...storage.tfrecord.discovery import Paths
from ...storage.tfrecord.earlier_output import output_pattern
from ...storage.tfrecord.publish import Target
from ...storage.tfrecord.shard import Shard
from ..common.inputs import Inputs
from ..common.progress import ProgressCallback, ProgressCounter
from ..common.tasks import TaskRunner
from .copying import Copier, copy_in_order
from .numbering import MAX_SHARDS
from .shuffling import copy_shuffled

_LEAST_MEMORY = 1_000_000
_COMPRESSION_OF_EXTENSION = {".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib", ".zz": "zlib"}


@dataclass(frozen=True)
class Conversion:
    """What was written, and what a salvage left out: the first 10,000 of `fault_count` faults."""

    paths: list[str]
    size: int
    records: int
    compression: str | None
    faults: list[DataError]
    fault_count: int


def convert(
    source: Paths,
    target: PathLike,
    *,
    compression: str | None = "auto",
    shards: int | None = None,
    shard_bytes: int | str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    salvage: bool = False,
    overwrite: bool = False,
    memory: int | str = "256MB",
    ray: bool = False,
    workers: int | None = None,
    storage_options: StorageOptions = None,
    progress: ProgressCallback | None = None,
) -> Conversion:
    """Copies the records of `source` to `target`, which appears whole or not at all.

    `compression` is the output's, and "auto" goes by the target's extension. `shards` or
    `shard_bytes` makes `out.tfrecord` into `out-00000-of-0000N.tfrecord` and so on. `memory` bounds
    what each task of a shuffle holds. With `salvage`, damage is listed and passed over.
    """
    compression = checked_compression(compression, auto=True)
    if shards is not None and shard_bytes is not None:
        raise ValueError("give the number of shards or their size, not both")
    if shards is not None and not 1 <= operator.index(shards) <= MAX_SHARDS:
        raise ValueError(f"shards must be 1 to {MAX_SHARDS}, not {shards}")
    size = None if shard_bytes is None else parse_bytes(shard_bytes, "shard_bytes")
    if (room := parse_bytes(memory, "memory")) < _LEAST_MEMORY:
        raise ValueError(f'memory must be at least "1MB", not {memory!r}')
    key = hashing.derive(0, operator.index(seed))
    numbered = shards is not None or size is not None

    inputs = Inputs(source, "auto", storage_options)
    if numbered or shuffle or ray:
        inputs.refuse_pipes("Ray" if ray else "shuffling" if shuffle else "cutting shards")
    output = Target(target, storage_options, bool(overwrite))
    if compression == "auto":
        compression = _COMPRESSION_OF_EXTENSION.get(os.path.splitext(output.name)[1].lower())
    _refuse_own_input(inputs.files, output)
    output.check_replaceable(numbered)
    copier = Copier(output, checked_compression(compression, auto=False), salvage)
    runner = TaskRunner(ray, workers, ProgressCounter(progress, inputs.size))
    output.check_file_system()
    try:
        if shuffle:
            written, faults = copy_shuffled(inputs, copier, runner, shards, size, key, room)
        else:
            written, faults = copy_in_order(inputs, copier, runner, shards, size)
        records = sum(len(shard.offsets) - 1 for shard in written)
        if faults.count and not records:
            raise faults.listed[0]
        paths = output.publish(written, numbered, *_carried_over(inputs, salvage, records))
    except DataError as error:
        if not salvage and error.record is not None:
            error.add_note(
                "Salvage (--salvage, or salvage=True) copies the records that are sound."
            )
        raise
    finally:
        output.discard()
    stored = sum(shard.size for shard in written)
    return Conversion(paths, stored, records, compression, faults.listed, faults.count)


def _refuse_own_input(files: Sequence[File], output: Target) -> None:
    """A write replaces its name's file and shards, so no input may be among them."""
    real: Callable[[str], str] = str if output.store.is_remote else os.path.realpath
    folder, replaced = real(output.folder), output_pattern(output.name)
    for file in files:
        locations = map(file.store.split, {file.path, real(file.path)})
        if any(replaced.fullmatch(name) and real(at) == folder for at, name in locations):
            raise ValueError(
                f"the output would replace the input {printable(file.name)}; "
                "give it another name or folder"
            )


def _carried_over(
    inputs: Inputs, salvage: bool, records: int
) -> tuple[Features | None, dict[str, Any]]:
    """The stored features and notes, each if all the inputs agree on it."""
    shards = [shard for shard in inputs.shards if shard.file.size]

    def header(shard: Shard) -> dict[str, Any]:
        if shard.known and shard.known.header:
            return shard.known.header
        # Damage makes metadata look out of date, but seldom makes a file longer.
        stale = next(shard.catalog.descriptions(shard.file), None) if salvage else None
        return stale.header if stale and shard.file.size <= stale.entry.size else {}

    headers = list(map(header, shards))

    def agreed(key: str) -> dict[str, Any]:
        first = headers[0].get(key) if headers else None
        others = (header.get(key) for header in headers)
        is_same = all(other is first or other == first for other in others)
        return first if is_same and isinstance(first, dict) else {}

    features = None
    with contextlib.suppress(ValueError, TypeError):  # written by a later release
        features = spec_dicts.from_dicts(agreed("features"))
    about = dict(agreed("about"))
    with contextlib.suppress(TypeError):
        if sum(about.get("class_counts", [records])) != records:  # only some of a pack was copied
            del about["class_counts"]
    return features, about
