"""How every tool reports its progress."""

import threading
from collections.abc import Callable

# Hears how much of the work is done, and how much there is in all.
ProgressCallback = Callable[[int, int], None]


class ProgressCounter:
    """Any thread may add to it. The callback is called by one at a time."""

    def __init__(self, callback: ProgressCallback | None = None, total: int = 0) -> None:
        self.total = total
        self._callback = callback
        self._done = 0
        self._lock = threading.Lock()

    def add(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            if self._callback:
                self._callback(self._done, self.total)
