"""A transform's process, from the outside: starting it, one exchange with it, and its end."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref

from ...ipc.channel import Channel, Parcel, ReceivedParcel
from .messages import JOB_SIGNALS

_DYING_SECONDS = 0.5

_all_processes: "weakref.WeakSet[TransformProcess]" = weakref.WeakSet()
# A fork in the middle of a start would keep the process's own ends open, and so hide its death.
_starting = threading.Lock()


class TransformProcess:
    """It is not multiprocessing's, which would leave a resource tracker running after `close`,
    import every main script again, and refuse to start under one of DataLoader's workers.
    """

    def __init__(self, channels: int, threads: int) -> None:
        """`threads` is its share of the cores."""
        self.channels: list[Channel] = []
        self.has_failed = False
        with _starting, contextlib.ExitStack() as theirs, contextlib.ExitStack() as on_failure:
            lifeline, held = os.pipe()
            theirs.callback(os.close, lifeline)
            self._lifeline = open(held, "wb", buffering=0)  # noqa: SIM115
            _all_processes.add(self)
            on_failure.callback(self.let_go)
            sockets = []
            for _ in range(channels):
                near, far = socket.socketpair()
                self.channels.append(Channel(near))
                sockets.append(theirs.enter_context(far).fileno())
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, JOB_SIGNALS)
            theirs.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            self._popen = subprocess.Popen(
                _command(lifeline, sockets),
                stdin=subprocess.DEVNULL,
                pass_fds=[lifeline, *sockets],
                # All must agree on `hash("text")`, as threads do.
                env={"OMP_NUM_THREADS": str(threads), "PYTHONHASHSEED": "0", **os.environ},
                start_new_session=True,  # so that Ctrl-C reaches only the trainer
            )
            on_failure.pop_all()

    def exchange(self, channel: Channel, request: Parcel) -> ReceivedParcel:
        try:
            channel.send(request)
            return channel.receive()
        except BaseException as error:
            self.has_failed = True
            self.hang_up()
            if not isinstance(error, ConnectionError):
                raise
        raise RuntimeError(
            f"the transform's process {self._popen.pid} {self._fate()}; "
            "processes=0 runs the transform in this one, where it is easier to debug"
        )

    def hang_up(self) -> None:
        """It then ends by itself, once it is out of the transform."""
        for channel in self.channels:
            channel.hang_up()

    def end(self, deadline: float) -> None:
        """After `hang_up`. It is killed if it has not ended by that `time.monotonic()`."""
        if self._wait(deadline - time.monotonic()) is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)
            self._wait(_DYING_SECONDS)
        self.let_go()

    def let_go(self) -> None:
        for channel in self.channels:
            channel.close()
        self._lifeline.close()

    def _wait(self, seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(max(0, seconds))
        return self._popen.returncode

    def _fate(self) -> str:
        if (code := self._wait(_DYING_SECONDS)) is None:
            return "stopped answering"
        if code >= 0:
            return f"died with exit code {code}"
        name = {each.value: each.name for each in signal.Signals}.get(-code, f"signal {-code}")
        return f"died of {name}" + ", perhaps for lack of memory" * (-code == signal.SIGKILL)


def _command(lifeline: int, sockets: list[int]) -> list[str]:
    code = (
        "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
        f"from {__package__}.child import main; main({lifeline}, {sockets})"
    )
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    # Unbuffered, or what a transform prints would come late, and be lost if it dies.
    return [sys.executable, *flags, "-u", "-c", code, *map(str, sys.path)]


def _let_go_after_fork() -> None:
    """A forked child's copy of a lifeline would keep the process alive after the trainer."""
    _starting.release()
    for process in list(_all_processes):
        process.let_go()


os.register_at_fork(
    before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_let_go_after_fork
)
