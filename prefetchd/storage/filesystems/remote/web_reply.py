"""What a web server's reply means: a part of a file, or a failure and how long it will last."""

import datetime
import email.utils
import re
import time
import weakref
from collections.abc import Iterator, Mapping

from urllib3 import BaseHTTPResponse

from .connections import chunks
from .failures import Failure, Kind, of_status

_CHUNK_BYTES = 1 << 20
# A body this short is read at once, so that its connection is free even if nobody wants it.
_SHORT_BYTES = 64
_MOST_ERROR_BYTES = 16 << 10

_CONTENT_RANGE = re.compile(r"bytes[ =]\s*(\d{1,19})-(\d{1,19})/(\d{1,19})", re.ASCII)
_SECONDS = re.compile(r"\d{1,12}(\.\d+)?", re.ASCII)
# The Hub's `"resolvers";r=0;t=55`, and an older draft's `limit=9, remaining=0, reset=55`.
_SPENT_QUOTA = re.compile(r"\b(?:r|remaining)=0\b[^\"]*?\b(?:t|reset)=(\d{1,12})", re.ASCII)


class WebReply:
    """A file or a part of one. It has the members of obstore's `GetResult` that we use."""

    def __init__(self, response: BaseHTTPResponse, extent: tuple[int, int] | None) -> None:
        try:
            start, stop, size = _extent_and_size(response, extent)
        except Failure:
            response.close()
            raise
        self.attributes = headers = response.headers
        self.range = start, stop
        seconds = _timestamp(headers.get("Last-Modified", "")) or 0
        modified = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
        self.meta = {"size": size, "e_tag": headers.get("ETag"), "last_modified": modified}
        if stop - start <= _SHORT_BYTES:
            self._chunks: Iterator[bytes] = iter([first_bytes(response, stop - start)])
        else:
            self._chunks = chunks(response, _CHUNK_BYTES)
            # A generator that never began closes nothing, and the collector does it out of order.
            weakref.finalize(self._chunks, response.close).atexit = False

    def stream(self, min_chunk_size: int) -> Iterator[bytes]:
        """The chunks come as they arrive, however small."""
        return self._chunks


def first_bytes(response: BaseHTTPResponse, count: int) -> bytes:
    """The rest is dropped, and then the connection with it."""
    body = bytearray()
    for chunk in chunks(response, min(count + 1, _CHUNK_BYTES)):
        body += chunk
        if len(body) > count:
            break
    return bytes(body[:count])


def discard(response: BaseHTTPResponse) -> str:
    """Frees the connection of a reply that is no success, and gives what it said."""
    try:
        return first_bytes(response, _MOST_ERROR_BYTES).decode("latin-1")
    except Failure:
        return ""


def failure_of(response: BaseHTTPResponse) -> Failure:
    failure = of_status(response.status, discard(response))
    if failure.kind is Kind.BUSY and (seconds := _asked_seconds(response.headers)) is not None:
        failure.quota_seconds = seconds
    return failure


def _extent_and_size(
    response: BaseHTTPResponse, extent: tuple[int, int] | None
) -> tuple[int, int, int]:
    length = response.length_remaining
    if response.status != 206:
        if extent:
            raise Failure(Kind.RANGE_IGNORED, "The server ignores Range")
        if length is None:
            reason = "The server sends no Content-Length (if this is a folder, end its URL with /)"
            if response.headers.get("x-goog-stored-content-encoding") == "gzip":
                reason = "Google inflates it, as it has Content-Encoding: gzip; use a gs:// URL"
            raise Failure(Kind.REJECTED, reason)
        return 0, length, length
    if found := _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "").strip()):
        start, stop, size = int(found[1]), int(found[2]) + 1, int(found[3])
        first, last = extent or (0, size)
        if (start, stop) == (first, min(last, size)) and length in (None, stop - start):
            return start, stop, size
    raise Failure(Kind.OTHER, "The server's Content-Range does not fit the request")


def _asked_seconds(headers: Mapping[str, str]) -> float | None:
    """How long the server wants to be left alone, if it says."""
    after = headers.get("Retry-After", "").strip()
    asked = [float(seconds) for seconds in _SPENT_QUOTA.findall(headers.get("RateLimit", ""))]
    if _SECONDS.fullmatch(after):
        asked.append(float(after))
    elif until := _timestamp(after):
        now = _timestamp(headers.get("Date", "")) or time.time()  # our clock may be wrong
        asked.append(max(0, until - now))
    if headers.get("RateLimit-Remaining") == "0":
        asked += map(float, filter(_SECONDS.fullmatch, [headers.get("RateLimit-Reset", "")]))
    return max(asked, default=None)


def _timestamp(text: str) -> float | None:
    try:
        date = email.utils.parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or datetime.UTC).astimezone(datetime.UTC).timestamp()
    except (ValueError, OverflowError):
        return None
