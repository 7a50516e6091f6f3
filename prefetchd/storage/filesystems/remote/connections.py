"""Single requests to web servers, over connections that all the URLs of a store share.

They go through urllib3. obstore follows every redirect by itself, with a `Referer` and the user's
headers, shows no header of a refusal, and needs a client for each query.
"""

import contextlib
import errno
import functools
import http.client
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import urlsplit

import urllib3

from .authorities import trusting
from .failures import NO_DESCRIPTORS, Failure, Kind
from .proxies import proxy_for
from .settings import Settings, basic_login

T = TypeVar("T")

# More than are ever under way, since urllib3 warns of each connection that it has no room for.
_MOST_IDLE = 1024
# A gateway forgets an idle connection in silence, and the next request on it would stall.
_IDLE_SECONDS = 60

_sending = threading.local()


class _PlainConnection(urllib3.connection.HTTPConnection):
    _used_at = 0.0

    def putrequest(self, method: str, url: str, *args: Any, **keywords: Any) -> None:
        # urllib3 is only told of `/`: it would log a signature, and spoil one by escaping it anew.
        self._used_at = time.monotonic()
        super().putrequest(method, url.removesuffix("/") + _sending.target, *args, **keywords)

    @property
    def is_connected(self) -> bool:
        return time.monotonic() - self._used_at < _IDLE_SECONDS and super().is_connected


class _SecureConnection(_PlainConnection, urllib3.connection.HTTPSConnection):
    pass


class _PlainPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _PlainConnection


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SecureConnection


class Connections:
    def __init__(self, settings: Settings) -> None:
        self._timeout = urllib3.Timeout(connect=settings.connect_timeout, read=settings.timeout)
        self._proxy_url, self._ca_bundle = settings.proxy_url, settings.ca_bundle
        self._lock = threading.Lock()
        self._managers: dict[tuple[str, str | None], urllib3.PoolManager] = {}
        self._by_origin: dict[str, urllib3.PoolManager] = {}
        if self._ca_bundle:
            os.stat(self._ca_bundle)  # the error of `ssl` would not name it

    def get(self, origin: str, target: str, headers: Mapping[str, str]) -> urllib3.BaseHTTPResponse:
        """The reply, with its body still to be read. `target` is sent exactly as it is."""

        def send() -> urllib3.BaseHTTPResponse:
            _sending.target = target
            return self._manager(origin).urlopen(
                "GET",
                f"{origin}/",
                # http.client sends each character as one byte.
                headers={name: text.encode().decode("latin-1") for name, text in headers.items()},
                timeout=self._timeout,
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )

        return _guarded(send)

    def _manager(self, origin: str) -> urllib3.PoolManager:
        with self._lock:
            if origin not in self._by_origin:
                way = origin.partition(":")[0], self._proxy_url or proxy_for(origin)
                if way not in self._managers:
                    self._managers[way] = self._new_manager(*way)
                self._by_origin[origin] = self._managers[way]
            return self._by_origin[origin]

    def _new_manager(self, scheme: str, proxy_url: str | None) -> urllib3.PoolManager:
        options: dict[str, Any] = {"maxsize": _MOST_IDLE}
        if scheme == "https":
            options["ssl_context"] = self._trust
        if proxy_url:
            proxy = urlsplit(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
            login, _, host = proxy.netloc.rpartition("@")
            if login:
                options["proxy_headers"] = {"Proxy-Authorization": basic_login(login)}
            if proxy.scheme == "https":
                options["proxy_ssl_context" if scheme == "https" else "ssl_context"] = self._trust
        manager = (
            urllib3.ProxyManager(f"{proxy.scheme}://{host}", **options)
            if proxy_url
            else urllib3.PoolManager(**options)
        )
        manager.pool_classes_by_scheme = {"http": _PlainPool, "https": _SecurePool}
        return manager

    @functools.cached_property
    def _trust(self) -> ssl.SSLContext:
        return trusting(self._ca_bundle)


def chunks(response: urllib3.BaseHTTPResponse, most_bytes: int) -> Iterator[bytes]:
    """The body as it arrives, so that a dropped connection loses none of it."""
    with contextlib.closing(response):
        while chunk := _guarded(lambda: response.read1(most_bytes)):
            yield chunk


def _guarded(call: Callable[[], T]) -> T:
    """These errors can quote a URL or a header, so none may leave here."""
    try:
        return call()
    except (urllib3.exceptions.HTTPError, http.client.HTTPException, OSError, ValueError) as error:
        failure = _judged(error)
    raise failure  # outside the handler, so that the original is not its context


def _judged(error: BaseException) -> Failure:
    errors, cause = urllib3.exceptions, error
    while isinstance(cause, errors.HTTPError) and (inner := cause.__cause__ or cause.__context__):
        cause = inner
    if isinstance(cause, TimeoutError):
        return Failure(Kind.STALLED, "The server stopped answering")
    if isinstance(cause, ssl.SSLCertVerificationError):
        reason = f"The server's certificate is not trusted ({cause.verify_message}); see ca_bundle"
        return Failure(Kind.OTHER, reason)
    if isinstance(cause, OSError) and cause.errno == errno.EMFILE:
        return Failure(Kind.BUSY, NO_DESCRIPTORS)
    if isinstance(error, errors.ProtocolError) or isinstance(cause, ssl.SSLEOFError):
        return Failure(Kind.DROPPED, "The connection was dropped")
    if isinstance(cause, OSError):
        detail = "no such host" if isinstance(cause, socket.gaierror) else cause.strerror or cause
        way = " through the proxy" * isinstance(error, errors.ProxyError)
        return Failure(Kind.UNREACHABLE, f"Cannot connect{way} ({detail})")
    reason = f"The host, the proxy's URL or a header is malformed ({type(cause).__name__})"
    return Failure(Kind.OTHER, reason)
