"""Compresses and stores a file's bytes on a thread, while the next ones are being made."""

import queue
import threading
from concurrent.futures import Future
from typing import Any

from ...codec.framing import Bytes
from ...threads import next_in, start_thread, wait_for
from ..filesystems.base import FINGERPRINT_BYTES, Sink, fingerprint
from .compression import WINDOW_BITS, Compression

_MOST_WAITING_BYTES = 8 << 20
_ABORT_SECONDS = 1.0


class Spool:
    """Stores what is put in `parts`, in order. A small file needs no thread: `finish` stores it."""

    def __init__(self, sink: Sink, compression: Compression) -> None:
        # None ends the file. Unlike a Queue's, a SimpleQueue's calls are safe from signal handlers.
        self.parts: queue.SimpleQueue[Bytes | None] = queue.SimpleQueue()
        self.error: BaseException | None = None
        self.size = 0
        self._sink = sink
        self._compressor: Any = None
        if compression:
            from isal import isal_zlib

            self._compressor = isal_zlib.compressobj(2, wbits=WINDOW_BITS[compression])
        self._head = self._tail = b""
        self._taken_bytes = 0
        self._progress: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._storing = threading.Lock()
        self._thread_end: Future[None] | None = None
        self._has_ended = self._is_aborted = False

    def catch_up(self, given_bytes: int) -> None:
        """Waits until few of all the bytes put so far are still in memory."""
        if not self._thread_end:
            self._thread_end = self._start_thread()
        while given_bytes - self._taken_bytes > _MOST_WAITING_BYTES and not self._has_ended:
            next_in(self._progress)
        if self.error:
            raise self.error

    def finish(self) -> str:
        """Makes the file whole and durable, and returns its fingerprint."""
        self.parts.put(None)
        if self._thread_end:
            wait_for(self._thread_end)  # a wait for its lock could miss a signal
        self._store_parts()
        if self.error:
            raise self.error
        if self._compressor:
            self._store(self._compressor.flush())
        self._sink.finish()
        return fingerprint(self.size, self._head, self._tail)

    def abort(self) -> None:
        """Waits for the part that is being stored, unless the storage has stalled."""
        self._is_aborted = True
        self.parts.put(None)
        if self._storing.acquire(timeout=_ABORT_SECONDS):
            self._storing.release()
            self._sink.abort()

    def _start_thread(self) -> Future[None]:
        """A pool's thread would stay for ever, if a signal interrupted its start."""
        end: Future[None] = Future()

        def store() -> None:
            try:
                self._store_parts()
            finally:
                end.set_result(None)

        start_thread(threading.Thread(target=store, name="prefetchd-spool", daemon=True))
        return end

    def _store_parts(self) -> None:
        """Whoever comes first stores them all, and anyone else waits for that."""
        with self._storing:
            if self._has_ended:
                return
            try:
                while (part := self.parts.get()) is not None and not self._is_aborted:
                    self._store(self._compressor.compress(part) if self._compressor else part)
                    self._taken_bytes += len(part)
                    del part
                    self._progress.put(None)
            except BaseException as error:
                self.error = error
            self._has_ended = True
            self._progress.put(None)
            if self._is_aborted:
                self._sink.abort()

    def _store(self, data: Bytes) -> None:
        view = memoryview(data)
        self._sink.write(view)
        self.size += len(view)
        self._head += view[: FINGERPRINT_BYTES - len(self._head)]
        self._tail = (self._tail + view[-FINGERPRINT_BYTES:])[-FINGERPRINT_BYTES:]
