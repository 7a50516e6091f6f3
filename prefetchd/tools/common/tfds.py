"""A tool's input, where that is the folder of a TFDS data set."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from dataclasses import dataclass

from ...codec.columns.names import with_distinct_names
from ...codec.specs import EncodedImage, FeatureList, Features, Spec
from ...errors import DataError, NothingMatches, printable
from ...storage.filesystems.base import File, StorageOptions
from ...storage.filesystems.locating import PathLike, locate
from ...storage.tfds import splits
from ...storage.tfds.folders import is_prepared, version_folder
from ...storage.tfds.prepared import PreparedDataset
from ...storage.tfds.records import count_fault, gap_among, select_counted, use_counts
from ...storage.tfrecord import discovery
from ...storage.tfrecord.expansion import DiscoveredFiles
from ...storage.tfrecord.names import is_named_like_records
from .inputs import Inputs

logger = logging.getLogger("prefetchd")


@dataclass(frozen=True)
class SplitFacts:
    records: int
    shards: int
    is_read: bool  # by this tool


@dataclass(frozen=True)
class ColumnFacts:
    dtype: str
    shape: tuple[int | None, ...]  # of one record's value, decoded


@dataclass(frozen=True)
class DatasetDescription:
    """What the metadata says of a data set."""

    name: str
    folder: str
    splits: dict[str, SplitFacts]
    columns: dict[str, ColumnFacts]
    classes: dict[str, list[str]]


class TFDSInputs(Inputs):
    """The files of the splits in `shards_by_split`, and then `others`."""

    def __init__(
        self,
        prepared: PreparedDataset,
        shards_by_split: dict[str, list[File | None]],
        compression: object,
        others: DiscoveredFiles,
    ) -> None:
        self.prepared = prepared
        self.split_names = list(shards_by_split)
        # What is wrong with the metadata. The tool goes on without that part of it.
        self.faults: list[DataError] = []
        counts, gaps = dict[File, int](), []
        for name, files in shards_by_split.items():
            split = prepared.info.splits[name]
            gaps.append(gap_among(prepared, split.shard_names(), files))
            counts |= {file: n for file, n in zip(files, split.counts, strict=True) if file}
        self.paths = frozenset(file.path for file in counts)
        rest = [file for file in others.data if file.path not in self.paths]
        super().__init__([*counts, *rest], compression, None)
        names = {file.name for file in counts}
        self.passed_over = [name for name in others.passed_over if name not in names]
        self.gaps = list(dict.fromkeys(filter(None, [*gaps, *others.gaps])))
        faults = {file: count_fault(file, count) for file, count in counts.items()}
        self.faults += filter(None, faults.values())
        counted = [shard for shard in self.shards[: len(counts)] if not faults[shard.file]]
        use_counts(counted, [counts[shard.file] for shard in counted])
        self.features: Features = {}
        self.classes: dict[str, list[str]] = {}
        with self._noting_faults():
            self.features = with_distinct_names(prepared.features(self) or {})
            self.classes = prepared.classes

    @functools.cached_property
    def description(self) -> DatasetDescription:
        prepared, info = self.prepared, self.prepared.info
        shapes = {leaf.key: leaf.shape for leaf in prepared.leaves} if self.features else {}
        return DatasetDescription(
            info.full_name,
            prepared.store.shown(prepared.store.absolute(prepared.folder)),
            {
                name: SplitFacts(split.records, split.shards, name in self.split_names)
                for name, split in info.splits.items()
            },
            {name: _facts(spec, shapes.get(name, ())) for name, spec in self.features.items()},
            self.classes,
        )

    def warn_of_faults(self) -> None:
        for fault in self.faults:
            logger.warning("%s", fault)

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            self.faults.append(error)


def open_inputs(
    source: discovery.Paths,
    compression: object,
    storage_options: StorageOptions,
    split: str | None = None,
    every_set: bool = False,
) -> Inputs:
    """Of a TFDS folder, it takes `split`, or every one that has files, or else the likeliest."""
    items, prepared = discovery.listed(source), None
    path = items[0] if len(items) == 1 and not isinstance(items[0], File) else None
    if path is not None:
        store, folder = locate(path, storage_options)
        may_be_folder = not (is_named_like_records(folder) or store.find(folder))
        if may_be_folder and is_prepared(store, folder):
            # Other libraries write a file of that name too.
            with contextlib.suppress(DataError):
                prepared = PreparedDataset(store, folder)
    if prepared is None:
        try:
            inputs = Inputs(items, compression, storage_options, every_set)
        except NothingMatches:
            if path is None or store.has_wildcards(folder):
                raise
            if not (below := version_folder(store, folder)):
                raise
            prepared = PreparedDataset(store, below)
        else:
            if split is not None:
                raise ValueError("a split can be chosen only in the folder of one TFDS data set")
            return inputs
    if not (shards := _chosen_shards(prepared, split, every_set, compression)):
        prepared.check_format()
        return Inputs(prepared.folder, compression, storage_options, every_set)
    others = DiscoveredFiles()
    if every_set and split is None:
        with contextlib.suppress(NothingMatches):
            others = discovery.select(prepared.folder, storage_options, every_set)
    inputs = TFDSInputs(prepared, shards, compression, others)
    if inputs.gaps and not every_set:
        raise inputs.gaps[0].as_error()
    return inputs


def open_every_split(
    source: discovery.Paths, compression: object, storage_options: StorageOptions
) -> Inputs:
    """As plain `Inputs`, but a TFDS folder stands for the files of all its splits."""
    items = discovery.listed(source)
    try:
        return Inputs(items, compression, storage_options)
    except (FileNotFoundError, ValueError):  # they are in a subfolder, several sets, or part of one
        found = [_present_shards(item, compression, storage_options) for item in items]
        if not any(found):
            raise
    files: list[PathLike | File] = []
    for item, shards in zip(items, found, strict=True):
        files += shards or [item]
    return Inputs(files, compression, storage_options)


def _present_shards(
    item: PathLike | File, compression: object, storage_options: StorageOptions
) -> list[File]:
    """Of every split, if `item` is a TFDS folder. A job may need only some of a split's shards."""
    if isinstance(item, File):
        return []
    store, path = locate(item, storage_options)
    if store.has_wildcards(path) or is_named_like_records(path):
        return []
    if not (folder := version_folder(store, path)):
        return []
    try:
        prepared = PreparedDataset(store, folder)
    except DataError:
        if folder != path:
            raise
        return []  # Other libraries write a file of that name too.
    present: list[File] = []
    for name, files in _chosen_shards(prepared, None, True, compression).items():
        if gap := gap_among(prepared, prepared.info.splits[name].shard_names(), files):
            logger.warning("%s; going on with the others", gap)
        present += filter(None, files)
    return present


