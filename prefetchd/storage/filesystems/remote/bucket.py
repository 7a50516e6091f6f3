"""Files in a bucket of S3 or Google Cloud Storage, or in a container of Azure Blob Storage."""

import contextlib
import errno
import functools
import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ....errors import printable
from ..base import Sink, StorageOptions
from . import lazy_imports, odd_keys
from .access import BucketAccess
from .clients import WRITE_TIMEOUTS, Operation, client_arguments
from .credentials import CLASS_NAMES, access_to
from .failures import Failure, Kind, guarded, interruptibly, outwaited
from .file import RemoteFile
from .renewal import Renewal
from .store import Listing, RemoteStore
from .upload import Upload

T = TypeVar("T")

logger = logging.getLogger("prefetchd")

# S3 copies no more than this in one request, and obstore cannot copy in parts.
_MOST_COPIED_BYTES = 5_000_000_000

_BUCKET = re.compile(r"[\w$][\w.-]*", re.ASCII)
_SIGNED = re.compile(r"\?(.*&)?(sig|signature|token|x-amz-[\w-]+|x-goog-[\w-]+)=", re.IGNORECASE)
_SECRET_KEY = re.compile(r"key|secret|token")
_REFUSED_KEY = re.compile(r'\n +path: "(.*)",\n')
_NO_LENGTH = re.compile(r"no Content-Length|ETag Header missing")


