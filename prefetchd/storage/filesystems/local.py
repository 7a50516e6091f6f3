"""Files on this machine."""

import contextlib
import errno
import glob
import io
import os
import stat
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...codec import framing
from ...codec.records import Origin
from ...errors import DataError
from .base import FINGERPRINT_BYTES, ByteStream, File, FoundPaths, Sink, Store

_NO_SUCH_NAME = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)
_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EPERM)
_WRITE_BACK_BYTES = 4 << 20


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Gives the errors of calls on a descriptor the file's name."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or path
        raise


def absolute(path: str) -> str:
    """Like `os.path.abspath`, but `link/..` is the folder above the link's target."""
    above, dots, below = f"/{path}/".rpartition("/../")
    if dots:
        path = os.path.join(os.path.realpath(f"{above}/.."[1:]), below.lstrip("/"))
    return os.path.abspath(path)


class Stamp(NamedTuple):
    """What `stat` says of a file. The device is left out, as each mount has another."""

    size: int
    inode: int
    modified_ns: int
    changed_ns: int
    access: str  # its mode, owner, group and links, which move `changed_ns` as a write does

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        access = f"{status.st_mode:o}-{status.st_uid}-{status.st_gid}-{status.st_nlink}"
        times = status.st_mtime_ns, status.st_ctime_ns
        return cls(status.st_size, status.st_ino, *times, sys.intern(access))


class LocalFile(File):
    def __init__(self, name: str, status: os.stat_result) -> None:
        version = f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"
        super().__init__(LOCAL, absolute(name), name, status.st_size, version)
        self.modified_ns = status.st_mtime_ns
        self.stamp = Stamp.of(status)
        if not stat.S_ISREG(status.st_mode):
            self.is_pipe, self.size = True, sys.maxsize

    @property
    def address(self) -> str:
        return self.path

    @property
    def identity(self) -> tuple[bytes, int, int]:
        """For the C extension: the path, and the size and modification time that it must have."""
        return os.fsencode(self.path), self.size, self.modified_ns

    def open(self, start: int = 0, stop: int | None = None, ahead_bytes: int = 0) -> ByteStream:
        return LocalStream(Descriptor(self), start, self.size if stop is None else stop)

    def read(self, offset: int, size: int) -> bytes:
        return self.read_extents([(offset, size)])[0]

    def read_extents(self, extents: Sequence[tuple[int, int]]) -> list[bytes]:
        descriptor = Descriptor(self)
        try:
            return [descriptor.read(offset, size) for offset, size in extents]
        finally:
            descriptor.close()

    def _samples(self, offsets: Sequence[int]) -> list[bytes]:
        return self.read_extents([(offset, FINGERPRINT_BYTES) for offset in offsets])


class Descriptor:
    """An open file, which closes when the last block or stream that needs it is gone."""

    fd = -1

    def __init__(self, file: LocalFile) -> None:
        self.file = file
        self.fd = os.open(file.path, os.O_RDONLY)
        try:
            self.check_unchanged()
        except BaseException:
            self.close()
            raise

    @property
    def handle(self) -> tuple[int, int, int]:
        return self.fd, self.file.size, self.file.modified_ns

    def check_unchanged(self) -> None:
        now, file = os.fstat(self.fd), self.file
        if not file.is_pipe and (now.st_size, now.st_mtime_ns) != (file.size, file.modified_ns):
            raise file.changed()

    def read(self, offset: int, size: int) -> bytes:
        parts, end = [], min(offset + size, self.file.size)
        with naming(self.file.name):
            while offset < end:
                parts.append(os.pread(self.fd, end - offset, offset))
                if not parts[-1]:
                    raise self.file.changed()
                offset += len(parts[-1])
        return b"".join(parts)

    def read_records(
        self, origins: Sequence[Origin], sizes: Sequence[int]
    ) -> Iterator[bytes | DataError]:
        return map(self._read_record, origins, sizes)

    def _read_record(self, origin: Origin, size: int) -> bytes | DataError:
        assert origin.offset is not None
        record = self.read(origin.offset, size + framing.FRAME_BYTES)
        self.check_unchanged()
        if framing.checked_length(record) != size or not framing.payload_is_sound(record, size):
            return DataError(framing.BAD_PAYLOAD, *origin)
        return record[framing.HEADER_BYTES : -4]

    def close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close


class LocalStream:
    def __init__(self, descriptor: Descriptor, start: int, stop: int) -> None:
        self.position = start
        self._descriptor = descriptor
        self._stop = stop
        self._is_let_go = False

    @property
    def descriptor(self) -> Descriptor:
        if self._is_let_go:
            self._descriptor, self._is_let_go = Descriptor(self._descriptor.file), False
        return self._descriptor

    def let_go(self) -> None:
        """Closes the file until the next read, if it can be opened again."""
        if not self._descriptor.file.is_pipe:
            self._descriptor.close()
            self._is_let_go = True

    def readinto(self, out: memoryview, /) -> int:
        descriptor, out = self.descriptor, out[: max(0, self._stop - self.position)]
        if not out:
            return 0
        with naming(descriptor.file.name):
            if descriptor.file.is_pipe:
                return os.readv(descriptor.fd, [out])
            got = os.preadv(descriptor.fd, [out], self.position)
            descriptor.check_unchanged()
        if not got:
            raise descriptor.file.changed()
        self.position += got
        return got

    def close(self) -> None:
        self._is_let_go = False
        self._descriptor.close()


