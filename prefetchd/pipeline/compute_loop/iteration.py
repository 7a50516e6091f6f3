"""One `for` or `async for` over a loader."""

import asyncio
import copy
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Self

from ...errors import DataError
from .delivery import Delivery, Run
from .progress import Progress

logger = logging.getLogger("prefetchd")


class Iteration:
    """Dropping it stops the prefetching. `delivery.py` explains the order of each step."""

    def __init__(
        self,
        run: Run,
        progress: Progress,
        skipped: list[DataError],
        end_epoch: int | None,
        check: Callable[[], None],
    ) -> None:
        """`check` raises if the run has been stopped, replaced or forked."""
        self._run = run
        self._progress = progress
        self._skipped = skipped
        self._end_epoch = end_epoch
        self._check = check
        self._is_over = False
        self._failure: DataError | None = None  # a copy, as a traceback would hold this object

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while (delivery := self._take_batch()) is None:
            if not self._fill():
                raise StopIteration
        return delivery.batch

    async def __anext__(self) -> Any:
        await asyncio.sleep(0)
        while (delivery := self._take_batch()) is None:
            if not await self._fill_async():
                raise StopAsyncIteration
        return delivery.batch

    def _take_batch(self) -> Delivery | None:
        """If one is ready. It does not look before it takes, as another thread may take too."""
        while (delivery := self._run.poll()) is not None:
            if delivery.resume_points is not None:
                self._progress.delivered = delivery.resume_points, delivery.number
                return delivery
            self._skipped += delivery.skipped
            for fault in delivery.skipped:
                logger.warning("skipped %s", fault)
        return None

    def _fill(self) -> bool:
        try:
            return self._may_go_on() and (self._run.fill() or self._finish())
        except DataError as error:
            self._failure = copy.copy(error)
            raise

    async def _fill_async(self) -> bool:
        try:
            return self._may_go_on() and (await self._run.fill_async() or self._finish())
        except DataError as error:
            self._failure = copy.copy(error)
            raise

    def _may_go_on(self) -> bool:
        if self._failure:
            raise copy.copy(self._failure)
        if not self._is_over:
            self._check()
        return not self._is_over

    def _finish(self) -> bool:
        if not self._is_over:  # several tasks may have been waiting
            self._progress.finish(self._end_epoch or 0)
            self._is_over = True
        return False


class DeferredIteration:
    """An `async for` over a loader that has yet to be opened, which is not for the loop to do."""

    def __init__(self, open_loader: Callable[[], Awaitable[None]], begin: Callable[[], Iteration]):
        self._open_loader = open_loader
        self._begin = begin
        self._iteration: Iteration | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._iteration is None:
            await self._open_loader()
            self._iteration = self._iteration or self._begin()
        return await anext(self._iteration)
