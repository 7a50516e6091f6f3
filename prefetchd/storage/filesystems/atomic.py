"""Writes a file so that nobody sees a part of it."""

import contextlib
import os
from collections.abc import Iterable, Iterator

from .base import Store

Parts = Iterable[bytes | memoryview]


def check_place(store: Store, path: str) -> None:
    """Raises before the work if `write_whole` would meet a file system that cannot do it."""
    store.check_publishing(store.split(store.absolute(path))[0])


def write_whole(store: Store, path: str, parts: Parts) -> None:
    folder, name = store.split(store.absolute(path))
    temporary = store.join(folder, f".{name[:50]}.{os.urandom(6).hex()}.tmp")
    with staged(store, store.join(folder, name), parts, temporary):
        pass


@contextlib.contextmanager
def staged(store: Store, path: str, parts: Parts, temporary: str) -> Iterator[None]:
    """Writes `temporary` before the block, and renames it to `path` if the block succeeds."""
    try:
        write_parts(store, temporary, parts)
        yield
        store.rename(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            store.remove(temporary)
        raise


def write_parts(store: Store, path: str, parts: Parts) -> None:
    sink = store.create(path)
    try:
        for part in parts:
            sink.write(part)
        sink.finish()
    except BaseException:
        sink.abort()
        raise
