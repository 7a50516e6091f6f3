"""A file that goes up in parts while it is written, and appears only when it is finished."""

import concurrent.futures
import errno
import queue
import weakref
from collections.abc import Callable, Iterator

from ....threads import in_thread, next_in, result_of

MOST_PARTS = 10_000  # S3's limit and Google's; Azure's is higher

_ABORT_SECONDS = 1.0

Put = Callable[[bytes | Iterator[bytes | memoryview]], None]


class Upload:
    """obstore's own writer cannot be aborted, but its `put` cleans up when its source raises."""

    def __init__(self, put: Put, part_bytes: int, name: str) -> None:
        self._put = put
        self._name = name
        self._part_bytes = part_bytes
        self._size = 0
        self._pending = bytearray()
        # Parts, and then True to finish or False to abort.
        self._parts: queue.SimpleQueue[memoryview | bool] = queue.SimpleQueue()
        self._taken: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._sending: concurrent.futures.Future[None] | None = None
        weakref.finalize(self, self._parts.put, False)

    def write(self, data: bytes | memoryview, /) -> None:
        rest = memoryview(data).cast("B")
        self._size += len(rest)
        if self._size > MOST_PARTS * self._part_bytes:
            reason = f"A file has at most {MOST_PARTS} parts; set shard_bytes, or raise part_bytes"
            raise OSError(errno.EFBIG, reason, self._name)
        while rest:
            room = self._part_bytes - len(self._pending)
            self._pending += rest[:room]
            rest = rest[room:]
            if len(self._pending) == self._part_bytes:
                self._send()

    def finish(self) -> None:
        if self._sending is None:
            self._put(bytes(self._pending))
            self._pending = bytearray()
            return
        self._send()
        self._parts.put(True)
        result_of(self._sending)

    def abort(self) -> None:
        self._parts.put(False)
        if self._sending:
            concurrent.futures.wait([self._sending], _ABORT_SECONDS)

    def _send(self) -> None:
        if self._sending is None:
            taken = self._taken
            self._sending = in_thread(self._put, _drain(self._parts, taken))
            self._sending.add_done_callback(lambda _: taken.put(None))
        if not self._sending.done():
            self._parts.put(memoryview(self._pending))
            self._pending = bytearray()
            next_in(self._taken)
        if self._sending.done():
            self._sending.result()


def _drain(
    parts: queue.SimpleQueue[memoryview | bool], taken: queue.SimpleQueue[None]
) -> Iterator[bytes | memoryview]:
    while not isinstance(part := parts.get(), bool):
        taken.put(None)
        yield part
    if not part:
        raise InterruptedError("the upload was abandoned")
