"""What scans have found, kept in the user's cache folder and shared between processes."""

import contextlib
import errno
import fcntl
import hashlib
import logging
import os
from collections.abc import Iterator

from ...errors import DataError
from ...machine import cache_folder
from ..filesystems.atomic import Parts, write_whole
from ..filesystems.base import File
from ..filesystems.local import LocalFile, LocalStore
from . import index_file, sightings
from .index_file import BadIndex, IndexEntry, ShardFacts
from .sightings import Sighting

logger = logging.getLogger("prefetchd")

_STORE = LocalStore(is_durable=False)  # an entry that a crash spoils fails its CRC
_NO_RENAME = "its file system cannot rename or replace files"
# For a file that belies a presumed entry. Dropping that unasked would change the counts, and so the
# order, under ranks that open later and under a job that restarts from a saved state.
ADVICE_ON_REWRITE = (
    "it was rewritten with the same size and modification time, so `touch` it or delete every "
    "machine's index cache, and then start the epoch afresh"
)


class IndexCache:
    """A cache that cannot be read or written costs scans, and is no error."""

    def __init__(self) -> None:
        self.folder = os.path.join(cache_folder(), f"index-v{index_file.VERSION}")
        self._sightings = os.path.join(cache_folder(), f"sightings-v{sightings.VERSION}")
        self._warned = self._lacks_rename = False

    def load(self, file: File) -> IndexEntry | None:
        try:
            entries, header = index_file.read_index(self.entry(file))
        except Exception:  # missing, unreadable, damaged, or replaced just now
            return None
        entry, version = entries.get(file.basename), header.get("file_version")
        if entry and entry.size == file.size and self.is_current(file, version):
            return entry._replace(is_presumed=version != file.version)
        return None

    def is_current(self, file: File, stored_version: object) -> bool:
        """Whether an entry with this `file_version` is about the file as it is now."""
        if stored_version == file.version:
            return True
        sighting = self._recognise(file)
        return sighting is not None and sighting.file_version == stored_version

    def version_to_store(self, file: File) -> str:
        """The `file_version` for a new entry. All entries about the same content share one."""
        if sighting := self._recognise(file):
            return sighting.file_version
        if isinstance(file, LocalFile):
            with contextlib.suppress(OSError, DataError):
                samples = sightings.digest_of_samples(file, is_warm=True)
                # Or else the samples could be of other content than was scanned.
                if _STORE.file(file.path).stamp.changed_ns == file.stamp.changed_ns:
                    self._note(file, Sighting(file.version, samples, file.stamp))
        return file.version

    def save(self, file: File, facts: ShardFacts) -> IndexEntry | None:
        parts = index_file.serialise([facts], file_version=self.version_to_store(file))
        return self.load(file) if self.write(file, parts) else None

    def entry(self, file: File, topic: str = "") -> File:
        """The one that holds a file's offsets, or whatever else `topic` names."""
        return _STORE.file(self._path(file, topic))

    def write(self, file: File, parts: Parts, topic: str = "") -> bool:
        try:
            self._write(self._path(file, topic), parts)
        except OSError as error:
            if not self._warned:
                self._warned = True
                logger.warning("cannot cache offsets (%s); set PREFETCHD_CACHE_DIR", error)
            return False
        return True

    def check_publishing(self) -> None:
        """For a command whose scans would be lost."""
        try:
            _STORE.check_publishing(self.folder)
        except OSError as error:
            cause = _NO_RENAME if error.errno == errno.ENOTSUP else error.strerror
            raise OSError(
                f"the index could not be saved in {self.folder}: {cause}; set PREFETCHD_CACHE_DIR "
                "to a folder on a disk, or write .idx files to the bucket's s3:// URL"
            ) from None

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

    def _recognise(self, file: File) -> Sighting | None:
        """The file's last sighting, if it has not been written to since."""
        if not isinstance(file, LocalFile):
            return None
        try:
            seen = sightings.read_sighting(_STORE.file(self._sighting_path(file)))
            if seen.stamp == file.stamp:
                return seen
            if seen.may_be_of(file) and seen.samples == sightings.digest_of_samples(file, False):
                # This spares others the reads, and one chmod must not excuse a later write.
                self._note(file, seen._replace(stamp=file.stamp))
                return seen
        except (BadIndex, DataError, OSError):
            pass
        return None

    def _note(self, file: File, sighting: Sighting) -> None:
        with contextlib.suppress(OSError):
            self._write(self._sighting_path(file), sighting.serialise())

    def _write(self, path: str, parts: Parts) -> None:
        if self._lacks_rename:  # each try would leave a file that a mount may not let us delete
            raise OSError(errno.ENOSYS, _NO_RENAME, self.folder)
        try:
            write_whole(_STORE, path, parts)
        except OSError as error:
            self._lacks_rename = error.errno == errno.ENOSYS
            raise

    def _sighting_path(self, file: File) -> str:
        return f"{self._sightings}/{_digest(file.address)}{index_file.SUFFIX}"

    def _path(self, file: File, topic: str) -> str:
        about = f"-{_digest(topic)}" if topic else ""
        return f"{self.folder}/{_digest(file.address)}{about}{index_file.SUFFIX}"


def _digest(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=16).hexdigest()
