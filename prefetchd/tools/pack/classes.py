"""The class names that are stored with a pack."""

from ...errors import printable
from ...storage.filesystems.base import File, StorageOptions
from ...storage.index.catalog import Catalog
from ...storage.sources.base import spread_over
from ...storage.tfrecord import discovery

_CHECKED_FILES = 16


def read_classes(source: discovery.Paths, *, storage_options: StorageOptions = None) -> list[str]:
    """The class names of shards that `pack` wrote. A label is its class's place in the list."""
    catalog = Catalog()

    def classes_of(file: File) -> list[str]:
        if (names := catalog.classes(file, probe=True)) is None:
            raise ValueError(
                f"no class names are stored for {printable(file.name)}; `prefetchd pack` puts them "
                "in the .prefetchd file beside its shards"
            )
        return names

    first, *others = spread_over(discovery.resolve(source, storage_options), _CHECKED_FILES)
    classes = classes_of(first)
    for file in others:
        if classes_of(file) != classes:
            raise ValueError(
                f"{printable(first.name)} and {printable(file.name)} have different classes"
            )
    return classes
