"""`connect`: a Loader's interface to a stream of the sidecar."""

import numbers
import os
from collections.abc import Mapping
from typing import Any, Literal

from ..arguments import whole_number
from ..order.state import MAX_EPOCH, ResumePoint, from_state
from ..pipeline.base_loader import BaseLoader
from ..pipeline.options import checked_ranks
from .protocol import Open, seek_refusal
from .proxy import RemoteFeed


def connect(
    socket: str | os.PathLike[str],
    stream: str,
    *,
    rank: int | Literal["env"] | None = None,
    world_size: int | None = None,
    timeout: float | None = 30,
) -> "Client":
    """Batches from `prefetchd serve`, with a Loader's iteration, `len`, state and stats.

    Like `Loader(...)`, this only checks its arguments. It connects at `with`, `async with` or
    first use, and raises `SidecarError` if the sidecar is absent, refuses, or dies.

    Args:
        socket: The path that the sidecar's config gives as `socket`.
        stream: The name of one of its streams.
        rank: This process's share. "env" takes it and `world_size` from torchrun's variables.
        world_size: The number of ranks.
        timeout: Seconds to wait for the sidecar to start. None waits for ever.
    """
    if not isinstance(stream, str):
        raise TypeError(f"stream must be a stream's name, not {stream!r}")
    if timeout is not None and not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}")
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be at least 0, not {timeout!r}")
    ranks = checked_ranks(rank, world_size)
    is_unset = rank is None and world_size is None
    request = Open(stream, None, None) if is_unset else Open(stream, *ranks)
    return Client(os.path.abspath(os.path.expanduser(os.fsdecode(socket))), request, timeout)


class Client(BaseLoader):
    """Its numeric columns are views of shared memory, and never change while one is held."""

    def __init__(self, path: str, request: Open, timeout: float | None) -> None:
        super().__init__()
        self._path = path
        self._request = request
        self._timeout = timeout

    def set_epoch(self, epoch: int) -> None:
        """As a Loader's. On a shared stream, any epoch but the next raises `ValueError`."""
        self._refuse_seeking(ResumePoint(whole_number(epoch, "epoch", 0, MAX_EPOCH)))
        super().set_epoch(epoch)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """As a Loader's. On a shared stream, any place but the next epoch's start raises."""
        self._refuse_seeking(from_state(state, self._opened().description))
        super().load_state_dict(state)

    def _open(self) -> RemoteFeed:
        return RemoteFeed(self._path, self._request, self._timeout)

    def _remote(self) -> RemoteFeed:
        feed = self._opened()
        assert isinstance(feed, RemoteFeed)
        return feed

    def _refuse_seeking(self, place: ResumePoint) -> None:
        feed = self._remote()
        if feed.is_shared and (place.history or place.epoch not in feed.next_epochs):
            raise seek_refusal(feed.next_epochs[-1])

    def _end_epoch(self, start: ResumePoint) -> int | None:
        # A latecomer's `for` ends with the others', which is not known yet.
        return None if self._remote().is_shared else super()._end_epoch(start)
