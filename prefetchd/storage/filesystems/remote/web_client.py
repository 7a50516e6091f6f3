"""Asks a web server for files. It follows redirects, and keeps where they led."""

import collections
import string
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from urllib3 import BaseHTTPResponse

from ....errors import printable
from .connections import Connections
from .failures import Failure, Kind
from .settings import Settings
from .web_reply import WebReply, discard, failure_of, first_bytes

_MOST_REDIRECTS = 10
_MOST_ROUTES = 20_000  # a signed URL takes a kilobyte or two
_MOST_PAGE_BYTES = 64 << 20
_SUCCESSES = (200, 203, 206)
_PORTS = {"http": 80, "https": 443}
_SENT_AS_IS = "".join(set(string.punctuation) - set('"<>'))


class _Address(NamedTuple):
    origin: str
    target: str  # the path and the query


@dataclass(repr=False)
class _Route:
    """Where a URL led last time, and by how many redirects."""

    hops: int
    end: _Address | None = None
    finding: threading.Lock = field(default_factory=threading.Lock)


class WebClient:
    """The user's headers go to `origin` and to no other, but for `User-Agent`."""

    def __init__(self, origin: str, settings: Settings) -> None:
        self._connections = Connections(settings)
        self._own_origins = {own := _address(origin.encode()).origin}
        if urlsplit(own).port is None:  # a move to HTTPS stays with the same server
            self._own_origins.add(own.replace("http:", "https:", 1))
        self._headers = {name.title(): value for name, value in settings.headers.items()}
        self._timeout = settings.timeout
        self._lock = threading.Lock()
        self._routes: collections.OrderedDict[str, _Route] = collections.OrderedDict()
        self._usual_hops = 0

    def get(self, url: str, options: Mapping[str, tuple[int, int]] | None = None) -> WebReply:
        """As an obstore client's `get`."""
        extent = options["range"] if options else None
        response, origin = self._by_kept_route(url, extent)
        if response.status not in _SUCCESSES:
            raise self._failure(response, origin)
        return WebReply(response, extent)

    def page(self, url: str) -> str:
        """The HTML at `url`, or nothing if there is none."""
        response, end, _ = self._follow(url, None, 0)
        if response.status not in _SUCCESSES:
            if (failure := self._failure(response, end.origin)).kind in (Kind.BUSY, Kind.REFUSED):
                raise failure
            return ""
        if not response.headers.get("Content-Type", "").lower().startswith("text/html"):
            response.close()
            return ""
        # A listing that was cut short would leave files out.
        if len(page := first_bytes(response, _MOST_PAGE_BYTES)) == _MOST_PAGE_BYTES:
            raise Failure(Kind.OTHER, "The folder's page is over 64 MiB; use name@N")
        return page.decode("utf-8", "replace")

    def forget(self, url: str) -> None:
        """A kept redirect may lead to an earlier version of the file."""
        with self._lock:
            if (route := self._routes.get(url)) and route.hops:
                route.end = None

    def _by_kept_route(
        self, url: str, extent: tuple[int, int] | None
    ) -> tuple[BaseHTTPResponse, str]:
        """The reply, and the origin that gave it."""
        route = self._route(url)
        if (kept := route.end) and (response := self._from_end(route, kept, extent)):
            return response, kept.origin
        # One request follows the redirects, for all that find their end gone at the same time.
        if not route.finding.acquire(timeout=self._timeout):
            raise Failure(Kind.STALLED, "The server stopped answering")
        try:
            if (kept := route.end) is None:
                return self._find_end(url, route, extent)
        finally:
            route.finding.release()
        if response := self._from_end(route, kept, extent):
            return response, kept.origin
        return self._find_end(url, route, extent)  # some ends serve only once

    def _route(self, url: str) -> _Route:
        with self._lock:
            if url not in self._routes:
                self._routes[url] = _Route(self._usual_hops)
                if len(self._routes) > _MOST_ROUTES:
                    self._routes.popitem(last=False)
            self._routes.move_to_end(url)
            return self._routes[url]

    def _from_end(
        self, route: _Route, end: _Address, extent: tuple[int, int] | None
    ) -> BaseHTTPResponse | None:
        """Nothing if it has expired. That takes no clock, and each signer has its own format."""
        is_kept = not route.hops
        try:
            response = self._send(end, extent)
            if response.status in (*_SUCCESSES, 416, 429):
                is_kept = True
                return response
            if not response.get_redirect_location() and (is_kept or response.status >= 500):
                return response
            is_kept = False
            discard(response)
            return None
        except Failure as failure:
            raise self._located(failure, end.origin) from None
        finally:
            with self._lock:
                if not is_kept and route.end is end:
                    route.end = None

    def _find_end(
        self, url: str, route: _Route, extent: tuple[int, int] | None
    ) -> tuple[BaseHTTPResponse, str]:
        response, end, hops = self._follow(url, extent, route.hops)
        if response.status in (*_SUCCESSES, 416):
            with self._lock:
                route.end, route.hops, self._usual_hops = end, hops, hops
        return response, end.origin

    def _follow(
        self, url: str, extent: tuple[int, int] | None, expected_hops: int
    ) -> tuple[BaseHTTPResponse, _Address, int]:
        address = _address(url.encode())
        for hops in range(_MOST_REDIRECTS + 1):
            # If the Hub sees a range, it signs its redirect for that range alone.
            is_bare = hops < expected_hops
            try:
                response = self._send(address, None if is_bare else extent)
                if is_bare and extent and response.status in _SUCCESSES:
                    response.close()
                    response = self._send(address, extent)
            except Failure as failure:
                raise self._located(failure, address.origin) from None
            if not (location := response.get_redirect_location()):
                return response, address, hops
            discard(response)
            was_secure = address.origin.startswith("https:")
            address = _address(location.encode("latin-1"), "".join(address))
            if was_secure and not address.origin.startswith("https:"):
                raise Failure(Kind.OTHER, "The server redirects from HTTPS to plain HTTP")
        raise Failure(Kind.OTHER, "The server redirects in a circle")

    def _send(self, address: _Address, extent: tuple[int, int] | None) -> BaseHTTPResponse:
        headers = {"User-Agent": self._headers.get("User-Agent", "prefetchd"), "Accept": "*/*"}
        if address.origin in self._own_origins:
            headers |= self._headers
        if extent:
            headers["Range"] = f"bytes={extent[0]}-{extent[1] - 1}"
        return self._connections.get(*address, headers)

    def _failure(self, response: BaseHTTPResponse, origin: str) -> Failure:
        return self._located(failure_of(response), origin)

    def _located(self, failure: Failure, origin: str) -> Failure:
        if origin in self._own_origins:
            return failure
        reason = f"{failure}, after a redirect to {printable(origin)}"
        if failure.kind is Kind.REFUSED and self._headers:
            reason += ", which is sent no password or headers; if it needs them, use its own URL"
        return Failure(failure.kind, reason, failure.quota_seconds)


def _address(link: bytes, base: str = "") -> _Address:
    """Only what cannot be sent is escaped, since a signature may cover the rest."""
    try:
        parts = urlsplit(urljoin(base, link.decode("utf-8", "surrogateescape")))
        host = (parts.hostname or "").encode("idna").decode()
        port = "" if parts.port in (None, _PORTS.get(parts.scheme)) else f":{parts.port}"
    except ValueError:  # its message could quote a secret
        host = ""
    if not host or parts.scheme not in _PORTS:
        what = "The server redirects to something that is" if base else "This is"
        raise Failure(Kind.OTHER, f"{what} no valid http:// or https:// URL")
    path = parts.path or "/"
    if {".", ".."} & set(path.split("/")):
        path = urljoin("/", f".{path}")
    target = f"{path}?{parts.query}" if parts.query else path
    target = quote(target, _SENT_AS_IS, errors="surrogateescape")
    return _Address(f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}", target)
