"""What has been delivered, and where the next `for` starts."""

import warnings

from .state import Description, Place


class Progress:
    def __init__(self) -> None:
        self.place = Place()  # what a state shows: the latest delivery or placing
        self._reached = self.place  # by the latest `for`, or by loading
        self._is_begun = False  # whether `_reached` came with a batch, in this process
        self._chosen: Place | None = None  # by `set_epoch`
        self._resumed_epoch: int | None = None

    def load(self, place: Place) -> None:
        self.place = self._reached = place
        self._is_begun, self._chosen = False, None
        self._resumed_epoch = place.epoch if place.stints else None

    def set_epoch(self, epoch: int) -> None:
        stays = not self._is_begun and epoch == self._reached.epoch
        self._chosen = None if stays else self._start_of(epoch)
        self.place = self._chosen or self._reached

    def upcoming(self) -> Place:
        """Where a new `for` would start."""
        left = self._reached
        return self._chosen or (self._start_of(left.epoch + 1) if self._is_begun else left)

    def begin(self, description: Description) -> Place:
        left, start = self._reached, self.upcoming()
        if start is not left:
            if left.epoch == self._resumed_epoch and description.steps_left(left) != 0:
                warnings.warn(
                    f"epoch {left.epoch} was resumed, but this new `for` starts epoch "
                    f"{start.epoch} from the top, leaving the rest of it unread",
                    stacklevel=5,
                )
            self._resumed_epoch = None
        self.place = self._reached = start
        self._is_begun, self._chosen = False, None
        return start

    def advance(self, place: Place) -> None:
        self.place = self._reached = place
        self._is_begun = True

    def finish(self, end_epoch: int) -> None:
        self._reached = self._start_of(max(end_epoch, self._reached.epoch + 1))
        self._is_begun, self._resumed_epoch = False, None
        self.place = self._chosen or self._reached

    def _start_of(self, epoch: int) -> Place:
        return Place(epoch, epoch, window=self._reached.window)
