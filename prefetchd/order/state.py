"""A loader's state: where it is, and in what order of which data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..arguments import whole_number
from .batching import REMAINDERS, Batching, StepsTaken, records_left
from .frozen import ORDER_VERSION

STATE_VERSION = 1
MAX_EPOCH = 2**62

_MOST_CHANGES_OF_BATCHING = 1000
_MOST_BOOKMARK_NUMBERS = 64
# What a state calls each field of a `ResumePoint`.
_STORED_NAMES = ("epoch", "first_epoch", "stints", "mark", "window")


class ResumePoint(NamedTuple):
    """Where a `for` goes on."""

    epoch: int = 0
    first_epoch: int = 0  # of that `for`, which says where it ends
    history: tuple[StepsTaken, ...] = ()  # of `epoch`
    bookmarks: tuple[int, ...] = ()  # `Bookmarks.flat`, from which one rank needs no counts
    shuffle_buffer: int | None = None  # the one in use, if one has been

    def end_epoch(self, epochs: int | None) -> int | None:
        return None if epochs is None else max(self.first_epoch + epochs, self.epoch + 1)

    def start_of(self, epoch: int) -> "ResumePoint":
        """That of a new `for`, which keeps this one's shuffle buffer."""
        return ResumePoint(epoch, epoch, shuffle_buffer=self.shuffle_buffer)

    def split_history(self, batching: Batching) -> tuple[tuple[StepsTaken, ...], int]:
        """What is over if `batching` goes on from here, and its own steps so far."""
        if self.history and self.history[-1].batching == batching:
            return self.history[:-1], self.history[-1].steps
        return self.history, 0


class LoaderDescription(NamedTuple):
    """What a state must agree with, and what a loader knows once it is open.

    The sidecar sends it by these names.
    """

    data: str
    seed: int
    shuffle: bool | str
    shuffle_buffer: int | None  # as given, if it matters
    bucket_by: str | None
    window: int | None  # the shuffle buffer that a fresh start uses
    epochs: int | None
    world_size: int
    batch_size: int
    remainder: str
    records: int | None  # in an epoch, if that is known without a scan

    @property
    def batching(self) -> Batching:
        return Batching(self.world_size, self.batch_size, self.remainder)

    def steps_left(self, point: ResumePoint) -> int | None:
        """In the point's epoch. Raises if the ranks could not stay in step."""
        if self.records is None:
            return None
        history, steps = point.split_history(self.batching)
        return max(0, self.batching.steps(records_left(self.records, history)) - steps)


def to_state(point: ResumePoint, description: LoaderDescription) -> dict[str, Any]:
    return {
        "version": STATE_VERSION,
        "order": ORDER_VERSION,
        "data": description.data,
        "seed": description.seed,
        "shuffle": description.shuffle,
        "shuffle_buffer": description.shuffle_buffer,
        "bucket_by": description.bucket_by,
        "epoch": point.epoch,
        "first_epoch": point.first_epoch,
        "stints": [list(taken) for taken in point.history],
        "mark": list(point.bookmarks),
        "window": point.shuffle_buffer or description.window,
    }


def from_state(state: object, description: LoaderDescription) -> ResumePoint:
    if not isinstance(state, Mapping):
        raise TypeError(f"the state must be a dict from state_dict(), not a {type(state).__name__}")
    ours = to_state(ResumePoint(), description)
    for name in ("version", "order"):
        if name in state and state[name] != ours[name]:
            raise ValueError(
                f"the state's {name} is {state[name]!r:.40}, and this prefetchd knows only "
                f"{ours[name]}; upgrade prefetchd"
            )
    if missing := [name for name in ours if name not in state]:
        raise ValueError(f"this is not a prefetchd state: it has no {missing[0]!r}")
    point = checked_resume_point([state[name] for name in _STORED_NAMES])
    compared = ["data", "seed", "shuffle", "bucket_by"]
    if point.shuffle_buffer != description.window:
        # Two defaults may differ, as with another batch size. The state's then stands.
        both_default = state["shuffle_buffer"] is None and description.shuffle_buffer is None
        compared += (
            [] if both_default and point.shuffle_buffer and description.window else ["window"]
        )
    for name in compared:
        if state[name] != ours[name]:
            shown = "shuffle_buffer" if name == "window" else name
            raise ValueError(
                f"the state was saved with {shown}={state[name]!r:.200}, "
                f"but this loader has {shown}={ours[name]!r}"
            )
    description.steps_left(point)
    return point


def checked_resume_point(values: Any) -> ResumePoint:
    """A resume point from JSON that may be damaged. Raises `ValueError`."""
    try:
        epoch, first_epoch, history, bookmarks, shuffle_buffer = values
        if len(history) > _MOST_CHANGES_OF_BATCHING or len(bookmarks) > _MOST_BOOKMARK_NUMBERS:
            raise ValueError(
                f"it has over {_MOST_CHANGES_OF_BATCHING} changes of layout, or too long a mark"
            )
        epoch = whole_number(epoch, "epoch", 0, MAX_EPOCH)
        return ResumePoint(
            epoch,
            whole_number(first_epoch, "first_epoch", 0, epoch),
            tuple(_checked_steps(*taken) for taken in history),
            tuple(whole_number(number, "a mark", 0, 2**62) for number in bookmarks),
            None if shuffle_buffer is None else whole_number(shuffle_buffer, "window", 1),
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"the state is damaged: {error}") from None


def _checked_steps(world_size: Any, batch_size: Any, remainder: Any, steps: Any) -> StepsTaken:
    if remainder not in REMAINDERS:
        raise ValueError(f"{remainder!r:.40} is no remainder")
    return StepsTaken(
        whole_number(world_size, "world_size", 1),
        whole_number(batch_size, "batch_size", 1),
        remainder,
        whole_number(steps, "steps", 1, 2**62),
    )
