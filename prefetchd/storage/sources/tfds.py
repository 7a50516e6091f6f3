"""`TFDS`: a prepared TensorFlow Datasets data set as a source."""

import os

from ...order.spans import Span
from ..filesystems.base import StorageOptions
from ..filesystems.locating import PathLike
from ..tfds.folders import find_folder
from ..tfds.prepared import PreparedDataset
from ..tfds.records import TFDSRecords, select_counted
from ..tfds.splits import parse_terms
from .base import Opener, RecordSource, SourceRecipe
from .reprs import as_call
from .selection import Selection


class TFDS(SourceRecipe):
    """A split of a data set that TensorFlow Datasets has prepared, in file order.

    `name` is its folder or URL, or `name[/config][:version]` under `data_dir`. `split` is written
    as for TFDS, such as "train[:90%]" or "train+test". With `features=None`, each leaf of its
    `features.json` is a column, decoded. Nothing is downloaded, and no code of its is imported.
    """

    def __init__(
        self,
        name: PathLike,
        split: str,
        *,
        data_dir: PathLike | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        if not isinstance(split, str):
            raise TypeError(f'split must be a string such as "train[:90%]", not {split!r:.80}')
        self.name = os.fsdecode(name)
        self.split = str(split)
        self.data_dir = None if data_dir is None else os.fsdecode(data_dir)
        if "" in (self.name, self.data_dir):
            raise ValueError("name and data_dir cannot be empty")
        parse_terms(self.split)
        self._own_options = storage_options
        self._found: tuple[StorageOptions, PreparedDataset] | None = None

    def __repr__(self) -> str:
        return as_call(self, self.name, self.split, data_dir=self.data_dir)

    @property
    def splits(self) -> dict[str, int]:
        """The records of each split of the data set, whether or not its files are there."""
        return {name: split.records for name, split in self._prepared().info.splits.items()}

    @property
    def classes(self) -> dict[str, list[str]]:
        """The class names of each label column that has any. A label is a place in its list."""
        return {column: list(names) for column, names in self._prepared().classes.items()}

    def _prepared(self, options: StorageOptions = None) -> PreparedDataset:
        """Found once, so that a copy in another process reads the same version."""
        options = self._own_options or options
        if self._found is None or options not in (None, self._found[0]):
            store, folder = find_folder(self.name, self.data_dir, options)
            self._found = options, PreparedDataset(store, store.absolute(folder))
        return self._found[1]

    def _open(self, opener: Opener) -> RecordSource:
        prepared = self._prepared(opener.storage_options)
        prepared.check_format()
        ranges = select_counted(prepared, self.split, opener.compression, opener.memory)
        records = TFDSRecords(prepared, ranges, opener.compression, opener.memory)
        if all(len(each.records) == each.shard_length for each in ranges):
            return records
        spans = [Span(n, each.records.start, each.records.stop) for n, each in enumerate(ranges)]
        return Selection.of_spans(records, spans)
