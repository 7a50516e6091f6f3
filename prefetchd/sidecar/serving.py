"""`serve`: a sidecar as a child of this process."""

import contextlib
import io
import multiprocessing
import os
import pickle
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any, Self

from ..errors import SidecarError
from . import protocol

_CHILD_MODULE = f"{__package__}.server.child"
_STOP_SECONDS = 5.0


def serve(config: str | os.PathLike[str] | Mapping[str, Any]) -> "Sidecar":
    """A sidecar that runs inside `with`, and ends on leaving it or when this process dies.

    Entering waits until the sidecar is ready, and raises what kept it from starting.

    Args:
        config: A config file's path, or the same as a dict, which needs no `socket`. A dict's
            paths are relative to the working directory, and it may hold specs, sources and an
            importable function in place of their tables and names.
    """
    if isinstance(config, str | os.PathLike):
        return Sidecar(_pickled(os.fsdecode(config)), None)
    if not isinstance(config, Mapping):
        raise TypeError(f"config must be a file's path or a dict, not a {type(config).__name__}")
    if config.get("socket") is not None:
        return Sidecar(_pickled(dict(config)), None)
    socket = os.path.join(tempfile.gettempdir(), f"prefetchd-{secrets.token_hex(8)}.sock")
    return Sidecar(_pickled({**config, "socket": socket}), socket)


class Sidecar:
    socket: str
    """The path to give to `connect`, once it has started."""
    pid: int
    """Its process's id, once it has started."""

    def __init__(self, pickled_config: bytes, chosen_socket: str | None) -> None:
        self._pickled_config = pickled_config
        self._chosen_socket = chosen_socket
        self._child: subprocess.Popen[bytes] | None = None
        self._parent = os.getpid()

    def __enter__(self) -> Self:
        if self._child:
            raise RuntimeError("this sidecar is already running")
        self._parent = os.getpid()
        ours, theirs = multiprocessing.Pipe()
        try:
            with theirs:
                self._child = child = _start_child(theirs.fileno())
            self.socket, self.pid = self._await_socket(child, ours), child.pid
        except BaseException:
            self.__exit__()
            raise
        finally:
            ours.close()
        return self

    def __exit__(self, *_: object) -> None:
        child, self._child = self._child, None
        if not child or self._parent != os.getpid():  # a forked trainer leaves `with` too
            return
        try:
            child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_STOP_SECONDS)
        finally:
            child.kill()
            child.wait()
        if self._chosen_socket:  # a killed sidecar leaves it, and no later one will take it over
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._chosen_socket)

    def _await_socket(self, child: "subprocess.Popen[bytes]", pipe: Connection) -> str:
        try:
            pipe.send_bytes(self._pickled_config)
            report = pipe.recv()
        except (EOFError, ConnectionError):
            code = child.wait()
            how = f"exited with {code}" if code >= 0 else f"was killed: {signal.strsignal(-code)}"
            raise SidecarError(f"before it was ready, the sidecar {how}") from None
        if "error" in report:
            raise protocol.error_from_dict(report["error"])
        return str(report["socket"])


def _start_child(descriptor: int) -> "subprocess.Popen[bytes]":
    """Not by multiprocessing, which would run the caller's script again."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", _CHILD_MODULE, str(os.getpid()), str(descriptor)],
        stdin=subprocess.DEVNULL,
        pass_fds=[descriptor],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        # Ctrl-C is for the trainers, which may still want a batch before they save.
        start_new_session=True,
    )


class _ImportablePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if getattr(value, "__module__", None) == "__main__":
            raise pickle.PicklingError(f"{value!r} is defined in the main script")
        return NotImplemented


def _pickled(config: object) -> bytes:
    try:
        _ImportablePickler(buffer := io.BytesIO()).dump(config)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(
            f"the config cannot be sent to the sidecar: {error}. "
            "A transform must be at the top level of a module that the sidecar can import."
        ) from None
    return buffer.getvalue()
