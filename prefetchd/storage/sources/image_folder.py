"""`ImageFolder`: a folder for each class of images, as a source."""

import errno
import functools
import logging
import os
from collections.abc import Sequence

import numpy as np

from ...codec.arrays import Array
from ...errors import printable
from ..filesystems.base import StorageOptions
from ..filesystems.locating import PathLike, locate
from .reprs import as_call

logger = logging.getLogger("prefetchd")

IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".gif", ".bmp", ".webp")
_CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini", "Icon\r")


class ImageFolder:
    """One record for each image under `root/<class>/`, at any depth: `image` and `label`.

    A label is its class's place in `classes`, which is by default the folders' names, sorted.
    Pass the training set's `.classes` to a validation set, so that their labels agree.
    """

    def __init__(
        self,
        root: PathLike,
        classes: Sequence[str] | None = None,
        *,
        storage_options: StorageOptions = None,
    ) -> None:
        self.root = os.fsdecode(root)
        if classes is not None:
            if isinstance(classes, str) or not all(isinstance(name, str) for name in classes):
                raise TypeError("classes must be a list of folder names")
            if len(set(classes)) != len(classes):
                raise ValueError("classes names a class twice")
        self._classes = None if classes is None else list(classes)
        self._storage_options = storage_options

    def __repr__(self) -> str:
        return as_call(self, self.root, classes=self._classes)

    @property
    def classes(self) -> list[str]:
        return list(self._images if self._classes is None else self._classes)

    def labelled_paths(self) -> tuple[list[str], Array]:
        """Every image, in class order and then name order, and its label."""
        store, root = locate(self.root, self._storage_options)
        names, labels = self.labelled_names()
        return [store.join(root, name) for name in names], labels

    def labelled_names(self) -> tuple[list[str], Array]:
        """The same, by their paths from `root`."""
        store, root = locate(self.root, self._storage_options)
        shown = store.shown(root)
        labels = {name: label for label, name in enumerate(self.classes)}
        for name, paths in self._images.items():
            if paths and name not in labels:
                raise ValueError(
                    f"{printable(shown)} has images of {name!r}, which is not in classes"
                )
        pairs = [
            (path, label) for name, label in labels.items() for path in self._images.get(name, [])
        ]
        if not pairs:
            raise FileNotFoundError(errno.ENOENT, "No images in class folders under", shown)
        return [path for path, _ in pairs], np.array([label for _, label in pairs], np.int64)

    @functools.cached_property
    def _images(self) -> dict[str, list[str]]:
        store, root = locate(self.root, self._storage_options)
        images: dict[str, list[str]] = {}
        others = []
        for relative in store.walk(root):
            parts = relative.split("/")
            if any(part.startswith(".") or part in _CLUTTER for part in parts):
                continue
            if len(parts) > 1:
                images.setdefault(parts[0], [])
            if len(parts) > 1 and relative.lower().endswith(IMAGE_EXTENSIONS):
                images[parts[0]].append(relative)
            elif parts[-1]:
                others.append(relative)
        if others:
            logger.warning(
                "passed over %d %s under %s that %s in a class folder, such as %r",
                len(others),
                "file" if len(others) == 1 else "files",
                printable(store.shown(root)),
                "is not an image" if len(others) == 1 else "are not images",
                min(others),
            )
        return {name: sorted(paths) for name, paths in sorted(images.items())}
