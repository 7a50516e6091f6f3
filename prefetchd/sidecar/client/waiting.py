"""Says so when a client of a shared stream has long been waiting for the others."""

import logging
import time

from ..protocol import Message

logger = logging.getLogger("prefetchd")

_PATIENCE_SECONDS = 5.0


class WaitNotice:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """A wait is over."""
        self._since: float | None = None
        self._awaited = self._logged = ""

    def note(self, waiting: Message) -> None:
        """The sidecar's latest word on who is awaited."""
        absent, pids = waiting["absent"], waiting["pids"]
        known = ", ".join(str(pid) for pid in pids if pid)
        parts = [f"{_clients(absent)} to connect"] * bool(absent)
        if pids:
            parts.append(f"{_clients(len(pids))}{known and f' (pid {known})'} to ask for a batch")
        self._awaited = " and ".join(parts)

    def log_if_due(self) -> None:
        """To be called again and again while there is no batch."""
        now = time.monotonic()
        self._since = since = self._since or now
        if self._awaited not in ("", self._logged) and now - since >= _PATIENCE_SECONDS:
            self._logged = self._awaited
            logger.warning(
                "after %.0f s, this shared stream is still waiting for %s",
                now - since,
                self._awaited,
            )


def _clients(count: int) -> str:
    return f"{count} other client{'s' * (count != 1)}"
