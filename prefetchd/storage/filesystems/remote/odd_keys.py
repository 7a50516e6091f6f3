"""Keys that obstore refuses, and listing a bucket that has some.

One such key fails its whole page in obstore, which cannot be told to pass over it.
"""

import datetime
import re
import threading
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree

from . import lazy_imports
from .access import ListingRoute
from .failures import Failure, Kind, of_status, retried
from .sessions import new_session
from .settings import Settings

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def has_control_character(key: str) -> bool:
    return bool(_CONTROL.search(key))


def is_path(key: str) -> bool:
    """Whether a file or folder on a disk could have this key."""
    return not {"", ".", ".."} & set(key.removesuffix("/").split("/"))


class Lister:
    """Speaks S3's ListObjectsV2, as Google does too."""

    def __init__(self, route: ListingRoute, settings: Settings, ca_bundle: str | None) -> None:
        self._route, self._settings, self._ca_bundle = route, settings, ca_bundle

    def entries(
        self, folder: str, is_deep: bool, name: str, cancelled: threading.Event
    ) -> tuple[list[str], list[dict[str, Any]]]:
        """The folders' keys, and the files' metadata in obstore's form but for a last `/`."""
        query = {"list-type": "2", "encoding-type": "url", "prefix": folder and f"{folder}/"}
        query |= {} if is_deep else {"delimiter": "/"}
        folders, files = [], []
        with new_session(self._settings, self._ca_bundle) as session:
            while True:
                page = retried(lambda: self._page(session, query), name, self._settings, cancelled)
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

    def _page(self, session: Any, query: dict[str, str]) -> ElementTree.Element:
        errors = lazy_imports.required("requests.exceptions")
        url = f"{self._route.bucket_url}?{urlencode(query, quote_via=quote)}"
        headers = {**self._settings.headers, **self._route.sign(url)}
        try:
            reply = session.get(
                url, headers=headers, timeout=self._settings.timeout, allow_redirects=False
            )
            if reply.status_code != 200:
                raise of_status(reply.status_code, reply.text)
            if (page := ElementTree.fromstring(reply.content)).tag.endswith("ListBucketResult"):
                return page
            failure = Failure(Kind.OTHER, "The server's answer is no listing")
        except ElementTree.ParseError:
            reason = "The listing is not valid XML; name the files with name@N or a list"
            failure = Failure(Kind.OTHER, reason)
        except errors.Timeout:
            failure = Failure(Kind.STALLED, "The server stopped answering")
        except errors.RequestException as error:
            failure = Failure(Kind.DROPPED, f"The connection failed ({type(error).__name__})")
        raise failure
