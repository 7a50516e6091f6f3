"""What went wrong with a request, told without secrets, and whether to try it again."""

import enum
import errno
import http
import logging
import random
import re
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from ....errors import printable
from ....threads import in_thread, is_abandoned, result_of
from .settings import Settings

T = TypeVar("T")

logger = logging.getLogger("prefetchd")

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 10.0
MOST_STALLS = 3
# An address that has never answered is more likely mistyped than busy.
_RETRIES_OF_A_STRANGER = 3
# A longer wait gets a warning.
_LONG_SECONDS = 0.8
# How soon a pause ends once its loader has closed.
_NOTICE_SECONDS = 0.05
# Every request under way meets a quota at once, and one warning does for them all.
_QUIET_SECONDS = 30

NO_DESCRIPTORS = "The process has too many open files; raise `ulimit -n`, or lower memory"

_STATUS = re.compile(r" - Server returned non-2xx status code: (\d{3})")
_ERROR_CODE = re.compile(r"<Code>([A-Za-z]{1,60})</Code>")
_SYSTEM_MESSAGE = re.compile(r'message: "([\w ,.\'-]{1,80})"')
_CERTIFICATE = re.compile(r"InvalidCertificate\(\s*(?:Other\(\s*OtherError\(\s*)?(\w+)")
_BAD_HEADER = re.compile(r"([\w-]+) header contained non UTF-8 characters")
_URL = re.compile(r"\w+://\S+")
_REFUSAL_CODES = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")
# How S3 and Azure, with a 503, say what others say with a 429.
_QUOTA_CODES = ("SlowDown", "ServerBusy")
_PHRASES = {status.value: status.phrase for status in http.HTTPStatus}
# Its own generator, so that a retry does not move the program's seeded one.
_JITTER = random.SystemRandom()
_quiet_until: dict[str, float] = {}  # by server


class Kind(enum.Enum):
    MISSING = errno.ENOENT
    REFUSED = errno.EACCES
    STALLED = errno.ETIMEDOUT
    UNREACHABLE = errno.ECONNREFUSED
    DROPPED = errno.ECONNRESET
    BUSY = errno.EBUSY
    RANGE_IGNORED = errno.ESPIPE
    PAST_THE_END = errno.ERANGE
    REJECTED = errno.EINVAL
    OTHER = errno.EIO


_PASSING = (Kind.STALLED, Kind.UNREACHABLE, Kind.DROPPED, Kind.BUSY)


class Failure(Exception):
    def __init__(self, kind: Kind, reason: str, quota_seconds: float | None = None) -> None:
        super().__init__(reason)
        self.kind = kind
        # If a quota is spent: the least time until it is renewed, or 0 if that is not known.
        self.quota_seconds = quota_seconds

    def as_error(self, name: str, more: str = "") -> OSError:
        """`FileNotFoundError`, `PermissionError`, `TimeoutError` and so on, by the number."""
        return OSError(self.kind.value, f"{self}{more}", name)


def of_status(status: int, body: str = "") -> Failure:
    code = found[1] if (found := _ERROR_CODE.search(body)) else None
    if status in (404, 410):
        kind = Kind.MISSING
    elif status in (401, 403, 407) or code in _REFUSAL_CODES:
        kind = Kind.REFUSED
    elif status in (408, 429) or (status >= 500 and status != 501) or code == "RequestTimeout":
        kind = Kind.BUSY
    else:
        kind = Kind.PAST_THE_END if status == 416 else Kind.REJECTED
    reason = f"The server answered {status} {_PHRASES.get(status, '')}".rstrip()
    is_quota = kind is Kind.BUSY and (status == 429 or code in _QUOTA_CODES)
    return Failure(kind, f"{reason} ({code})" if code else reason, 0 if is_quota else None)


def guarded(function: Callable[..., T], *args: Any, **keywords: Any) -> T:
    """Calls into obstore. Its errors quote whole URLs and replies, so none may leave here."""
    try:
        return function(*args, **keywords)
    except (MemoryError, Failure):
        raise
    except Exception as error:
        failure = _judged(error)
    raise failure  # outside the handler, so that the original is not its context


