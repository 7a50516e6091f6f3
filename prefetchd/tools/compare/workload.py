"""The pipeline to measure: one made for some files, or a stream of a sidecar's config."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...arguments import nearest
from ...errors import DataError, os_error_text, printable
from ...pipeline.options import Options, checked_options
from ...sidecar.config import ConfigError, load
from ...storage.filesystems.base import StorageOptions
from ...storage.sources.tfds import TFDS
from ...storage.tfrecord.compression import checked_compression
from ..common.tfds import TFDSInputs, open_inputs
from .features import choose_features

DEFAULT_BATCH_SIZE = 32


class FilesWorkload(NamedTuple):
    options: Options

    def naming_errors(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()  # they name the files already


class StreamWorkload(NamedTuple):
    """Each process reads the config itself, since a transform need not be one that pickles."""

    config: str
    stream: str
    changes: Mapping[str, Any]

    @property
    def options(self) -> Options:
        return dataclasses.replace(load(self.config).streams[self.stream].options, **self.changes)

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        where = f"{self.config}: streams.{printable(self.stream)}"
        try:
            yield
        except (DataError, ConfigError):
            raise
        except OSError as error:
            raise ConfigError(f"{where}: {os_error_text(error)}") from error
        except Exception as error:  # a transform may raise anything
            raise ConfigError(f"{where}: {type(error).__name__}: {error}") from error


Workload = FilesWorkload | StreamWorkload


def of_files(
    source: Sequence[str],
    *,
    batch_size: int | None = None,
    shuffle: bool = False,
    split: str | None = None,
    decode: bool = True,
    image_size: int | None = None,
    compression: str | None = "auto",
    storage_options: StorageOptions = None,
) -> FilesWorkload:
    inputs = open_inputs(source, compression, storage_options, split)
    inputs.refuse_pipes("compare")
    opened: object = inputs.files
    if isinstance(inputs, TFDSInputs):
        inputs.warn_of_faults()
        if not inputs.faults:
            opened = TFDS(
                inputs.prepared.store.absolute(inputs.prepared.folder), *inputs.split_names
            )
    options = checked_options(
        opened,
        batch_size or DEFAULT_BATCH_SIZE,
        features=choose_features(inputs, decode, image_size) or None,
        shuffle=shuffle,
        compression=compression,
        storage_options=storage_options,
        rank=0,
        world_size=1,
    )
    return FilesWorkload(options)


def of_stream(
    config: str,
    stream: str | None = None,
    *,
    batch_size: int | None = None,
    shuffle: bool = False,
    compression: str | None = "auto",
    storage_options: StorageOptions = None,
) -> StreamWorkload:
    """Any argument that is given takes the place of the stream's own."""
    streams = load(config).streams
    if stream is None:
        if len(streams) > 1:
            names = ", ".join(map(repr, streams))
            raise ValueError(f"{config} has the streams {names}; choose one with --stream")
        [stream] = streams
    if stream not in streams:
        raise ValueError(f"{config} has no stream {stream!r}; {nearest(stream, streams)}")
    own = streams[stream].options
    changes: dict[str, Any] = {
        "batch_size": batch_size or own.batch_size,
        "shuffle": own.shuffle or shuffle,
    }
    if compression != "auto":
        changes["compression"] = checked_compression(compression, auto=True)
    if storage_options:
        changes["storage_options"] = {**(own.storage_options or {}), **storage_options}
    return StreamWorkload(config, stream, changes)
