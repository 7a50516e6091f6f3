"""What the rest of prefetchd needs from a place that holds files, on disk or remote."""

import functools
import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from ...errors import DataError
from ...threads import parallel_map

StorageOptions = Mapping[str, Any] | None

FINGERPRINT_BYTES = 4096
REMOTE_THREADS = 32

_SHORT_DOWNLOAD_BYTES = 16 << 20


class ByteStream(Protocol):
    def readinto(self, out: memoryview, /) -> int:
        """Reads at least one byte, or returns 0 at the end."""

    def close(self) -> None: ...


@runtime_checkable
class Interruptible(Protocol):
    def interrupt(self) -> None:
        """From another thread: makes a stream give up its requests, and try none again."""


class Sink(Protocol):
    def write(self, data: bytes | memoryview, /) -> None: ...

    def finish(self) -> None:
        """Makes the file whole and durable."""

    def abort(self) -> None: ...


class File(ABC):
    """One version of a file. Reading fails, and never mixes, if another has taken its place."""

    # Requests are slow, so many should be in flight.
    is_remote = False
    # It can be read only once and in order, and `size` means nothing.
    is_pipe = False
    # If not, every read costs all the bytes before it too.
    takes_ranges = True
    # The names in its folder, if that was listed. They save asking for each.
    neighbours: Collection[str] | None = None

    def __init__(self, store: "Store", path: str, name: str, size: int, version: str) -> None:
        self.store = store
        self.path = path  # what `store` opens, from any working directory
        self.name = name  # what people are shown: as given, and free of secrets
        self.size = size
        self.version = version  # changes whenever the content may have
        self._fingerprint: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "neighbours": None}  # a task on one file must not carry them all

    @functools.cached_property
    def basename(self) -> str:
        return self.store.split(self.path)[1]

    @property
    def address(self) -> str:
        """Names this file among all on this machine, without secrets."""
        return self.name

    @property
    def has_far_tail(self) -> bool:
        """Whether a look at its last bytes means a long download."""
        return not self.takes_ranges and self.size > _SHORT_DOWNLOAD_BYTES

    @abstractmethod
    def open(self, start: int = 0, stop: int | None = None, ahead_bytes: int = 0) -> ByteStream:
        """The bytes from `start` to `stop`. It may fetch `ahead_bytes` in advance."""

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes:
        """`size` bytes, or fewer only at the file's end."""

    def read_extents(self, extents: Sequence[tuple[int, int]]) -> list[bytes]:
        """A `read` of each offset and size. They ascend, and one request may serve them all."""
        return [self.read(offset, size) for offset, size in extents]

    def fetch(self, offset: int, out: memoryview, cancelled: threading.Event) -> memoryview:
        """Fills and returns `out` for a `RangedStream`, which may stop wanting it."""
        if len(data := self.read(offset, len(out))) != len(out):
            raise self.changed()
        out[:] = data
        return out

    def request_unit(self) -> int:
        """Requests that do not end at a multiple of this cost as much as if they did."""
        return 1

    def fingerprint(self) -> str:
        """A digest of the size and both ends, which stays when the file is moved."""
        if self._fingerprint is None:
            starts = [] if self.is_pipe else sorted({0, max(0, self.size - FINGERPRINT_BYTES)})
            ends = self._samples(starts) if starts else [b""]
            self._fingerprint = fingerprint(self.size, ends[0], ends[-1])
        return self._fingerprint

    def note_ends(self, head: bytes, tail: bytes) -> None:
        """From a reader that has seen both ends, so that the fingerprint costs no request."""
        self._fingerprint = fingerprint(self.size, head, tail)

    def may_match(self, expected: str) -> bool:
        """Whether this is its fingerprint, or it would take a long download to tell."""
        return (self._fingerprint is None and self.has_far_tail) or self.fingerprint() == expected

    def quick_fingerprint(self) -> str:
        """The fingerprint, or a digest without the tail if that is far away."""
        return (
            fingerprint(self.size, self._samples([0])[0], b"")
            if self.has_far_tail
            else self.fingerprint()
        )

    def _samples(self, offsets: Sequence[int]) -> list[bytes]:
        return parallel_map(lambda offset: self.read(offset, FINGERPRINT_BYTES), offsets, 2)

    def changed(self) -> DataError:
        return DataError("the file was changed or replaced after it was opened", self.name)


class FoundPaths(NamedTuple):
    """Files, and the paths of folders, each in name order."""

    files: list[File]
    folders: list[str]


class Store(ABC):
    """Paths use `/`. Only a store that can be written to overrides the last five methods."""

    is_remote = False
    # For the error when a glob matches nothing.
    glob_advice = ""

    @property
    def threads(self) -> int:
        """For small requests, which are worth overlapping only if they are slow."""
        return REMOTE_THREADS if self.is_remote else 1

    @abstractmethod
    def file(self, path: str) -> File:
        """Raises `FileNotFoundError` if `path` is no file."""

    @abstractmethod
    def contents(self, folder: str, prefix: str = "") -> FoundPaths:
        """What is directly in a folder and starts with `prefix`. Nothing if there is no folder."""

    @abstractmethod
    def names_in(self, folder: str) -> list[str]:
        """The names alone, which is quicker. A folder's ends in `/`."""

    @abstractmethod
    def match(self, pattern: str) -> FoundPaths:
        """What a glob matches. A name with `[` is the folder of that name, if there is one."""

    @abstractmethod
    def walk(self, folder: str) -> Iterable[str]:
        """The paths of all files below a folder, relative to it. A folder may end in `/`."""

    def files_starting(self, folder: str, prefix: str) -> list[File]:
        return self.contents(folder, prefix).files

    def has_wildcards(self, path: str) -> bool:
        return any(character in path for character in "*?[")

    def split(self, path: str) -> tuple[str, str]:
        """The folder and the last name."""
        folder, slash, name = path.rpartition("/")
        return folder or slash, name

    def join(self, folder: str, name: str) -> str:
        return f"{folder.rstrip('/')}/{name}" if folder else name

    def shown(self, path: str) -> str:
        """`path` without secrets."""
        return path

    def is_signed_alone(self, path: str) -> bool:
        """Whether its credentials open no other file."""
        return False

    def find(self, path: str) -> File | None:
        """An optional file, such as an index."""
        try:
            return self.file(path)
        except (FileNotFoundError, PermissionError):
            return None

    def absolute(self, path: str) -> str:
        return path

    def create(self, path: str) -> Sink:
        """A new file, in a folder that is made if need be."""
        raise ValueError(f"{self.shown(path)} cannot be written to")

    def check_publishing(self, folder: str) -> None:  # noqa: B027
        """Raises if files cannot be renamed, replaced and removed there. It may make the folder."""

    def rename(self, path: str, target: str) -> None:
        raise NotImplementedError

    def remove(self, path: str) -> None:
        """Removes a file if it exists."""
        raise NotImplementedError

    def sync(self, folder: str) -> None:  # noqa: B027
        """Makes the renames in a folder durable."""


def threads_for(files: Iterable[File]) -> int:
    """For small reads, which are worth overlapping only if they are slow."""
    return REMOTE_THREADS if any(file.is_remote for file in files) else 1


def fingerprint(size: int, head: bytes, tail: bytes) -> str:
    return hashlib.blake2b(size.to_bytes(8, "little") + head + tail, digest_size=8).hexdigest()
