"""Offsets found by scanning, kept in the user's cache folder and shared between processes."""

import contextlib
import fcntl
import hashlib
import logging
import os
from collections.abc import Iterator

from ...machine import cache_folder
from ..filesystems.atomic import write_whole
from ..filesystems.base import File
from ..filesystems.local import LocalStore
from . import index_file
from .index_file import Entry, ShardFacts

logger = logging.getLogger("prefetchd")

_STORE = LocalStore(is_durable=False)  # an entry that a crash spoils fails its CRC


class IndexCache:
    """A cache that cannot be read or written costs scans, and is no error."""

    def __init__(self) -> None:
        self.folder = os.path.join(cache_folder(), f"index-v{index_file.VERSION}")
        self._warned = False

    def load(self, file: File) -> Entry | None:
        try:
            entries, header = index_file.read_index(_STORE.file(self._path(file)))
        except Exception:  # missing, unreadable, damaged, or replaced just now
            return None
        entry = entries.get(file.basename)
        fresh = entry and entry.size == file.size and header.get("file_version") == file.version
        return entry if fresh else None

    def save(self, file: File, facts: ShardFacts) -> Entry | None:
        try:
            parts = index_file.serialise([facts], file_version=file.version)
            write_whole(_STORE, self._path(file), parts)
        except OSError as error:
            if not self._warned:
                self._warned = True
                logger.warning("cannot cache offsets (%s); set PREFETCHD_CACHE_DIR", error)
            return None
        return self.load(file)

    @contextlib.contextmanager
    def claim(self, file: File, wait: bool) -> Iterator[bool]:
        """Whether this thread should scan `file`, because no other is doing so."""
        with contextlib.ExitStack() as stack:
            ours = True
            try:
                os.makedirs(self.folder, exist_ok=True)
                path = os.path.join(self.folder, f"{self._digest(file)[:2]}.lock")
                lock = stack.enter_context(open(path, "ab"))
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                # A child forked meanwhile shares the lock, so closing would not release it.
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)
            except BlockingIOError:
                ours = False
            except OSError:
                pass  # no locks here
            yield ours

    def _digest(self, file: File) -> str:
        return hashlib.blake2b(os.fsencode(file.address), digest_size=16).hexdigest()

    def _path(self, file: File) -> str:
        return f"{self.folder}/{self._digest(file)}{index_file.SUFFIX}"
