"""Files on a web server. A URL's query and password are sent, and never shown."""

import contextlib
import dataclasses
import hashlib
import html.parser
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from ..base import Sink, StorageOptions
from . import lazy_imports
from .file import RemoteFile
from .settings import basic_login
from .store import Listing, RemoteStore

if TYPE_CHECKING:
    from .web_client import WebClient

_MOST_DEPTH = 40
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
        if parts.hostname and parts.hostname.encode("idna") and parts.port != 0:
            root = f"{parts.scheme}://{parts.netloc}"
    if root is None:
        raise ValueError("a URL has a bad host or port; in a password, escape / ? # as %2F %3F %23")
    return root, f"{root}{parts.path}{'?' * bool(parts.query)}{parts.query}"


class WebStore(RemoteStore):
    """A query goes with every file beside the one that it was given for, such as an index."""

    glob_advice = " (a web server must list its folders; else use name@N or a list)"

    def __init__(self, root: str, options: StorageOptions) -> None:
        super().__init__(root, options)
        lazy_imports.required("urllib3")
        login, _, host = root.partition("://")[2].rpartition("@")
        self._origin = f"{self.scheme}://{host}"
        if login:
            headers = {"Authorization": basic_login(login), **self.settings.headers}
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

    def file(self, path: str) -> RemoteFile:
        client, url = self._reader(path)
        client.forget(url)
        return super().file(path)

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

    def _reader(self, path: str) -> tuple["WebClient", str]:
        def make() -> "WebClient":
            from .web_client import WebClient  # it needs the `remote` extra

            return WebClient(self._origin, self.settings)

        route, query = self._parts(path)
        if not query:  # some servers refuse bare brackets, but a signature may cover them
            route = route.replace("[", "%5B").replace("]", "%5D")
        return self._clients.get("web", make), f"{self._origin}{route}{query}"

    def _is_folder(self, path: str, reply: Any) -> bool:
        is_page = reply.attributes.get("Content-Type", "").startswith("text/html")
        if not is_page or self.split(path)[1].lower().endswith((".html", ".htm")):
            return False
        # Some servers call whatever they do not know HTML.
        start = bytes(itertools.islice(itertools.chain.from_iterable(reply.stream(1)), 16))
        return start.lstrip().startswith(b"<") and b"\0" not in start

    def _list(self, folder: str) -> Listing:
        """The links on the folder's page. A server that has no such page lists nothing."""
        route, query = self._parts(folder)
        url = f"{self._origin}{quote(route.rstrip('/'), safe='/%@=:+,;')}/"
        listing, links = Listing([], {}), _Links()
        if route.count("/") > _MOST_DEPTH:  # a link to a folder that holds it
            return listing
        client = self._reader(folder)[0]
        links.feed(self._patiently(folder, lambda: client.page(url + query)))
        inside = unquote(url)
        for target in dict.fromkeys(unquote(urljoin(url, link)) for link in links.targets):
            name, slash, deeper = target[len(inside) :].partition("/")
            if target.startswith(inside) and name and name[0] != "." and not deeper:
                if slash:
                    listing.folders.append(name)
                else:
                    listing.files[name] = None
        return listing


class _Links(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(re.split("[?#]", target)[0])