def _judged(error: Exception) -> Failure:
    """obstore has one class for most errors, so only the text tells them apart.

    test_obstore_errors.py provokes each text, and pyproject.toml admits the versions that pass.
    """
    text = str(error)
    first_line = text.partition("\n")[0]
    if status := _STATUS.search(first_line):
        failure = of_status(int(status[1]), text)
    elif isinstance(error, FileNotFoundError):
        failure = Failure(Kind.MISSING, "No such file")
    elif "kind: Timeout" in text:
        failure = Failure(Kind.STALLED, "The server stopped answering")
    elif "Too many open files" in text:
        failure = Failure(Kind.BUSY, NO_DESCRIPTORS)
    elif certificate := _CERTIFICATE.search(text):
        reason = f"The server's certificate is not trusted ({certificate[1]}); see ca_bundle"
        failure = Failure(Kind.OTHER, reason)
    elif "kind: Connect" in text:
        detail = _SYSTEM_MESSAGE.search(text)
        cause = "no such host" if "dns error" in text else detail[1] if detail else "no reason"
        failure = Failure(Kind.UNREACHABLE, f"Cannot connect ({cause})")
    elif "TooManyRedirects" in text:
        failure = Failure(Kind.OTHER, "The server redirects in a circle")
    elif "HttpError" in text:
        failure = Failure(Kind.DROPPED, "The connection was dropped")
    elif "NotPartial" in text:
        failure = Failure(Kind.RANGE_IGNORED, "The server ignores Range")
    elif "MissingContentLength" in text:
        failure = Failure(Kind.REJECTED, "The server sends no Content-Length")
    elif header := _BAD_HEADER.search(first_line):
        reason = f"obstore cannot read an object whose {header[1]} is not ASCII"
        failure = Failure(Kind.OTHER, f"{reason}; change that header, or use an https:// URL")
    elif "BareRedirect" in text:
        failure = Failure(Kind.OTHER, "The bucket is in another region; set AWS_REGION")
    else:
        failure = Failure(Kind.OTHER, printable(_URL.sub("the URL", first_line))[:300])
    if "token request" in first_line:
        kind = failure.kind if failure.kind in _PASSING else Kind.REFUSED
        return Failure(kind, f"No credentials (anon=True reads public data). {failure}")
    return failure


def retried(
    request: Callable[[], T],
    name: str,
    settings: Settings,
    cancelled: threading.Event,
    has_answered: Callable[[], bool] = lambda: True,
) -> T:
    """Tries again after each failure that may pass, with longer and longer pauses."""
    failures = stalls = 0
    while True:
        stop_if_cancelled(cancelled, name)
        try:
            return outwaited(request, name, settings, cancelled)
        except Failure as failure:
            if failure.kind not in _PASSING:
                raise failure.as_error(name) from None
            failures += 1
            stalls += failure.kind is Kind.STALLED
            retries = settings.retries
            if failure.kind is Kind.UNREACHABLE and not has_answered():
                retries = min(retries, _RETRIES_OF_A_STRANGER)
            if failures > retries or stalls >= MOST_STALLS:
                more = f" for {settings.timeout:g} s" * (failure.kind is Kind.STALLED)
                more += f", on the last of {failures} tries" * (failures > 1)
                raise failure.as_error(name, more) from None
            stop_if_cancelled(cancelled, name)
            pause = _backoff(failures)
            level = logging.WARNING if pause > _LONG_SECONDS or stalls else logging.INFO
            logger.log(level, "%s: %s; trying again in %.1f s", printable(name), failure, pause)
        _pause(pause, name, cancelled)


def outwaited(
    request: Callable[[], T], name: str, settings: Settings, cancelled: threading.Event
) -> T:
    """Tries again for as long as a quota is spent. Time ends that, and no number of tries does."""
    refusals, waited, began = 0, 0.0, time.monotonic()
    while True:
        try:
            return request()
        except Failure as failure:
            if (asked := failure.quota_seconds) is None or not settings.retries:
                raise
            refusals += 1
            pause = asked + _backoff(refusals)
            waited = max(waited, time.monotonic() - began)  # obstore may have retried too
            if waited + pause > settings.quota_wait:
                more = f", still after {waited:.0f} s" * (waited >= 1)
                more += f", and wants a pause of {asked:.0f} s" * (asked >= 1)
                more += f"; the storage option quota_wait allows {settings.quota_wait:g} s"
                raise failure.as_error(name, more) from None
            is_long = waited + pause > _LONG_SECONDS
            level = logging.WARNING if is_long and _is_news(name, asked) else logging.INFO
            text = "%s: %s; waiting for its quota, and trying again in %.1f s"
            logger.log(level, text, printable(name), failure, pause)
        _pause(pause, name, cancelled)
        waited += pause


def _backoff(failures: int) -> float:
    longest = min(FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, 20), LONGEST_PAUSE_SECONDS)
    return _JITTER.uniform(longest / 2, longest)


def _is_news(name: str, asked_seconds: float) -> bool:
    server, now = "/".join(name.split("/")[:3]), time.monotonic()
    if now < _quiet_until.get(server, 0):
        return False
    _quiet_until[server] = now + (asked_seconds or _QUIET_SECONDS)
    return True


def _pause(seconds: float, name: str, cancelled: threading.Event) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if is_abandoned():
            cancelled.set()
        cancelled.wait(min(left, _NOTICE_SECONDS))
        stop_if_cancelled(cancelled, name)


def stop_if_cancelled(cancelled: threading.Event, name: str) -> None:
    if cancelled.is_set():
        raise OSError(errno.ECANCELED, "The read was cancelled", name) from None


def interruptibly(call: Callable[[threading.Event], T]) -> T:
    """Python cannot act on Ctrl-C inside obstore, so the main thread has another make the call."""
    cancelled = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        return call(cancelled)
    try:
        future = in_thread(call, cancelled)
    except RuntimeError:  # no thread can start while the interpreter exits
        return call(cancelled)
    except BaseException:  # Ctrl-C, while the thread was starting
        cancelled.set()
        raise
    try:
        return result_of(future)
    finally:
        cancelled.set()
        del future  # its error's traceback holds this frame
