"""A stream made of large ranged reads that run at the same time, for slow storage."""

import collections
from concurrent.futures import Future

from .files import File
from .threads import in_thread

_MOST_REQUESTS = 16
_LARGEST_REQUEST_BYTES = 8 << 20


class RangedStream:
    """Requests are as large as the reads asked of it, and up to `ahead_bytes` more are under way."""

    def __init__(self, file: File, start: int, stop: int | None, ahead_bytes: int) -> None:
        self._file = file
        self._next = start
        self._stop = file.size if stop is None else min(stop, file.size)
        self._ahead_bytes = ahead_bytes
        self._requests: collections.deque[tuple[Future[bytes], int]] = collections.deque()
        self._request_bytes = min(ahead_bytes // _MOST_REQUESTS, _LARGEST_REQUEST_BYTES)
        self._arrived = memoryview(b"")

    def readinto(self, out: memoryview, /) -> int:
        if not self._arrived:
            self._request_bytes = max(self._request_bytes, min(len(out), _LARGEST_REQUEST_BYTES))
            self._request_more()
            if not self._requests:
                return 0
            request, size = self._requests.popleft()
            self._arrived = memoryview(request.result())
            if len(self._arrived) != size:
                raise self._file.changed()
        size = min(len(out), len(self._arrived))
        out[:size] = self._arrived[:size]
        self._arrived = self._arrived[size:] or memoryview(b"")
        return size

    def close(self) -> None:
        self._requests.clear()
        self._next, self._arrived = self._stop, memoryview(b"")

    def _request_more(self) -> None:
        most = min(1 + self._ahead_bytes // self._request_bytes, _MOST_REQUESTS)
        while self._next < self._stop and len(self._requests) < most:
            size = min(self._request_bytes, self._stop - self._next)
            self._requests.append((in_thread(self._file.read, self._next, size), size))
            self._next += size