def parse(url: str) -> tuple[str, str]:
    """The store's root, and the URL in the one form that the store uses."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    if not _BUCKET.fullmatch(bucket) or _SIGNED.search(key):
        raise ValueError(
            f"the form is {scheme.lower()}://bucket/path, with no wildcard in the bucket's name; "
            "credentials go in storage_options, and a signed URL starts with https://"
        )
    root = f"{scheme.lower()}://{bucket}"
    names = [name for name in key.split("/") if name not in ("", ".")]
    return root, "/".join([root, *names]) + "/" * key.endswith("/")


class BucketStore(RemoteStore):
    def __init__(self, root: str, options: StorageOptions) -> None:
        super().__init__(root, options)
        lazy_imports.obstore()
        self._is_writable = False
        self._warned: set[str] = set()

    def split(self, path: str) -> tuple[str, str]:
        return (self.root, "") if path == self.root else super().split(path)

    def address(self, path: str) -> str:
        # Another endpoint or account can have a bucket of the same name.
        config = self._access().config
        place = [config.get(key) for key in ("endpoint", "base_url", "account_name")]
        return f"{path} at {place}"

    def walk(self, folder: str) -> Iterator[str]:
        key = self._key(folder)
        _, found = self._entries(folder, is_deep=True)
        sizes = {name: meta["size"] for meta in found if (name := _below(key, meta["path"]))}
        if not found:
            raise FileNotFoundError(errno.ENOENT, "No such folder", folder)
        folders = {name.rpartition("/")[0] for name in sizes}
        return (name for name, size in sizes.items() if size or name not in folders)

    def get(self, path: str, extent: tuple[int, int] | None) -> tuple[Any, bool]:
        try:
            reply, is_ranged = super().get(path, extent)
        except Failure as failure:
            self._blame_credentials(failure, path)
            if self.scheme != "gs" or not _NO_LENGTH.search(str(failure)):
                raise
            reply, is_ranged = self._get_gzipped(path, extent), bool(extent)
        if reply.attributes.get("Content-Encoding") == "gzip" and not path.endswith(".gz"):
            self._warn_once(
                "gzip",
                f"{path} has Content-Encoding: gzip. Such objects are read as they are stored: "
                "TFRecord files are inflated, but other files stay compressed",
            )
        return reply, is_ranged

    def _get_gzipped(self, path: str, extent: tuple[int, int] | None) -> Any:
        """Google sends a whole large object in chunks, but gives a range its length."""
        if not extent:
            client, key = self._reader(path)
            try:
                return guarded(client.get, key, options={"range": {"offset": 0}})
            except Failure as failure:
                if failure.kind is not Kind.RANGE_IGNORED and not _NO_LENGTH.search(str(failure)):
                    raise
        reason = (
            "Google sends it with no length, as it does when it inflates an object that has "
            "Content-Encoding: gzip; clear that with "
            "`gcloud storage objects update --clear-content-encoding`"
        )
        raise Failure(Kind.OTHER, reason)

    def create(self, path: str) -> Sink:
        self._object_key(path)
        if not self._is_writable:  # found out now, and not after hours of work
            if self._access().listing is None:  # an odd key would stop `close` from listing
                with contextlib.suppress(PermissionError):
                    self._list(self.split(path)[0])
            self._put(f"{path}.probe", b"")
            self.remove(f"{path}.probe")
            self._is_writable = True
        return Upload(functools.partial(self._put, path), self.settings.part_bytes, path)

    def rename(self, path: str, target: str) -> None:
        """A copy, and then a removal."""
        source = self.file(path)
        if source.size <= _MOST_COPIED_BYTES:
            self._call("write", target, lambda c: c.copy(self._key(path), self._key(target)))
        else:
            self._pass_through(source, target)
        # Azure may answer before it has copied, and until then the target is empty.
        deadline = time.monotonic() + self.settings.timeout * WRITE_TIMEOUTS
        while self.scheme == "az" and self.file(target).size != source.size:
            if time.monotonic() > deadline:
                raise TimeoutError(errno.ETIMEDOUT, "The copy did not finish", target)
            time.sleep(0.5)
        self.remove(path)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call("write", path, lambda client: client.delete(self._key(path)))

    def _pass_through(self, source: RemoteFile, target: str) -> None:
        upload, chunks = self.create(target), source.download(0, source.size, threading.Event())
        try:
            while chunk := interruptibly(lambda _: next(chunks, None)):
                upload.write(chunk)
            upload.finish()
        except BaseException:
            upload.abort()
            raise

    def _put(self, path: str, data: bytes | Iterator[bytes | memoryview]) -> None:
        parts = {"chunk_size": self.settings.part_bytes, "max_concurrency": 4}
        may_repeat = isinstance(data, bytes)  # parts that have gone cannot be sent again
        self._call("write", path, lambda c: c.put(self._key(path), data, **parts), may_repeat)

    def _key(self, path: str) -> str:
        return path[len(self.root) :].strip("/")

    def _object_key(self, path: str) -> str:
        if odd_keys.has_control_character(key := self._key(path)):
            reason = "obstore refuses a key with a control character; rename it, or leave it out"
            raise OSError(errno.EILSEQ, reason, path)
        return key

    def _reader(self, path: str) -> tuple[Any, str]:
        return self._client("read"), self._object_key(path)

    def _is_folder(self, path: str, reply: Any) -> bool:
        """Some stores keep an empty object for each folder."""
        with contextlib.suppress(PermissionError):
            return not reply.meta["size"] and any(self._list(path))
        return False

    def _list(self, folder: str) -> Listing:
        key = self._key(folder)
        prefixes, objects = self._entries(folder, is_deep=False)
        folders = [name for path in prefixes if (name := _below(key, path))]
        files = {name: meta for meta in objects if (name := _below(key, meta["path"]))}
        for name in folders:
            if name in files and not files[name]["size"]:
                del files[name]
        return Listing(folders, files)

    def _entries(self, folder: str, is_deep: bool) -> tuple[list[str], list[Any]]:
        """The keys of the folders in a folder, and the metadata of its files."""
        key = self._key(folder)

        def request(client: Any) -> dict[str, Any] | str:
            """The listing, or else the key that spoils it."""
            try:
                if is_deep:
                    return {"common_prefixes": [], "objects": client.list(key or None).collect()}
                return dict(client.list_with_delimiter(key or None))
            except lazy_imports.obstore().exceptions.InvalidPathError as error:
                return named[1] if (named := _REFUSED_KEY.search(str(error))) else "?"

        is_odd = odd_keys.has_control_character(key)
        found = key if is_odd else self._call("list", folder, request)
        if isinstance(found, str):
            return self._entries_with_odd_keys(folder, is_deep, found)
        return found["common_prefixes"], found["objects"]

    def _entries_with_odd_keys(
        self, folder: str, is_deep: bool, example: str
    ) -> tuple[list[str], list[Any]]:
        access = self._access()
        if (route := access.listing) is None:
            reason = (
                f"obstore cannot list a folder with the key '{printable(example)}', which has // "
                "or a control character; rename that, or give the files as a list"
            )
            raise OSError(errno.EILSEQ, reason, folder)
        lister = self._clients.get(
            "lister", lambda: odd_keys.Lister(route, self.settings, access.ca_bundle)
        )
        prefixes, objects = interruptibly(
            lambda cancelled: lister.entries(self._key(folder), is_deep, folder, cancelled)
        )

        def is_kept(key: str) -> bool:
            if not (is_path := odd_keys.is_path(key)):
                text = "and any key like it is left out, since a part of it is empty, . or .."
                self._warn_once(folder, f"{self.root}/{key} {text}")
            return is_path

        kept = [meta for meta in objects if is_kept(meta["path"])]
        return (
            [prefix.removesuffix("/") for prefix in prefixes if is_kept(prefix)],
            [{**meta, "path": meta["path"].removesuffix("/")} for meta in kept],
        )

    def _warn_once(self, subject: str, text: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            logger.warning("%s", printable(text))

    def _blame_credentials(self, failure: Failure, path: str) -> None:
        is_answer = failure.kind in (Kind.MISSING, Kind.PAST_THE_END)
        if not is_answer and isinstance(provider := self._access().provider, Renewal):
            provider.raise_if_given_up(path)

    def _call(
        self, operation: Operation, path: str, request: Callable[[Any], T], may_repeat: bool = True
    ) -> T:
        """A request that obstore retries by itself, but for less time than a quota can take."""

        def once() -> T:
            return guarded(request, self._client(operation))

        def patiently(cancelled: threading.Event) -> T:
            return outwaited(once, path, self.settings, cancelled) if may_repeat else once()

        try:
            return interruptibly(patiently)
        except Failure as failure:
            self._blame_credentials(failure, path)
            raise failure.as_error(path) from None

    def _access(self) -> BucketAccess:
        access: BucketAccess = self._clients.get(
            "access", lambda: access_to(self.scheme, self._own_options, self.root, self.settings)
        )
        return access

    def _client(self, operation: Operation) -> Any:
        return self._clients.get(operation, lambda: self._new_client(operation))

    def _new_client(self, operation: Operation) -> Any:
        config, provider, ca_bundle, _ = self._access()
        arguments = client_arguments(self.settings, operation, ca_bundle)
        arguments["client_options"]["allow_http"] = True  # only an endpoint given as such is
        if self.scheme == "gs" and operation == "read":
            # Or Google inflates an object that has Content-Encoding: gzip, and ignores Range.
            headers = {name.lower(): value for name, value in self.settings.headers.items()}
            arguments["client_options"]["default_headers"] = {"accept-encoding": "gzip", **headers}
        make = getattr(lazy_imports.obstore().store, CLASS_NAMES[self.scheme])
        bucket = self.root.partition("://")[2]
        try:
            return guarded(make, bucket, config=config, credential_provider=provider, **arguments)
        except Failure as failure:
            reason = str(failure)
        for key, value in config.items():
            if _SECRET_KEY.search(key) and value:
                reason = reason.replace(printable(str(value))[:100], f"<{key}>")
        raise ValueError(f"cannot use {self.root}: {reason}")


def _below(folder: str, key: str) -> str:
    """A key without its folder. Nothing is left of the folder's own marker."""
    return key[len(folder) + 1 :] if folder else key
