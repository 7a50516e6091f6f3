"""What has been delivered, and where the next `for` starts."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

from ...order.state import ResumePoint


class _ProgressState(NamedTuple):
    reached: ResumePoint = ResumePoint()  # by the latest `for`, or by loading
    is_begun: bool = False  # whether `reached` came with a batch, in this process
    chosen: ResumePoint | None = None  # by `set_epoch`
    shown: ResumePoint = ResumePoint()  # by a state: the latest delivery or placing
    resumed_epoch: int | None = None


class Progress:
    """Each change is one assignment, so a signal handler always reads a whole state."""

    def __init__(self) -> None:
        # How to work out the point after the latest batch, if it came since `_standing` was set.
        self.delivered: tuple[Callable[[int], ResumePoint], int] | None = None
        self._standing = _ProgressState()

    @property
    def point(self) -> ResumePoint:
        return self._now().shown

    def load(self, point: ResumePoint) -> None:
        self._set(_ProgressState(point, False, None, point, point.epoch if point.history else None))

    def set_epoch(self, epoch: int) -> None:
        now = self._now()
        stays = not now.is_begun and epoch == now.reached.epoch
        chosen = None if stays else now.reached.start_of(epoch)
        self._set(now._replace(chosen=chosen, shown=chosen or now.reached))

    def upcoming(self) -> ResumePoint:
        """Where a new `for` would start."""
        left, is_begun, chosen, *_ = self._now()
        return chosen or (left.start_of(left.epoch + 1) if is_begun else left)

    def begin(self, ends_its_epoch: Callable[[ResumePoint], bool]) -> ResumePoint:
        now, start = self._now(), self.upcoming()
        left, resumed_epoch = now.reached, now.resumed_epoch
        if now.chosen or now.is_begun:
            if left.epoch == resumed_epoch and not ends_its_epoch(left):
                warnings.warn(
                    f"epoch {left.epoch} was resumed, but this new `for` starts epoch "
                    f"{start.epoch} from the top, leaving any rest of it unread",
                    stacklevel=4,
                )
            resumed_epoch = None
        self._set(_ProgressState(start, False, None, start, resumed_epoch))
        return start

    def finish(self, end_epoch: int) -> None:
        now = self._now()
        reached = now.reached.start_of(max(end_epoch, now.reached.epoch + 1))
        self._set(_ProgressState(reached, False, now.chosen, now.chosen or reached, None))

    def __getstate__(self) -> dict[str, object]:
        return {"delivered": None, "_standing": self._now()}

    def _now(self) -> _ProgressState:
        # The reverse of `_set`'s order, in case another thread is in the middle of that.
        delivered, standing = self.delivered, self._standing
        if delivered is None:
            return standing
        point = delivered[0](delivered[1])
        return standing._replace(reached=point, is_begun=True, shown=point)

    def _set(self, standing: _ProgressState) -> None:
        self._standing, self.delivered = standing, None
