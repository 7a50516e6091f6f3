"""One version of a data set, as its metadata describes it."""

import contextlib
import functools
import os
from collections.abc import Sequence

from ...codec.specs import Features
from ...codec.summary import Summary
from ...errors import DataError, printable
from ...threads import parallel_map
from ..filesystems.base import REMOTE_THREADS, File, Store
from ..sources.base import RecordSource
from .info import INFO_NAME, read_info
from .json_files import blamed_on, read_text
from .leaves import FEATURES_NAME, Leaf, read_leaves
from .specs import features_of, label_column

_FORMAT_NAMES = {"array_record": "ArrayRecord", "parquet": "Parquet", "riegeli": "Riegeli"}


class PreparedDataset:
    def __init__(self, store: Store, folder: str) -> None:
        self.store = store
        self.folder = folder
        self.info = read_info(store.file(self.path(INFO_NAME)))

    def path(self, name: str) -> str:
        return self.store.join(self.folder, name)

    def check_format(self) -> None:
        if "tfrecord" not in (formats := self.info.formats):
            stored = printable(_FORMAT_NAMES.get(formats[0], formats[0][:80]))
            raise ValueError(
                f"{printable(self.store.shown(self.folder))} is stored as {stored}, and prefetchd "
                'reads only TFRecord; prepare it again with file_format="tfrecord"'
            )

    def find_files(self, names: Sequence[str]) -> list[File | None]:
        """None for each that is missing."""
        listed: dict[str, File] = {}
        # One listing is quicker than a request for each.
        if self.store.is_remote and len(names) > REMOTE_THREADS:
            with contextlib.suppress(PermissionError):
                found = self.store.files_starting(self.folder, os.path.commonprefix(names))
                listed = {file.basename: file for file in found}

        def find(name: str) -> File | None:
            try:
                return listed.get(name) or self.store.file(self.path(name))
            except FileNotFoundError:
                return None

        return parallel_map(find, names, self.store.threads)

    def features(self, records: RecordSource) -> Features | None:
        """None if there is no `features.json`. `records` show what unknown classes store."""

        def infer() -> Features:
            records.summarise(summary := Summary())
            return summary.features()

        if (file := self._features_file) is None:
            return None
        with blamed_on(file):
            if not (features := features_of(self.leaves, infer)):
                raise ValueError("it has no feature that can be read")
            return features

    @functools.cached_property
    def classes(self) -> dict[str, list[str]]:
        """By column, for the labels that have a file of names."""
        labels = [leaf for leaf in self.leaves if leaf.class_count is not None]
        names = parallel_map(self._class_names, labels, self.store.threads)
        return {label_column(leaf): some for leaf, some in zip(labels, names, strict=True) if some}

    @functools.cached_property
    def _features_file(self) -> File | None:
        return self.store.find(self.path(FEATURES_NAME))

    @functools.cached_property
    def leaves(self) -> list[Leaf]:
        return read_leaves(self._features_file) if self._features_file else []

    def _class_names(self, leaf: Leaf) -> list[str]:
        if "\0" in leaf.labels_name or not (file := self.store.find(self.path(leaf.labels_name))):
            return []
        with blamed_on(file):
            names = [name for line in read_text(file).split("\n") if (name := line.strip())]
        if leaf.class_count not in (0, len(names)):
            cause = f"it names {len(names)} classes, but {FEATURES_NAME} has {leaf.class_count}"
            raise DataError(cause, file.name)
        return names
