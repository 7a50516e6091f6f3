"""Writes shards under hidden names, and gives them their real ones all at the end."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...codec import spec_dicts
from ...codec.specs import Features
from ...threads import parallel_map
from ..filesystems.atomic import staged
from ..filesystems.base import StorageOptions
from ..filesystems.locating import PathLike, locate
from ..index import index_file
from ..index.index_file import ShardFacts
from . import recent_listings
from .compression import Compression
from .earlier_output import HIDDEN_METADATA, EarlierOutput, hidden_prefix
from .metadata_names import flat_metadata_name, own_metadata_name
from .names import ShardSet, split_extension
from .publish_lock import publish_lock
from .shard_writer import ShardWriter


class Target:
    """Where a file or a set of shards is to appear. Other processes can write its shards.

    `overwrite` says what becomes of the files that the name has by then: True deletes them, and
    False refuses to publish. None deletes those of an earlier write, and moves others aside.
    """

    def __init__(
        self, path: PathLike, storage_options: StorageOptions = None, overwrite: bool | None = None
    ) -> None:
        self._storage_options = storage_options
        self.store, path = locate(path, storage_options)
        if not path or path.endswith("/") or os.path.isdir(path):
            raise IsADirectoryError(f"{self.store.shown(path)!r} is a folder; name a file in it")
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path!r} is a pipe or a device, and only files can be written")
        self.folder, self.name = self.store.split(self.store.absolute(path))
        self._overwrite = overwrite
        self._hidden = f"{hidden_prefix(self.name)}.{os.urandom(6).hex()}"
        self.has_named_shards = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "store"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.store = locate(self.folder, self._storage_options)[0]

    def path_of(self, name: str) -> str:
        return self.store.join(self.folder, name)

    def check_file_system(self) -> None:
        """Raises before the work if the files could be written there, but not published.

        It tries with a tiny `.probe.*.tmp` file, which stays on a mount that cannot delete.
        """
        self.store.check_publishing(self.folder)

    def check_replaceable(self, numbered: bool) -> None:
        """Raises before the work what `publish` would raise after it."""
        self._earlier_output([], numbered)

    def new_shard(self, compression: Compression) -> ShardWriter:
        name = f"{self._hidden}.{os.urandom(6).hex()}.tmp"
        return ShardWriter(self.store.create(self.path_of(name)), name, compression)

    def names(self, count: int, numbered: bool) -> list[str]:
        stem, extension = split_extension(self.name)
        shards = ShardSet(stem, count, extension)
        return [shards.name(number) for number in range(count)] if numbered else [self.name]

    def publish(
        self,
        shards: Sequence[ShardFacts],
        numbered: bool,
        features: Features | None,
        about: Mapping[str, Any] | None = None,
    ) -> list[str]:
        """Takes the old files away, names the shards, and adds the metadata. Returns paths.

        No new shard has its name while an old one has, so a kill cannot leave both. The next write
        removes the hidden files of one that was killed here.
        """
        names = self.names(len(shards), numbered)
        named = [shard._replace(name=name) for shard, name in zip(shards, names, strict=True)]
        dicts = spec_dicts.to_dicts(features) if features else None
        parts = index_file.serialise(named, features=dicts, about=dict(about or {}))
        metadata = self.path_of(own_metadata_name(self.name))
        pending = self.path_of(f"{self._hidden}.new{HIDDEN_METADATA}")
        # Names with one flat name share a lock, since one may move the other's older metadata.
        lock = self.path_of(hidden_prefix(flat_metadata_name(self.name)))
        with publish_lock(self.store, lock) as (check, may_follow_kill):
            earlier = self._earlier_output(names, numbered, may_follow_kill)
            recent_listings.note_files(self.folder, names)
            with (
                staged(self.store, metadata, parts, pending),
                earlier.cleared(bool(self._overwrite), self._hidden, check) as had_files,
            ):
                if had_files:
                    self._sync()
                self._rename_all([shard.name for shard in shards], names, check)
                self.has_named_shards = True
                self._sync()
                check()
            self._sync()
        return [self.store.shown(self.path_of(name)) for name in names]

    def discard(self) -> None:
        """Removes whatever is still under a hidden name, whoever wrote it."""
        with contextlib.suppress(OSError):
            for file in self.store.files_starting(self.folder, self._hidden):
                self.store.remove(file.path)

    def _sync(self) -> None:
        with contextlib.suppress(PermissionError):  # a folder that may be written but not read
            self.store.sync(self.folder)

    def _earlier_output(
        self, names: Sequence[str], numbered: bool, may_follow_kill: bool = True
    ) -> EarlierOutput:
        needs_listing = (
            numbered
            or may_follow_kill
            or self._overwrite is not None
            or not recent_listings.rules_out_shards(self.folder, self.name)
        )
        earlier = EarlierOutput(self.store, self.folder, self.name, names, needs_listing)
        if self._overwrite is not None:
            if numbered and earlier.listing_error:
                raise earlier.listing_error
            if not self._overwrite:
                earlier.refuse_to_replace()
        return earlier

    def _rename_all(self, hidden: list[str], names: list[str], check: Callable[[], None]) -> None:
        done: list[str] = []

        def rename(number: int) -> None:
            check()
            self.store.rename(self.path_of(hidden[number]), self.path_of(names[number]))
            done.append(names[number])

        try:
            # In a bucket, a rename is a copy.
            parallel_map(rename, range(len(names)), self.store.threads)
        except BaseException:
            with contextlib.suppress(OSError):
                for name in done:
                    check()
                    self.store.remove(self.path_of(name))
            raise
