"""Files on a web server. A URL's query and password are sent, and never shown."""

import base64
import contextlib
import dataclasses
import hashlib
import html.parser
import http.client
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes, urljoin, urlsplit

from ..base import Sink, StorageOptions
from . import lazy_imports
from .clients import client_arguments
from .failures import Failure, Kind, guarded, of_status
from .store import Listing, RemoteStore

_MOST_PAGE_BYTES = 64 << 20
_MOST_DEPTH = 40
# obstore escapes a file's name in its own way, which would spoil a signature over another.
_PLAIN_PATH = re.compile(r"(/[\w@=~-][\w@=~.-]*)+", re.ASCII)
# What the three stores and CloudFront sign a URL with.
_SIGNING = re.compile(
    r"(x-amz-.*|x-goog-.*|signature|expires|awsaccesskeyid|googleaccessid|policy|key-pair-id"
    r"|sig|s[eiprstv]|s(ip|pr|rt)|sk\w+)=.*",
    re.IGNORECASE,
)
_SIGNED_ALONE = re.compile(
    r"[?&](x-(amz|goog)-signature=|awsaccesskeyid=|googleaccessid=|sr=b(&|$))", re.IGNORECASE
)


def parse(url: str) -> tuple[str, str]:
    """The store's root, and the URL without its fragment."""
    root = None
    with contextlib.suppress(ValueError):  # its message could quote a password
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0:
            root = f"{parts.scheme}://{parts.netloc}"
    if root is None:
        raise ValueError("a URL has a bad host or port; in a password, escape / ? # as %2F %3F %23")
    return root, f"{root}{parts.path}{'?' * bool(parts.query)}{parts.query}"


