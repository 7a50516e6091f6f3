"""What is under a name before a write is published there, and how it is taken away."""

import contextlib
import errno
import logging
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from ...errors import DataError, printable
from ...threads import parallel_map
from ..filesystems.base import Store
from ..index import index_file
from ..index.dali_idx import idx_names
from ..index.index_file import BadIndex, IndexEntry
from . import recent_listings
from .metadata_names import (
    clipped,
    flat_metadata_name,
    name_digest,
    own_metadata_name,
    writer_names,
)
from .names import split_extension

logger = logging.getLogger("prefetchd")

# Ends the hidden name of metadata. Only the holder of the name's lock has such a file.
HIDDEN_METADATA = ".metadata.tmp"

_UNREADABLE = (BadIndex, DataError, FileNotFoundError, PermissionError)


def hidden_prefix(name: str) -> str:
    """Starts the hidden files of every write to `name`, and of no other."""
    return f".{name[:40]}.{name_digest(name)}"


def output_pattern(name: str) -> re.Pattern[str]:
    """Matches the file of this name, and its shards in sets of any size."""
    stem, extension = map(re.escape, split_extension(name))
    return re.compile(rf"{stem}(?:-\d{{5,}}-of-\d{{5,}})?{extension}", re.ASCII)


class EarlierOutput:
    """The files of a name, whoever wrote them, and the hidden ones of publishers that were killed.

    Where the folder is not listed, it finds those in the metadata and among `new_names`.
    """

    def __init__(
        self, store: Store, folder: str, name: str, new_names: Sequence[str], needs_listing: bool
    ) -> None:
        self._store, self._folder, self._name = store, folder, name
        self._new_names = new_names
        self._pattern = output_pattern(name)
        self.listing_error: PermissionError | None = None
        self._present = self._listed() if needs_listing else self._found_without_listing()
        self._data = sorted(filter(self._pattern.fullmatch, self._present), key=self._removal_order)
        prefix = f"{hidden_prefix(name)}."
        self._hidden = [found for found in self._present if found.startswith(prefix)]
        self._abandoned = [found for found in self._hidden if found.endswith(HIDDEN_METADATA)]

    def refuse_to_replace(self) -> None:
        if self._data:
            advice = "Not replacing without --overwrite (overwrite=True)"
            shown = self._store.shown(self._path(self._data[0]))
            raise FileExistsError(errno.EEXIST, advice, shown)

    @contextlib.contextmanager
    def cleared(self, overwrite: bool, hidden: str, check: Callable[[], None]) -> Iterator[bool]:
        """Makes way for the new files, which the block names. Gives whether any were there.

        The data goes before its metadata, so that a kill leaves the proof of who made it. `hidden`
        starts the hidden names of this write.
        """

        def remove(name: str) -> None:
            check()
            self._store.remove(self._path(name))

        def rename(names: tuple[str, str]) -> None:
            check()
            self._store.rename(*map(self._path, names))

        metadata = {name: self._entries(name) for name in self._metadata_names() & self._present}
        ours = [name for name, entries in metadata.items() if self._are_ours(entries)]
        proofs = [*map(metadata.__getitem__, ours), *map(self._entries, self._abandoned)]
        strangers = [] if overwrite else self._unproven(proofs)
        proven = sorted({*self._data} - {*strangers}, key=self._removal_order)
        strangers += self._metadata_of_single_shards()
        in_the_way = own_metadata_name(self._name)
        if in_the_way in metadata and in_the_way not in ours:
            if rightful := self._rightful_name(in_the_way, metadata[in_the_way]):
                rename((in_the_way, rightful))
            else:
                strangers.append(in_the_way)

        parallel_map(remove, self._abandoned_shards(), self._store.threads)
        if overwrite:
            indexes = [idx_names(name)[0] for name in self._data]
            stale = [name for name in indexes if self.listing_error or name in self._present]
            parallel_map(remove, stale + strangers, self._store.threads)
        else:
            parallel_map(rename, self._announce_aside(strangers), self._store.threads)
        # One file takes the place of another in one step, so its readers never miss it.
        is_swap = self._name in proven and list(self._new_names) == [self._name]
        parallel_map(remove, proven[:-1] if is_swap else proven, self._store.threads)
        retired = {name: f"{hidden}.{number}{HIDDEN_METADATA}" for number, name in enumerate(ours)}
        try:
            for name in ours:
                if is_swap:
                    rename((name, retired[name]))
                else:
                    remove(name)
            yield bool(self._data)
        except BaseException:
            with contextlib.suppress(OSError):
                for name in ours if is_swap else ():
                    if self._is_described(self._name, [metadata[name]]):
                        rename((retired[name], name))
            raise
        for name in [*self._abandoned, *(retired.values() if is_swap else ())]:
            remove(name)

    def _path(self, name: str) -> str:
        return self._store.join(self._folder, name)

    def _removal_order(self, name: str) -> tuple[bool, str]:
        """The single file is last. While it is there, its name does not stand for stale shards."""
        return name == self._name, name

    def _metadata_names(self) -> set[str]:
        return {own_metadata_name(self._name), flat_metadata_name(self._name)}

    def _listed(self) -> set[str]:
        try:
            return set(recent_listings.list_folder(self._store, self._folder))
        except PermissionError as error:
            self.listing_error = error
            return self._found_without_listing()

    def _found_without_listing(self) -> set[str]:
        metadata = self._metadata_names()
        described = (name for found in metadata for name in self._entries(found))
        names = {*metadata, *filter(self._pattern.fullmatch, described), *self._new_names}
        paths = [self._path(name) for name in names | {self._name}]
        files = parallel_map(self._store.find, paths, self._store.threads)
        return {file.basename for file in files if file}

    def _entries(self, metadata: str) -> dict[str, IndexEntry]:
        try:
            return index_file.read_index(self._store.file(self._path(metadata))).entries
        except _UNREADABLE:
            return {}

    def _are_ours(self, names: Collection[str]) -> bool:
        return bool(names) and all(map(self._pattern.fullmatch, names))

    def _is_described(self, name: str, proofs: Sequence[dict[str, IndexEntry]]) -> bool:
        stated = [entries[name].fingerprint for entries in proofs if name in entries]
        try:
            return bool(stated) and self._store.file(self._path(name)).fingerprint() in stated
        except _UNREADABLE:
            return False

    def _unproven(self, proofs: Sequence[dict[str, IndexEntry]]) -> list[str]:
        def is_expendable(name: str) -> bool:
            if self._is_described(name, proofs):
                return True
            # An empty file that reserves the name, as `mkstemp` makes, holds nothing to keep.
            file = self._store.find(self._path(name)) if name == self._name else None
            return file is not None and not file.size and name in self._new_names

        verdicts = parallel_map(is_expendable, self._data, self._store.threads)
        return [name for name, verdict in zip(self._data, verdicts, strict=True) if not verdict]

    def _metadata_of_single_shards(self) -> list[str]:
        """Of shards that each had a Writer. Left behind, it would misdescribe the new ones."""
        shards = {*self._data, *self._new_names} - {self._name}
        namings = (own_metadata_name, flat_metadata_name)
        names = {naming(shard) for shard in shards for naming in namings} & self._present
        return sorted(
            name for name in names - self._metadata_names() if self._are_ours(self._entries(name))
        )

    def _rightful_name(self, metadata: str, entries: Collection[str]) -> str | None:
        """For older metadata that has the flat name which is now ours alone."""
        for owner in writer_names(next(iter(entries))) if entries else ():
            if flat_metadata_name(owner) == metadata and "/" not in owner:
                name = own_metadata_name(owner)
                return None if self._store.find(self._path(name)) else name
        return None

    def _abandoned_shards(self) -> list[str]:
        """With these gone, a publisher that had only stalled can add nothing to the new set."""
        writes = tuple(name.rsplit(".", 3)[0] for name in self._abandoned)
        return [n for n in self._hidden if n.startswith(writes) and n not in self._abandoned]

    def _announce_aside(self, names: Sequence[str]) -> list[tuple[str, str]]:
        """Each name with a hidden one. The warning comes first, in case of a kill."""
        moves = [(name, clipped(f".{name}", f".{os.urandom(4).hex()}.old")) for name in names]
        if moves:
            logger.warning(
                "moving %d file%s aside, which this name's metadata does not show to be a Writer's "
                "own: %s becomes %s%s; delete what is not needed",
                len(moves),
                "s" * (len(moves) > 1),
                printable(self._store.shown(self._path(moves[0][0]))),
                printable(moves[0][1]),
                ", and so on" * (len(moves) > 1),
            )
        return moves
