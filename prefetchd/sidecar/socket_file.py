"""The socket's file: who owns it, who may connect, and how to reach it."""

import contextlib
import errno
import fcntl
import os
import socket
import stat
import time
from collections.abc import Iterator

from ..errors import SidecarError, printable

_MOST_ADDRESS_BYTES = 103  # macOS; Linux allows 107
_LOCK_SECONDS = 2.0


def connect_to(path: str) -> socket.socket:
    """A non-blocking connection. Raises `BlockingIOError` if the listener has too long a queue."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        with _address(path) as address:
            connection.connect(address)
    except BaseException:
        connection.close()
        raise
    return connection


@contextlib.contextmanager
def listening(path: str, group: int | None) -> Iterator[socket.socket]:
    """Listens at `path`, taking it over only from a dead process, and removes it afterwards."""
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, contextlib.ExitStack() as cleanup:
        # Two sidecars that start together must not both find the old socket dead.
        with _locked(folder):
            _remove_if_dead(path)
            with _address(path) as address:
                try:
                    listener.bind(address)
                except OSError as error:
                    raise OSError(error.errno, error.strerror, path) from None
            cleanup.callback(_remove_if_same, path, os.lstat(path))
            # Nobody can connect before `listen`, so the mode is right in time.
            if group is not None:
                os.chown(path, -1, group)
            os.chmod(path, 0o600 if group is None else 0o660)
            listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        yield listener


def _remove_if_dead(path: str) -> None:
    try:
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise FileExistsError(errno.EEXIST, "A file that is not a socket is in the way", path)
        with contextlib.suppress(BlockingIOError):
            connect_to(path).close()
    except FileNotFoundError:
        return
    except ConnectionRefusedError:
        os.unlink(path)
        return
    raise SidecarError(f"another process is already serving on {printable(path)}")


def _remove_if_same(path: str, bound: os.stat_result) -> None:
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(os.lstat(path), bound):
            os.unlink(path)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    """Locks the folder itself, which leaves no file behind.

    Other programs may lock a folder such as /tmp, and some file systems cannot, so this gives up.
    """
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            cleanup.callback(os.close, descriptor)
            deadline = time.monotonic() + _LOCK_SECONDS
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
        yield


@contextlib.contextmanager
def _address(path: str) -> Iterator[str]:
    """`path`, or a shorter way to it where it is too long for a socket's address."""
    if len(os.fsencode(path)) <= _MOST_ADDRESS_BYTES:
        yield path
        return
    folder, name = os.path.split(path)
    if not hasattr(os, "O_PATH") or len(os.fsencode(name)) > _MOST_ADDRESS_BYTES - 25:
        raise ValueError(
            f"the socket's path is longer than {_MOST_ADDRESS_BYTES} bytes: {printable(path)}"
        )
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)
