"""A store's clients, made on first use, and obstore's timeouts and retries for each operation."""

import datetime
import os
import resource
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Literal

from .failures import FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, MOST_STALLS
from .settings import Settings

Operation = Literal["read", "list", "write"]

# A server is silent while it takes a part or copies an object.
WRITE_TIMEOUTS = 15
MOST_SINGLE_READS = 128


class Clients:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._made: dict[Hashable, Any] = {}
        self.single_reads = _turns()
        _all.add(self)

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def _start_afresh(self) -> None:
        # The parent's clients are never dropped: that could wait for a thread that is not here.
        _inherited.append(self._made)
        self._lock, self._made = threading.RLock(), {}
        self.single_reads = _turns()


_all: weakref.WeakSet[Clients] = weakref.WeakSet()
_inherited: list[object] = []


def client_arguments(
    settings: Settings, operation: Operation, ca_bundle: str | None
) -> dict[str, Any]:
    def seconds(count: float) -> datetime.timedelta:
        return datetime.timedelta(seconds=count)

    silence = settings.timeout * (WRITE_TIMEOUTS if operation == "write" else 1)
    options: dict[str, Any] = {
        "connect_timeout": seconds(settings.connect_timeout),
        "read_timeout": seconds(silence),
        "timeout": datetime.timedelta(days=365),  # a slow transfer is no fault
        "default_headers": settings.headers,
    }
    if settings.proxy_url:
        options["proxy_url"] = settings.proxy_url
    if path := settings.ca_bundle or ca_bundle:
        with open(path, "rb") as bundle:
            options["root_certificate"] = bundle.read()
    retry = {
        # Reads are retried by us, from the byte reached. obstore retries each page and each part.
        "max_retries": 0 if operation == "read" else settings.retries,
        # Stores honour a signature for some minutes only, and obstore does not sign a retry anew.
        "retry_timeout": seconds(min(240, (MOST_STALLS - 0.5) * silence)),
        "backoff": {
            "init_backoff": seconds(FIRST_PAUSE_SECONDS),
            "max_backoff": seconds(LONGEST_PAUSE_SECONDS),
            "base": 2,
        },
    }
    return {"client_options": options, "retry_config": retry}


def _turns() -> threading.Semaphore:
    """Each read takes a descriptor, and macOS allows a process only 256."""
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    share = MOST_SINGLE_READS if allowed == resource.RLIM_INFINITY else max(1, allowed // 4)
    return threading.Semaphore(min(share, MOST_SINGLE_READS))


def _after_fork() -> None:
    for clients in _all:
        clients._start_afresh()


os.register_at_fork(after_in_child=_after_fork)