class WebStore(RemoteStore):
    """A query goes with every file beside the one that it was given for, such as an index."""

    glob_advice = " (a web server must list its folders; else use name@N or a list)"

    def __init__(self, root: str, options: StorageOptions) -> None:
        super().__init__(root, options)
        login, _, host = root.partition("://")[2].rpartition("@")
        self._origin = f"{self.scheme}://{host}"
        if login:
            secret = base64.b64encode(unquote_to_bytes(login if ":" in login else f"{login}:"))
            headers = {"Authorization": f"Basic {secret.decode()}", **self.settings.headers}
            self.settings = dataclasses.replace(self.settings, headers=headers)

    def has_wildcards(self, path: str) -> bool:
        return super().has_wildcards(unquote(self._parts(path)[0]))

    def split(self, path: str) -> tuple[str, str]:
        route, query = self._parts(path)
        folder, _, name = route.rpartition("/")
        return f"{self.root}{folder}{query}", unquote(name)

    def join(self, folder: str, name: str) -> str:
        route, query = self._parts(folder)
        return f"{self.root}{route.rstrip('/')}/{quote(name, '/@=')}{query}"

    def shown(self, path: str) -> str:
        return self._origin + self._parts(path)[0].partition(";")[0]

    def address(self, path: str) -> str:
        # The rest of a query may be what names the file, as in `download?id=7`.
        route, query = self._parts(path)
        naming = [pair for pair in query[1:].split("&") if pair and not _SIGNING.fullmatch(pair)]
        digest = hashlib.blake2b(repr((route, naming)).encode(), digest_size=16).hexdigest()
        return f"{self.shown(path)}#{digest}"

    def is_signed_alone(self, path: str) -> bool:
        return bool(_SIGNED_ALONE.search(self._parts(path)[1]))

    def walk(self, folder: str) -> Iterator[str]:
        listing = self._list(folder)
        yield from listing.files
        for name in listing.folders:
            yield from (f"{name}/{path}" for path in ("", *self.walk(self.join(folder, name))))

    def create(self, path: str) -> Sink:
        raise ValueError(f"{self._origin} cannot be written to; s3://, gs:// and az:// can")

    def _parts(self, path: str) -> tuple[str, str]:
        """The route from the root, and the query with its `?`."""
        route, mark, query = path[len(self.root) :].partition("?")
        return route, mark + query

    def _order(self, path: str) -> str:
        return unquote(self._parts(path)[0])

    def _reader(self, path: str) -> tuple[Any, str]:
        route, query = self._parts(path)
        if not query:  # obstore follows no redirect from a URL with bare brackets
            route = route.replace("[", "%5B").replace("]", "%5D")
        base, key = ("", route[1:]) if _PLAIN_PATH.fullmatch(route) else (route, "")
        url = f"{self._origin}{base}{query}"

        def make() -> Any:
            arguments = client_arguments(self.settings, "read", None)
            arguments["client_options"]["allow_http"] = self.scheme == "http"
            return guarded(lazy_imports.obstore().store.HTTPStore, url, **arguments)

        return self._clients.get(url, make), key

    def _is_folder(self, path: str, reply: Any) -> bool:
        is_page = reply.attributes.get("Content-Type", "").startswith("text/html")
        if not is_page or self.split(path)[1].lower().endswith((".html", ".htm")):
            return False
        # Some servers call whatever they do not know HTML.
        start = guarded(next, reply.stream(min_chunk_size=16), b"")[:16]
        return start.lstrip().startswith(b"<") and b"\0" not in start

    def _list(self, folder: str) -> Listing:
        """The links on the folder's page. A server that has no such page lists nothing."""
        route, query = self._parts(folder)
        url = f"{self._origin}{quote(route.rstrip('/'), safe='/%@=:+,;')}/"
        listing, links = Listing([], {}), _Links()
        if route.count("/") > _MOST_DEPTH:  # a link to a folder that holds it
            return listing
        links.feed(self._patiently(folder, lambda: self._page(url + query)))
        inside = unquote(url)
        for target in dict.fromkeys(unquote(urljoin(url, link)) for link in links.targets):
            name, slash, deeper = target[len(inside) :].partition("/")
            if target.startswith(inside) and name and name[0] != "." and not deeper:
                if slash:
                    listing.folders.append(name)
                else:
                    listing.files[name] = None
        return listing

    def _page(self, url: str) -> str:
        """By urllib, since obstore needs a Content-Length and nginx gives its listings none."""
        settings = self.settings
        handlers: list[urllib.request.BaseHandler] = []
        if settings.proxy_url:
            handlers.append(urllib.request.ProxyHandler({self.scheme: settings.proxy_url}))
        if settings.ca_bundle:
            context = ssl.create_default_context()
            context.load_verify_locations(settings.ca_bundle)
            handlers.append(urllib.request.HTTPSHandler(context=context))
        try:
            request = urllib.request.Request(url)
            for name, value in settings.headers.items():
                request.add_unredirected_header(name, value)
            with urllib.request.build_opener(*handlers).open(request, None, settings.timeout) as r:
                if r.headers.get_content_type() != "text/html":
                    return ""
                page: bytes = r.read(_MOST_PAGE_BYTES)
                # A listing that was cut short would leave files out.
                if len(page) == _MOST_PAGE_BYTES:
                    failure = Failure(Kind.OTHER, "The folder's page is over 64 MiB; use name@N")
                elif r.length:
                    failure = Failure(Kind.DROPPED, "The connection was dropped")
                else:
                    return page.decode("utf-8", "replace")
        except urllib.error.HTTPError as error:
            error.close()
            if (failure := of_status(error.code)).kind not in (Kind.BUSY, Kind.REFUSED):
                return ""
        except (OSError, http.client.HTTPException, ValueError) as error:
            failure = _failure_of(getattr(error, "reason", error))
        raise failure


def _failure_of(cause: object) -> Failure:
    if isinstance(cause, TimeoutError):
        return Failure(Kind.STALLED, "The server stopped answering")
    if isinstance(cause, ConnectionResetError | http.client.IncompleteRead):
        return Failure(Kind.DROPPED, "The connection was dropped")
    if isinstance(cause, OSError):
        return Failure(Kind.UNREACHABLE, f"Cannot connect ({cause.strerror})")
    return Failure(Kind.OTHER, f"The folder cannot be listed ({type(cause).__name__})")


class _Links(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(re.split("[?#]", target)[0])