class LocalSink:
    def __init__(self, path: str, is_durable: bool) -> None:
        self._path = path
        self._is_durable = is_durable
        self._file = io.FileIO(path, "x")
        self._size = self._written_back = 0
        self._closing = threading.RLock()

    def write(self, data: bytes | memoryview, /) -> None:
        rest = memoryview(data).cast("B")
        self._size += len(rest)
        with naming(self._path):
            while rest:
                rest = rest[os.write(self._file.fileno(), rest) :]
        if self._is_durable and self._size - self._written_back >= _WRITE_BACK_BYTES:
            self._start_write_back()

    def finish(self) -> None:
        with naming(self._path), contextlib.closing(self):
            if self._is_durable:
                os.fsync(self._file.fileno())

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self.close()

    def close(self) -> None:
        """Two threads that close one file at once can crash a free-threaded Python."""
        with self._closing:
            self._file.close()

    def _start_write_back(self) -> None:
        """So that the sync finds little left to do."""
        start, self._written_back = self._written_back, self._size
        if sys.platform == "linux":
            # Linux starts to write the dirty pages, and keeps them cached since they are in use.
            with contextlib.suppress(OSError):
                advice = os.POSIX_FADV_DONTNEED
                os.posix_fadvise(self._file.fileno(), start, self._size - start, advice)


class LocalStore(Store):
    def __init__(self, is_durable: bool = True) -> None:
        """If not `is_durable`, new files are not synced, so a crash may spoil them."""
        self._is_durable = is_durable

    def file(self, path: str) -> LocalFile:
        try:
            status = os.stat(path)
        except OSError as error:
            if error.errno not in _NO_SUCH_NAME:
                raise
            status = None
        if status is None or stat.S_ISDIR(status.st_mode):
            raise FileNotFoundError(errno.ENOENT, "No such file", path)
        return LocalFile(path, status)

    def contents(self, folder: str, prefix: str = "") -> FoundPaths:
        names = frozenset(entry.name for entry in _entries(folder))
        found = self._found(self.join(folder, name) for name in names if name.startswith(prefix))
        for file in found.files:
            file.neighbours = names
        return found

    def names_in(self, folder: str) -> list[str]:
        return sorted(entry.name + "/" * entry.is_dir() for entry in _entries(folder))

    def match(self, pattern: str) -> FoundPaths:
        parts = pattern.split("/")
        for at, part in enumerate(parts):
            as_folder = "/".join([*parts[:at], glob.escape(part), ""])
            if "[" in part and glob.glob(as_folder, recursive=True):
                parts[at] = glob.escape(part)
        paths = glob.glob("/".join(parts), recursive=True)
        return self._found({path.rstrip("/") or "/" for path in paths})

    def walk(self, folder: str, _above: frozenset[str] = frozenset()) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in _above:
            return  # a link to a folder that holds it
        with os.scandir(folder) as scan:
            entries = [(entry.name, entry.is_dir()) for entry in scan]
        for name, is_folder in entries:
            if not is_folder:
                yield name
            elif not name.startswith("."):
                below = self.walk(self.join(folder, name), _above | {real})
                yield from (f"{name}/{path}" for path in ("", *below))

    def _found(self, paths: Iterable[str]) -> FoundPaths:
        files: list[File] = []
        folders = []
        for path in sorted(paths):
            try:
                status = os.stat(path)
            except FileNotFoundError:
                if not os.path.islink(path):
                    continue  # removed since it was listed
                status = os.lstat(path)
                # A broken link stays in the list, so that it is an error if it is wanted.
                files.append(LocalFile(path, status))
                files[-1].is_pipe, files[-1].size = False, status.st_size
                continue
            if stat.S_ISDIR(status.st_mode):
                folders.append(path)
            else:
                files.append(LocalFile(path, status))
        return FoundPaths(files, folders)

    def absolute(self, path: str) -> str:
        return absolute(path)

    def create(self, path: str) -> Sink:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return LocalSink(path, self._is_durable)

    def check_publishing(self, folder: str) -> None:
        """It tries each step on files of one byte, as no call tells what a mount can do."""
        os.makedirs(folder, exist_ok=True)
        first, second = (self.join(folder, f".probe.{os.urandom(6).hex()}.tmp") for _ in range(2))
        try:
            _write_byte(first)
            with _needing("rename files", folder):
                self.rename(first, second)
            _write_byte(first)
            with _needing("replace files", folder):
                self.rename(first, second)
            with _needing("delete files", folder):
                self.remove(second)
        except BaseException:
            for path in (first, second):
                with contextlib.suppress(OSError):
                    self.remove(path)
            raise

    def rename(self, path: str, target: str) -> None:
        os.replace(path, target)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def sync(self, folder: str) -> None:
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some mounts cannot
                raise
        finally:
            os.close(fd)


def _write_byte(path: str) -> None:
    """Mountpoint finishes an empty file only some time after it is closed."""
    with naming(path), io.FileIO(path, "x") as file:
        file.write(b"\0")


@contextlib.contextmanager
def _needing(ability: str, folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        cause = (
            f"This file system cannot {ability} ({error.strerror}), so they could not appear whole "
            "or not at all. If it is a mounted bucket, as with Mountpoint for S3, write to the "
            "bucket's s3:// URL instead, or else to a disk"
        )
        raise OSError(errno.ENOTSUP, cause, folder) from None


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder or ".") as entries:
            return list(entries)
    except OSError as error:
        if error.errno not in _NO_SUCH_NAME:
            raise
        return []


LOCAL = LocalStore()
