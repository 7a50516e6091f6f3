"""Keys that obstore refuses, and listing a bucket that has some.

One such key fails its whole page in obstore, which cannot be told to pass over it.
"""

import dataclasses
import datetime
import re
import threading
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode, urlsplit
from xml.etree import ElementTree

from .access import ListingRoute
from .failures import Failure, Kind, retried
from .settings import Settings

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_MOST_PAGE_BYTES = 64 << 20


def has_control_character(key: str) -> bool:
    return bool(_CONTROL.search(key))


def is_path(key: str) -> bool:
    """Whether a file or folder on a disk could have this key."""
    return not {"", ".", ".."} & set(key.removesuffix("/").split("/"))


class Lister:
    """Speaks S3's ListObjectsV2, as Google does too."""

    def __init__(self, route: ListingRoute, settings: Settings, ca_bundle: str | None) -> None:
        from .connections import Connections  # it needs urllib3, which is in an extra

        self._route, self._settings = route, settings
        trusting = dataclasses.replace(settings, ca_bundle=settings.ca_bundle or ca_bundle)
        self._connections = Connections(trusting)

    def entries(
        self, folder: str, is_deep: bool, name: str, cancelled: threading.Event
    ) -> tuple[list[str], list[dict[str, Any]]]:
        """The folders' keys, and the files' metadata in obstore's form but for a last `/`."""
        query = {"list-type": "2", "encoding-type": "url", "prefix": folder and f"{folder}/"}
        query |= {} if is_deep else {"delimiter": "/"}
        folders, files = [], []
        while True:
            page = retried(lambda: self._page(query), name, self._settings, cancelled)
            decode = unquote_plus if page.findtext("{*}EncodingType") == "url" else str
            prefixes = page.iterfind("{*}CommonPrefixes/{*}Prefix")
            folders += [decode(prefix.text or "") for prefix in prefixes]
            files += [
                {
                    "path": decode(item.findtext("{*}Key", "")),
                    "size": int(item.findtext("{*}Size", "")),
                    "e_tag": item.findtext("{*}ETag"),
                    "last_modified": datetime.datetime.fromisoformat(
                        item.findtext("{*}LastModified", "")
                    ),
                }
                for item in page.iterfind("{*}Contents")
            ]
            if not (token := page.findtext("{*}NextContinuationToken")):
                return folders, files
            query["continuation-token"] = token

    def _page(self, query: dict[str, str]) -> ElementTree.Element:
        from .web_reply import failure_of, first_bytes

        parts = urlsplit(self._route.bucket_url)
        origin = f"{parts.scheme}://{parts.netloc}"
        target = f"{parts.path or '/'}?{urlencode(query, quote_via=quote)}"
        headers = self._route.sign(origin + target, self._settings.headers)
        if (response := self._connections.get(origin, target, headers)).status != 200:
            raise failure_of(response)
        try:
            page = ElementTree.fromstring(first_bytes(response, _MOST_PAGE_BYTES))
            if page.tag.endswith("ListBucketResult"):
                return page
        except ElementTree.ParseError:
            pass
        raise Failure(Kind.OTHER, "The listing is not valid XML; give the files as a list")
