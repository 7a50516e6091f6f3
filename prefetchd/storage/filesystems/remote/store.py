"""What buckets and web servers have in common: finding files, and matching patterns."""

import errno
import fnmatch
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from ....threads import parallel_map
from ..base import REMOTE_THREADS, File, FoundPaths, StorageOptions
from .clients import Clients
from .credentials import options_for
from .disk_cache import DiskCache
from .failures import Failure, Kind, guarded, interruptibly, retried
from .file import FileServer, RemoteFile
from .settings import checked_settings

T = TypeVar("T")

_PEEKED_BYTES = 64


class Listing(NamedTuple):
    """What is directly in a folder, by name. A file has its metadata if the listing gives that."""

    folders: list[str]
    files: dict[str, Mapping[str, Any] | None]


class _ListedName(NamedTuple):
    """A name in a folder's listing."""

    folder: str
    name: str
    listing: Listing
    is_folder: bool


class RemoteStore(FileServer):
    """Its paths are whole URLs, secrets included. `root` is where they all start."""

    is_remote = True

    def __init__(self, root: str, options: StorageOptions) -> None:
        self.root = root
        self.scheme = root.partition("://")[0]
        self.settings = settings = checked_settings(options)
        self.cache = None
        if settings.cache_bytes:
            self.cache = DiskCache(settings.cache_dir, settings.cache_bytes)
        self.options = dict(options or {})
        self._own_options = options_for(self.scheme, settings.for_store)
        self._clients = Clients()
        self._has_answered = False

    @abstractmethod
    def _reader(self, path: str) -> tuple[Any, str]:
        """The client that reads a file, and the file's name to that client."""

    @abstractmethod
    def _list(self, folder: str) -> Listing: ...

    @abstractmethod
    def _is_folder(self, path: str, reply: Any) -> bool:
        """Whether a reply that looks like a file's stands for a folder."""

    def in_turn(self, read: Callable[[threading.Event], T]) -> T:
        """A read that is no part of a stream. A global shuffle asks for thousands at once."""

        def when_free(cancelled: threading.Event) -> T:
            with self._clients.single_reads:
                return read(cancelled)

        return interruptibly(when_free)

    def get(self, path: str, extent: tuple[int, int] | None) -> tuple[Any, bool]:
        """A reply, and whether it holds just `extent`. If not, it holds the whole file."""
        client, key = self._reader(path)
        try:
            if extent:
                return guarded(client.get, key, options={"range": extent}), True
        except Failure as failure:
            if failure.kind is not Kind.RANGE_IGNORED:
                raise
        return guarded(client.get, key), False

    def file(self, path: str) -> RemoteFile:
        def look() -> RemoteFile | None:
            # Not HEAD: a presigned URL is signed for GET alone, and this shows if ranges work.
            try:
                reply, is_ranged = self.get(path, (0, _PEEKED_BYTES))
            except Failure as failure:
                if failure.kind is not Kind.PAST_THE_END:
                    raise
                reply, is_ranged = self.get(path, None)  # it is empty
            meta = reply.meta
            if self._is_folder(path, reply):
                return None
            return RemoteFile(self, path, meta, is_ranged or meta["size"] <= _PEEKED_BYTES)

        if not self.split(path)[1] or (file := self._patiently(path, look)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such file", self.shown(path))
        return file

    def find(self, path: str) -> File | None:
        try:
            return super().find(path)
        except OSError as error:
            # A signature that was made for another file earns all sorts of refusals.
            if error.errno != Kind.REJECTED.value:
                raise
            return None

    def contents(self, folder: str, prefix: str = "") -> FoundPaths:
        listed = _named(folder, self._list(folder), lambda name: name.startswith(prefix))
        return self._found(listed)

    def names_in(self, folder: str) -> list[str]:
        listing = self._list(folder)
        return sorted([*listing.files, *(f"{name}/" for name in listing.folders)])

    def match(self, pattern: str) -> FoundPaths:
        folder, parts = pattern, list[str]()
        while self.has_wildcards(folder):
            folder, name = self.split(folder)
            parts.insert(0, name)
        if parts[-1]:
            return self._found(self._matches(folder, parts))
        return self._found(item for item in self._matches(folder, parts[:-1]) if item.is_folder)

    def _matches(
        self, folder: str, parts: list[str], listing: Listing | None = None
    ) -> Iterator[_ListedName]:
        part, rest = parts[0], parts[1:]
        if rest and not any(character in part for character in "*?["):
            yield from self._matches(self.join(folder, part), rest)
            return
        listing = listing or self._list(folder)
        is_literal = "[" in part and part in listing.folders

        def fits(name: str) -> bool:
            if is_literal:
                return name == part
            return fnmatch.fnmatchcase(name, part) and (name[0] != "." or part[0] == ".")

        if part == "**":
            yield from self._matches(folder, rest or ["*"], listing)
            rest = parts
        if rest:
            for name in filter(fits, listing.folders):
                yield from self._matches(self.join(folder, name), rest)
        else:
            yield from _named(folder, listing, fits)

    def _found(self, listed: Iterable[_ListedName]) -> FoundPaths:
        files: dict[str, _ListedName] = {}
        folders: dict[str, _ListedName] = {}
        for item in listed:
            (folders if item.is_folder else files)[self.join(item.folder, item.name)] = item

        def file(path: str) -> File:
            neighbours = files[path].listing.files
            meta = neighbours[files[path].name]
            made = RemoteFile(self, path, meta) if meta else self.file(path)
            made.neighbours = names[id(neighbours)]
            return made

        # Only the names, so that the listings' metadata is freed.
        listings = {id(item.listing.files): item.listing.files for item in files.values()}
        names = {key: frozenset(listing) for key, listing in listings.items()}
        is_described = all(item.listing.files[item.name] for item in files.values())
        paths, threads = sorted(files, key=self._order), 1 if is_described else REMOTE_THREADS
        return FoundPaths(parallel_map(file, paths, threads), sorted(folders, key=self._order))

    def _order(self, path: str) -> str:
        return path

    def _patiently(self, path: str, request: Callable[[], T]) -> T:
        def persist(cancelled: threading.Event) -> T:
            name = self.shown(path)
            return retried(request, name, self.settings, cancelled, lambda: self._has_answered)

        result = self.in_turn(persist)
        self._has_answered = True
        return result


def _named(folder: str, listing: Listing, fits: Callable[[str], bool]) -> Iterator[_ListedName]:
    yield from (_ListedName(folder, name, listing, False) for name in filter(fits, listing.files))
    yield from (_ListedName(folder, name, listing, True) for name in filter(fits, listing.folders))
