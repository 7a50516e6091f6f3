"""What a loader and a transform's process tell each other."""

import contextlib
import os
import pickle
import re
import signal
import traceback
from typing import Any, NamedTuple

from ...codec.arrays import Batch
from .pickled import PickledTransform

# Those that a scheduler sends to every process of a job. They are for the trainer, which may want
# to finish its step. A process starts with them blocked, and then ignores them.
JOB_SIGNALS = signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2


class TransformRequest(NamedTuple):
    batch: Batch
    key: int
    transform: PickledTransform | None  # None if the process has it already


class TransformFailure(NamedTuple):
    """An exception, which may not survive pickling, and whose traceback never does."""

    pickles: list[bytes]  # the most faithful first
    summary: str
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> "TransformFailure":
        pickles = []
        for form in (error, _WithoutInit(error)):
            with contextlib.suppress(Exception):
                pickles.append(pickle.dumps(form))
        trace = "".join(traceback.format_exception(error)).rstrip()
        trace = f"In the transform's process {os.getpid()}:\n{trace}"
        return cls(pickles, _summary(error), trace)

    def rebuilt(self) -> BaseException:
        error: BaseException = RuntimeError(f"transform raised {self.summary}")
        for data in self.pickles:
            with contextlib.suppress(Exception):
                # Unpickling calls `__init__` with the message, which it may wrap a second time.
                if _summary(loaded := pickle.loads(data)) == self.summary:
                    error = loaded
                    break
        error.add_note(self.trace)
        return error


class TransformReply(NamedTuple):
    result: Any = None
    failure: TransformFailure | None = None
    seconds: float = 0.0  # in the transform
    cpu_seconds: float = 0.0


def ring_refusal(reason: str) -> MemoryError:
    return MemoryError(f"processes= {reason}; lower batch_size or processes")


class _WithoutInit:
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _bare_error, (type(self._error), self._error.args), vars(self._error)


def _bare_error(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    return error


def _summary(error: BaseException) -> str:
    """Without addresses, which differ between processes."""
    try:
        return re.sub(r" at 0x[0-9a-f]+", "", f"{type(error).__name__}: {error}")
    except Exception:
        return type(error).__name__
