"""A transform's process, from the inside: it answers requests until its loader hangs up."""

import contextlib
import fcntl
import os
import random
import selectors
import signal
import socket
import sys
import threading
import time

import numpy as np

from ...codec.arrays import BufferPool
from ...ipc.channel import Channel, Parcel, ReceivedParcel, packed
from ...ipc.ring import CompactRing
from .calling import Transform, call_transform
from .messages import JOB_SIGNALS, TransformFailure, TransformReply, TransformRequest, ring_refusal

_POOL_BYTES = 1 << 30


def main(lifeline: int, sockets: list[int]) -> None:
    _die_with_the_parent(lifeline)
    channels = [Channel(socket.socket(fileno=descriptor)) for descriptor in sockets]
    # A copy in a process that the transform forks would hide this one's death.
    for channel in channels:
        os.register_at_fork(after_in_child=channel.close)
    worker = _TransformRunner()
    with selectors.PollSelector() as selector, contextlib.suppress(ConnectionError):
        for channel in channels:
            selector.register(channel, selectors.EVENT_READ, channel)
        while True:
            for key, _ in selector.select():
                key.data.send(worker.answer(key.data.receive()))
    for channel in channels:
        channel.close()


class _TransformRunner:
    def __init__(self) -> None:
        self._ring = CompactRing(others_write=False, refusal=ring_refusal)
        self._pool = BufferPool(_POOL_BYTES)
        self._digest = b""
        self._transform: Transform | TransformFailure | None = None

    def answer(self, received: ReceivedParcel) -> Parcel:
        try:
            return self._packed(self._reply_to(received.unpacked(self._pool)))
        except BaseException as error:
            return packed(TransformReply(failure=TransformFailure.of(error)), self._ring)

    def _reply_to(self, request: TransformRequest) -> TransformReply:
        if request.transform and request.transform.digest != self._digest:
            try:
                self._transform = request.transform.load()
            except TypeError as error:  # kept, since another try might run the script again
                self._transform = TransformFailure.of(error)
            self._digest = request.transform.digest
            _ignore_job_signals()  # only now, as the imports may set the trainer's handlers
        if isinstance(self._transform, TransformFailure):
            return TransformReply(failure=self._transform)
        assert self._transform is not None
        _seed_global_generators(request.key)
        started, cpu_before = time.perf_counter(), time.process_time()
        result = call_transform(self._transform, request.batch, request.key)
        return TransformReply(
            result, None, time.perf_counter() - started, time.process_time() - cpu_before
        )

    def _packed(self, reply: TransformReply) -> Parcel:
        try:
            return packed(reply, self._ring)
        except MemoryError:
            raise
        except Exception as error:
            raise TypeError(
                f"with processes=, transform must return something that can be pickled: {error}"
            ) from None


def _ignore_job_signals() -> None:
    for number in JOB_SIGNALS:
        signal.signal(number, lambda *_: None)  # programs that it starts would inherit SIG_IGN
    signal.pthread_sigmask(signal.SIG_UNBLOCK, JOB_SIGNALS)


def _seed_global_generators(key: int) -> None:
    """Or a script that seeds them at its top would have every process make the same draws."""
    words = np.random.SeedSequence(key, spawn_key=[0]).generate_state(6)  # apart from `rng`'s
    random.seed(int.from_bytes(words[:2].tobytes(), "little"))
    np.random.seed(words[2:4])
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(int.from_bytes(words[4:].tobytes(), "little"))


def _die_with_the_parent(lifeline: int) -> None:
    """Only the parent has the pipe's other end. Whatever the transform has started dies too."""
    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":  # from the kernel, since a transform may never let go of the GIL
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, name="prefetchd-lifeline", daemon=True).start()
