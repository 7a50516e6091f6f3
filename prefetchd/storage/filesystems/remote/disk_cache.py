"""Blocks of remote files, kept on disk within a limit and shared between processes.

A block's file is one CRC32C for each page, then the bytes. It is made at its full size while the
ledger is locked, and filled afterwards: one that is unfinished or damaged fails a CRC, and is
fetched again. So there are no temporary files, and a crash leaves nothing to repair.
"""

import contextlib
import fcntl
import logging
import os
import time
from collections.abc import Iterator

from ....codec import framing

logger = logging.getLogger("prefetchd")

VERSION = 1
BLOCK_BYTES = 1 << 20

_PAGE_BYTES = 64 << 10
_HEADER_BYTES = 4 * (BLOCK_BYTES // _PAGE_BYTES)
_DISK_UNIT_BYTES = 4096
_FULL_SECONDS = 60
_IDLE_SECONDS = 86400


class DiskCache:
    """One that cannot be read or written costs requests, and is no error.

    Room is made only from blocks last used before `since`, when the reader opened its files.
    Otherwise each epoch of a data set larger than the cache would push out what the next one needs.
    """

    def __init__(self, folder: str, limit_bytes: int) -> None:
        self.folder = os.path.join(folder, f"blocks-v{VERSION}")
        self._limit_bytes = limit_bytes
        self._full_at = 0.0
        self._warned = False

    def is_full(self, since: float) -> bool:
        return max(since, time.time() - _FULL_SECONDS) < self._full_at

    def has(self, name: str) -> bool:
        return os.path.exists(self._path(name))

    def read(self, name: str, start: int, stop: int) -> memoryview | None:
        first = start - start % _PAGE_BYTES
        size = stop + -stop % _PAGE_BYTES - first
        try:
            with open(self._path(name), "rb", buffering=0) as block:
                header = block.read(_HEADER_BYTES)
                pages = memoryview(os.pread(block.fileno(), size, _HEADER_BYTES + first))
                with contextlib.suppress(OSError):  # the cache may be read-only
                    _mark_used(block.fileno())
        except OSError:
            return None
        stored = header[4 * (first // _PAGE_BYTES) :]
        is_sound = len(pages) >= stop - first and stored.startswith(_checksums(pages))
        return pages[start - first : stop - first] if is_sound else None

    def write(self, name: str, data: memoryview, since: float) -> None:
        """Keeps a block if there is room. Two writers of one block write the same bytes."""
        if self.is_full(since) and not self.has(name):
            return
        try:
            if self._reserve(self._path(name), _HEADER_BYTES + len(data), since):
                with open(self._path(name), "r+b") as block:
                    block.write(_checksums(data).ljust(_HEADER_BYTES, b"\0"))
                    block.write(data)
                    block.truncate()
                    _mark_used(block.fileno())
            else:
                self._full_at = time.time()
        except FileNotFoundError:
            pass  # another process needed the room
        except OSError as error:
            self._full_at = time.time()
            if not self._warned:
                self._warned = True
                logger.warning("cannot cache remote files in %s: %s", self.folder, error.strerror)

    def _path(self, name: str) -> str:
        return f"{self.folder}/{name[:2]}/{name}"

    def _reserve(self, path: str, size: int, since: float) -> bool:
        with self._ledger() as ledger:
            if os.path.exists(path):
                return True
            noted, needed = os.pread(ledger, 8, 0), _on_disk(size)
            used = int.from_bytes(noted, "little")
            limit = self._limit_bytes - _DISK_UNIT_BYTES  # the ledger's own
            if len(noted) < 8 or used + needed > limit:
                if self.is_full(since) or needed > limit:
                    return False
                used = self._evict(limit - needed, since)
            fits = used + needed <= limit
            os.pwrite(ledger, (used + needed * fits).to_bytes(8, "little"), 0)
            if fits:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "xb") as block:
                    block.truncate(size)
                    _mark_used(block.fileno())
            return fits

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[int]:
        """The locked file that holds the bytes in use. A crash can only leave it too high."""
        os.makedirs(self.folder, 0o700, exist_ok=True)  # the data may be private
        with contextlib.ExitStack() as stack:
            ledger = os.open(f"{self.folder}/ledger", os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, ledger)
            fcntl.flock(ledger, fcntl.LOCK_EX)
            # A child forked meanwhile shares the lock, so closing would not release it.
            stack.callback(fcntl.flock, ledger, fcntl.LOCK_UN)
            yield ledger

    def _evict(self, most_bytes: int, since: float) -> int:
        """Counts the blocks, removes the oldest if need be, and returns the bytes left."""
        blocks = []
        for folder, _, names in os.walk(self.folder):
            for name in names if folder != self.folder else ():
                with contextlib.suppress(FileNotFoundError):
                    status = os.stat(path := f"{folder}/{name}")
                    blocks.append((status.st_mtime, _on_disk(status.st_size), path))
        used = sum(size for _, size, _ in blocks)
        # Counting is slow, so it makes room for more than one block.
        goal = most_bytes if used <= most_bytes else min(most_bytes, self._limit_bytes * 9 // 10)
        since = max(since, time.time() - _IDLE_SECONDS)
        for used_at, size, path in sorted(blocks):
            if used <= goal or used_at >= since:
                break
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            used -= size
        return used


def _checksums(data: memoryview) -> bytes:
    pages = (data[at : at + _PAGE_BYTES] for at in range(0, len(data), _PAGE_BYTES))
    return b"".join(framing.crc32c(page).to_bytes(4, "little") for page in pages)


def _on_disk(size: int) -> int:
    return size + -size % _DISK_UNIT_BYTES


def _mark_used(fd: int) -> None:
    now = time.time()  # the kernel's own stamps lag behind this clock
    os.utime(fd, (now, now))
