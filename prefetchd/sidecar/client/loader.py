"""`connect`: a Loader's interface to a stream of the sidecar."""

import numbers
import os
from collections.abc import Mapping
from typing import Any, Literal

from ...arguments import whole_number
from ...order.state import MAX_EPOCH, ResumePoint, from_state
from ...pipeline.base_loader import BaseLoader
from ...pipeline.ranks import RankChoice
from ...storage.filesystems.local import absolute
from ..protocol import Open
from .inbox import Inbox
from .pipeline import SidecarPipeline


def connect(
    socket: str | os.PathLike[str],
    stream: str,
    *,
    rank: int | Literal["auto", "env"] | None = None,
    world_size: int | None = None,
    timeout: float | None = 30,
) -> "Client":
    """Batches from `prefetchd serve`, with a Loader's iteration, `len`, state and stats.

    Like `Loader(...)`, this only checks its arguments. It connects at `with`, `async with` or
    first use, and raises `SidecarError` if the sidecar is absent, refuses, or dies.

    Args:
        socket: The path that the sidecar's config gives as `socket`.
        stream: The name of one of its streams.
        rank: This process's share. "auto" finds it and `world_size` on opening, from the
            framework or the launcher. "env" takes both from torchrun's variables.
        world_size: The number of ranks.
        timeout: Seconds to wait for the sidecar to start. None waits for ever.
    """
    if not isinstance(stream, str):
        raise TypeError(f"stream must be a stream's name, not {stream!r}")
    if timeout is not None and not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}")
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be at least 0, not {timeout!r}")
    ranks = RankChoice(rank, world_size)
    return Client(absolute(os.path.expanduser(os.fsdecode(socket))), stream, ranks, timeout)


class Client(BaseLoader):
    """Its numeric columns are views of shared memory, and never change while one is held."""

    _is_in_sidecar = True

    def __init__(self, path: str, stream: str, ranks: RankChoice, timeout: float | None) -> None:
        super().__init__(ranks)
        self._path = path
        self._stream = stream
        self._timeout = timeout
        self._cancels_opening = False

    def set_epoch(self, epoch: int) -> None:
        """As a Loader's. On a shared stream, every client must ask for the same epoch."""
        self._check_seeking(ResumePoint(whole_number(epoch, "epoch", 0, MAX_EPOCH)))
        super().set_epoch(epoch)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """As a Loader's. On a shared stream, every client must load the same place."""
        self._check_seeking(from_state(state, self._opened().description))
        super().load_state_dict(state)

    def close(self) -> None:
        self._cancels_opening = True
        super().close()

    def _open(self) -> SidecarPipeline:
        ranks = (None, None) if self._ranks.is_unset else self._ranks.settle()
        request = Open(self._stream, *ranks)
        pipeline = SidecarPipeline(self._path, request, self._timeout, self._give_up_if_closed)
        if pipeline.fixes_rank:
            self._ranks.may_warn = False
        return pipeline

    def _give_up_if_closed(self) -> None:
        """Once for each `close`, since a `state_dict` after it needs an opening of its own."""
        if self._is_closed and self._cancels_opening:
            self._cancels_opening = False
            self._check_open()

    def _inbox(self) -> Inbox:
        pipeline = self._opened()
        assert isinstance(pipeline, SidecarPipeline)
        return pipeline.inbox

    def _check_seeking(self, point: ResumePoint) -> None:
        inbox = self._inbox()
        is_seek = point.history or point.epoch not in inbox.next_epochs
        if is_seek and inbox.is_shared and not inbox.seeks:
            raise ValueError(
                f"this sidecar's shared streams cannot seek, and epoch {inbox.next_epochs[-1]} "
                "comes next. Upgrade its prefetchd, or use a stream with clients = 1"
            )

    def _end_epoch(self, start: ResumePoint) -> int | None:
        # A latecomer's `for` ends with the others', which is not known yet.
        return None if self._inbox().is_shared else super()._end_epoch(start)
