"""Asks for credentials again after a failure, which obstore does not."""

import datetime
import errno
import re
import threading
import time
from typing import Any

from ....errors import printable
from . import failures
from .access import Provider
from .failures import Failure, Kind
from .settings import Settings

# obstore asks again 5 minutes before the time that it was told, so once a minute. botocore and
# google-auth answer from memory until a credential is some minutes from its end.
_TRUSTED_FOR = datetime.timedelta(minutes=6)
_QUERY = re.compile(r"\?\S+")


def trusted_until() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC) + _TRUSTED_FOR


class Renewal:
    """A credential provider around another. `outages` are its library's network errors."""

    def __init__(
        self, provide: Provider, root: str, settings: Settings, *outages: type[Exception]
    ) -> None:
        self._provide, self._root, self._settings = provide, root, settings
        self._outages: tuple[type[Exception], ...] = (ConnectionError, TimeoutError, *outages)
        self._lock = threading.Lock()
        self._has_worked = False
        self._given_up: tuple[int, str] | None = None
        self._rests_until = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._provide, name)  # obstore reads a provider's `config` and such

    def __call__(self) -> dict[str, Any]:
        with self._lock:
            # The requests that queued behind a failure must not each go through the retries.
            if time.monotonic() >= self._rests_until:
                try:
                    return self._persist()
                except OSError as error:
                    if error.errno == errno.ECANCELED:  # one loader's end is no news to another
                        raise
                    number = errno.EACCES if error.errno == Kind.BUSY.value else error.errno
                    self._given_up = (number or errno.EACCES, str(error.strerror))
                    self._rests_until = time.monotonic() + failures.LONGEST_PAUSE_SECONDS
            raise OSError(*self._given_up or (), self._root)

    def raise_if_given_up(self, name: str) -> None:
        """obstore passes on only the text of a provider's error."""
        if given_up := self._given_up:
            raise OSError(*given_up, name) from None

    def _persist(self) -> dict[str, Any]:
        credential = failures.retried(
            self._ask, self._root, self._settings, threading.Event(), lambda: self._has_worked
        )
        self._has_worked, self._given_up = True, None
        return credential

    def _ask(self) -> dict[str, Any]:
        try:
            return self._provide()
        except Exception as error:
            is_outage = isinstance(error, self._outages)
            may_pass = self._has_worked or getattr(error, "retryable", False)
            said = _QUERY.sub("", str(error).strip().partition("\n")[0])
            cause = printable(f"{type(error).__name__}: {said}")[:300]
        kind = Kind.UNREACHABLE if is_outage else Kind.BUSY if may_pass else Kind.REFUSED
        event = "The credentials could not be renewed" if self._has_worked else "No credentials"
        raise Failure(kind, f"{event} ({cause})")
