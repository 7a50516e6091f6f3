"""What scans have found, kept in the user's cache folder and shared between processes."""

import contextlib
import fcntl
import hashlib
import logging
import os
from collections.abc import Iterator

from ...machine import cache_folder
from ..filesystems.atomic import Parts, write_whole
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
            entries, header = index_file.read_index(self.entry(file))
        except Exception:  # missing, unreadable, damaged, or replaced just now
            return None
        entry = entries.get(file.basename)
        fresh = entry and entry.size == file.size and header.get("file_version") == file.version
        return entry if fresh else None

    def save(self, file: File, facts: ShardFacts) -> Entry | None:
        parts = index_file.serialise([facts], file_version=file.version)
        return self.load(file) if self.write(file, parts) else None

    def entry(self, file: File, topic: str = "") -> File:
        """The one that holds a file's offsets, or whatever else `topic` names."""
        return _STORE.file(self._path(file, topic))

    def write(self, file: File, parts: Parts, topic: str = "") -> bool:
        try:
            write_whole(_STORE, self._path(file, topic), parts)
        except OSError as error:
            if not self._warned:
                self._warned = True
                logger.warning("cannot cache offsets (%s); set PREFETCHD_CACHE_DIR", error)
            return False
        return True

    @contextlib.contextmanager
    def claim(self, file: File, wait: bool) -> Iterator[bool]:
        """Whether this thread should scan `file`, because no other is doing so."""
        with contextlib.ExitStack() as stack:
            ours = True
            try:
                os.makedirs(self.folder, exist_ok=True)
                path = os.path.join(self.folder, f"{_digest(file.address)[:2]}.lock")
                lock = stack.enter_context(open(path, "ab"))
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                # A child forked meanwhile shares the lock, so closing would not release it.
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)
            except BlockingIOError:
                ours = False
            except OSError:
                pass  # no locks here
            yield ours

    def _path(self, file: File, topic: str) -> str:
        about = f"-{_digest(topic)}" if topic else ""
        return f"{self.folder}/{_digest(file.address)}{about}{index_file.SUFFIX}"


def _digest(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=16).hexdigest()