def _chosen_shards(
    prepared: PreparedDataset, name: str | None, every_set: bool, compression: object
) -> dict[str, list[File | None]]:
    known = prepared.info.splits
    if name is not None:
        prepared.check_format()
        if name not in known:
            raise ValueError(f"there is no split {name!r}; {printable(splits.described(known))}")
        select_counted(prepared, name, compression)  # which refuses an empty split
        names = known[name].shard_names()
        files = prepared.find_files(names)
        if not any(files) and (gap := gap_among(prepared, names, files)):
            raise gap.as_error()
        return {name: files}
    chosen = {}
    for split in sorted(known.values(), key=lambda split: split.name != "train"):
        if split.counts and any(files := prepared.find_files(split.shard_names())):
            chosen[split.name] = files
            if not every_set:
                break
    return chosen


def _facts(spec: Spec, stated_shape: tuple[int | None, ...]) -> ColumnFacts:
    if isinstance(spec, FeatureList):
        step = _facts(spec.spec, stated_shape)
        return ColumnFacts(step.dtype, (None, *step.shape))
    shape = getattr(spec, "shape", (None,))
    is_stated = isinstance(spec, EncodedImage) or isinstance(shape, str)
    return ColumnFacts(getattr(spec, "dtype", "bytes"), stated_shape if is_stated else shape)
