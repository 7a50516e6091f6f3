"""A pipeline in the sidecar, shaped like one in this process."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from ...codec.routes import Routes
from ...errors import SidecarError
from ...order.state import LoaderDescription, ResumePoint
from .. import opened_features
from ..protocol import Ask, Message, Open
from .connection import ask, greet
from .inbox import Inbox
from .run import SidecarRun

_LAST_STATS_SECONDS = 0.5
_UNKNOWN_ROUTES = {"Routes": "unknown, as it is too old to say"}


class SidecarPipeline:
    def __init__(
        self, path: str, request: Open, timeout: float | None, check: Callable[[], None]
    ) -> None:
        """It blocks until the stream is open. `check` may raise to give up."""
        self._connection, hello = greet(path, request, timeout, check)
        try:
            opened = self._connection.reply(check=check)
        except BaseException:
            self._connection.close()
            raise
        self.description = LoaderDescription(**opened["description"])
        self.features = opened_features.from_fields(opened)
        # An older sidecar does not say, but then a world size that nobody asked for shows it.
        self.fixes_rank: bool = hello.get("fixes_rank", self.description.world_size > 1)
        self.inbox = Inbox(self._connection, opened)
        self._async_turn = asyncio.Lock()
        self._token: str = hello["session"]
        self._stats: Message = opened["stats"]
        self._routes: Routes = {"Read in": "the sidecar", **opened.get("routes", _UNKNOWN_ROUTES)}
        self._steps: int | None = None

    def steps_per_epoch(self) -> int:
        if self._steps is None:
            answer = self._ask("steps_per_epoch", None)
            self._steps, self.description = (
                answer["steps"],
                LoaderDescription(**answer["description"]),
            )
        return self._steps

    def start(self, point: ResumePoint) -> SidecarRun:
        return SidecarRun(self.inbox, point, self.description.epochs, self._async_turn)

    def stats(self) -> dict[str, Any]:
        if not self._connection.is_closed:
            self._stats = self._ask("stats", None)
        # The compute loop is here, and not in the sidecar.
        return self._stats | self.inbox.compute_loop.report()

    def routes(self) -> Routes:
        return self._routes

    def close(self) -> None:
        try:
            if not self._connection.loss:
                with contextlib.suppress(SidecarError):
                    self._stats = self._ask("stats", _LAST_STATS_SECONDS)
        finally:
            self.inbox.close()

    def _ask(self, question: str, timeout: float | None) -> Any:
        """On a connection of its own, so that it can be asked while a `for` is waiting."""
        return ask(self._connection.path, Ask(self._token, question), timeout)["answer"]
