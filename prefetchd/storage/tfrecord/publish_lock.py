"""Lets one Writer at a time publish under a name. A Writer that is killed does not block the next.

Most disks have `flock`. Buckets and some mounts have no locks, so there a Writer puts down a lease,
and goes on if a listing then shows no other.
"""

import contextlib
import errno
import fcntl
import logging
import os
import pathlib
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from ...errors import printable
from ...threads import in_thread
from ..filesystems.atomic import write_parts
from ..filesystems.base import Store
from ..filesystems.local import LocalFile
from .metadata_names import name_digest

logger = logging.getLogger("prefetchd")

LEASE_SECONDS = 30.0

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EINVAL)
_jitter = random.SystemRandom()  # Writers that were seeded alike must not retry in step
_leases_here: set[str] = set()


class HeldLock(NamedTuple):
    check: Callable[[], None]  # to call before each change; it raises if the lock has been lost
    may_follow_kill: bool


@contextlib.contextmanager
def publish_lock(store: Store, path: str) -> Iterator[HeldLock]:
    with contextlib.ExitStack() as stack:
        if not store.is_remote and (held := stack.enter_context(_flocked(f"{path}.lock"))):
            yield held
        else:
            yield HeldLock(stack.enter_context(_Lease(store, path).held()), may_follow_kill=True)


@contextlib.contextmanager
def _flocked(path: str) -> Iterator[HeldLock | None]:
    """None if the file system has no locks."""
    while True:
        with _open_lock(path) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                break
            try:
                if _is_at(path, file.fileno()):  # if not, its last holder has removed it
                    try:
                        yield HeldLock(lambda: None, may_follow_kill=not _mark_first_use(file))
                    finally:
                        with contextlib.suppress(OSError):
                            os.unlink(path)
                    return
            finally:
                # A child forked meanwhile shares the lock, so closing would not release it.
                fcntl.flock(file, fcntl.LOCK_UN)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    yield None


def _open_lock(path: str) -> BinaryIO:
    try:
        return open(path, "ab")
    except PermissionError:
        with contextlib.suppress(FileNotFoundError):
            return open(path, "rb")  # another user made it, and reading is enough for `flock`
        return open(path, "ab")


def _mark_first_use(lock: BinaryIO) -> bool:
    """Each holder removes the file, so one that has the mark already was left by a kill."""
    if os.fstat(lock.fileno()).st_size or not lock.writable():
        return False
    os.write(lock.fileno(), b"\0")  # mounted buckets cannot truncate
    return True


def _is_at(path: str, fd: int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(fd))
    except FileNotFoundError:
        return False


class _Lease:
    """A file named after its holder, who rewrites it to show that it is alive."""

    def __init__(self, store: Store, path: str) -> None:
        self._store = store
        self._folder, self._prefix = store.split(f"{path}.lease.")
        self._machine = _machine()
        self._name = f"{self._prefix}{self._machine}.{os.getpid()}.{os.urandom(6).hex()}"
        self._path = store.join(self._folder, self._name)
        self._renewing = threading.Lock()
        self._renewed = 0.0
        self._first_seen: dict[tuple[str, str], float] = {}

    @contextlib.contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        ended = threading.Event()
        _leases_here.add(self._name)
        try:
            self._acquire()
            in_thread(self._keep_alive, ended)
            yield lambda: self._renew(LEASE_SECONDS / 2)
        finally:
            ended.set()
            with self._renewing, contextlib.suppress(OSError):
                _leases_here.discard(self._name)
                self._store.remove(self._path)

    def _acquire(self) -> None:
        self._put_down()
        if self._is_contested():
            shown = printable(self._store.shown(self._folder))
            logger.warning("waiting for another Writer of the same name in %s", shown)
            while not self._try_again():
                pass

    def _try_again(self) -> bool:
        self._store.remove(self._path)
        while True:
            time.sleep(_jitter.uniform(0, LEASE_SECONDS / 60))
            if not self._is_contested():
                self._put_down()
                return not self._is_contested()

    def _is_contested(self) -> bool:
        """Whether there is another live lease. It removes those that have lapsed."""
        now, is_contested = time.monotonic(), False
        try:
            leases = self._store.files_starting(self._folder, self._prefix)
        except PermissionError:
            return False  # some credentials may write, but not list
        for lease in leases:
            if lease.basename == self._name:
                continue
            # A local version has the inode, which a mount may change at every listing.
            renewal = str(lease.modified_ns) if isinstance(lease, LocalFile) else lease.version
            since = self._first_seen.setdefault((lease.basename, renewal), time.monotonic())
            if now - since > LEASE_SECONDS or self._has_died_here(lease.basename):
                self._store.remove(lease.path)
            else:
                is_contested = True
        return is_contested

    def _has_died_here(self, name: str) -> bool:
        """Spares a rerun on the same machine the wait."""
        machine, _, rest = name.removeprefix(self._prefix).partition(".")
        pid = rest.partition(".")[0]
        if machine != self._machine:
            return False
        if pid == str(os.getpid()):
            return name not in _leases_here
        return not os.path.exists(f"/proc/{pid}")

    def _put_down(self) -> None:
        started = time.monotonic()
        if self._store.is_remote:
            write_parts(self._store, self._path, [os.urandom(8)])  # new bytes make a new version
        else:
            pathlib.Path(self._path).write_bytes(b"\0")  # mounted buckets cannot set a time
        self._renewed = started

    def _renew(self, after_seconds: float) -> None:
        with self._renewing:
            if self._name in _leases_here and time.monotonic() - self._renewed > after_seconds:
                if not self._store.find(self._path):
                    reason = "This Writer stalled while publishing, and another took its name"
                    raise TimeoutError(errno.ETIMEDOUT, reason, self._store.shown(self._folder))
                self._put_down()

    def _keep_alive(self, ended: threading.Event) -> None:
        while not ended.wait(LEASE_SECONDS / 6):
            with contextlib.suppress(OSError):  # the holder's own check reports it
                self._renew(0)


def _machine() -> str:
    """The same for processes that see each other in /proc, and for no others."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            processes = os.readlink("/proc/self/ns/pid"), os.getuid()
            return name_digest(repr((socket.gethostname(), boot.read(), processes)))
    except OSError:
        return os.urandom(6).hex()
