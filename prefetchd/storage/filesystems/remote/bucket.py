"""Files in a bucket of S3 or Google Cloud Storage, or in a container of Azure Blob Storage."""

import contextlib
import errno
import functools
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ....errors import printable
from ..base import Sink, StorageOptions
from . import lazy_imports
from .clients import WRITE_TIMEOUTS, Operation, client_arguments
from .credentials import CLASS_NAMES, Access, access_to
from .failures import Failure, guarded, interruptibly
from .file import RemoteFile
from .store import Listing, RemoteStore
from .upload import Upload

T = TypeVar("T")

# S3 copies no more than this in one request, and obstore cannot copy in parts.
_MOST_COPIED_BYTES = 5_000_000_000

_BUCKET = re.compile(r"[\w$][\w.-]*", re.ASCII)
_SIGNED = re.compile(r"\?(.*&)?(sig|signature|token|x-amz-[\w-]+|x-goog-[\w-]+)=", re.IGNORECASE)
_SECRET_KEY = re.compile(r"key|secret|token")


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
        self._is_writable = False

    def split(self, path: str) -> tuple[str, str]:
        return (self.root, "") if path == self.root else super().split(path)

    def address(self, path: str) -> str:
        # Another endpoint or account can have a bucket of the same name.
        config = self._access().config
        place = [config.get(key) for key in ("endpoint", "base_url", "account_name")]
        return f"{path} at {place}"

    def walk(self, folder: str) -> Iterator[str]:
        key = self._key(folder)
        found = self._call("list", folder, lambda client: client.list(key or None).collect())
        sizes = {name: meta["size"] for meta in found if (name := _below(key, meta["path"]))}
        if not found:
            raise FileNotFoundError(errno.ENOENT, "No such folder", folder)
        folders = {name.rpartition("/")[0] for name in sizes}
        return (name for name, size in sizes.items() if size or name not in folders)

    def create(self, path: str) -> Sink:
        if not self._is_writable:  # found out now, and not after hours of work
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
        upload, pieces = self.create(target), source.download(0, source.size, threading.Event())
        try:
            while piece := interruptibly(lambda _: next(pieces, None)):
                upload.write(piece)
            upload.finish()
        except BaseException:
            upload.abort()
            raise

    def _put(self, path: str, data: bytes | Iterator[bytes | memoryview]) -> None:
        parts = {"chunk_size": self.settings.part_bytes, "max_concurrency": 4}
        self._call("write", path, lambda client: client.put(self._key(path), data, **parts))

    def _key(self, path: str) -> str:
        return path[len(self.root) :].strip("/")

    def _reader(self, path: str) -> tuple[Any, str]:
        return self._client("read"), self._key(path)

    def _is_folder(self, path: str, reply: Any) -> bool:
        """Some stores keep an empty object for each folder."""
        with contextlib.suppress(PermissionError):
            return not reply.meta["size"] and any(self._list(path))
        return False

    def _list(self, folder: str) -> Listing:
        key = self._key(folder)
        found = self._call("list", folder, lambda client: client.list_with_delimiter(key or None))
        folders = [name for path in found["common_prefixes"] if (name := _below(key, path))]
        files = {name: meta for meta in found["objects"] if (name := _below(key, meta["path"]))}
        for name in folders:
            if name in files and not files[name]["size"]:
                del files[name]
        return Listing(folders, files)

    def _call(self, operation: Operation, path: str, request: Callable[[Any], T]) -> T:
        """A request that obstore retries by itself."""
        try:
            return interruptibly(lambda _: guarded(request, self._client(operation)))
        except Failure as failure:
            raise failure.as_error(path) from None

    def _access(self) -> Access:
        access: Access = self._clients.get(
            "access", lambda: access_to(self.scheme, self._own_options, self.root)
        )
        return access

    def _client(self, operation: Operation) -> Any:
        return self._clients.get(operation, lambda: self._new_client(operation))

    def _new_client(self, operation: Operation) -> Any:
        config, provider, ca_bundle = self._access()
        arguments = client_arguments(self.settings, operation, ca_bundle)
        arguments["client_options"]["allow_http"] = True  # only an endpoint given as such is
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
