"""A loader's state: where it is, and in what order of which data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .options import MAX_COUNT, whole_number
from .steps import REMAINDERS, Layout, Stint, records_left

STATE_VERSION = 1
# Of everything that decides which record comes when. A release that changes it keeps the old too.
ORDER_VERSION = 1

MAX_STINTS = 1000
MAX_EPOCH = 2**62
_MOST_MARK_NUMBERS = 64


class Place(NamedTuple):
    """Where a `for` goes on."""

    epoch: int = 0
    first_epoch: int = 0  # of that `for`, which says where it ends
    stints: tuple[Stint, ...] = ()  # the steps taken in `epoch`
    mark: tuple[int, ...] = ()  # where one rank can start reading, without counts
    window: int | None = None  # the shuffle buffer in use, if one has been

    def end_epoch(self, epochs: int | None) -> int | None:
        return None if epochs is None else max(self.first_epoch + epochs, self.epoch + 1)

    def history(self, layout: Layout) -> tuple[tuple[Stint, ...], int]:
        """The stints that are over if `layout` goes on from here, and its own steps so far."""
        if self.stints and self.stints[-1].layout == layout:
            return self.stints[:-1], self.stints[-1].steps
        return self.stints, 0


class Description(NamedTuple):
    """What a state must agree with, and what a loader knows once it is open."""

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

    def steps_left(self, place: Place) -> int | None:
        """In the place's epoch. Raises if the ranks could not stay in step."""
        if self.records is None:
            return None
        layout = Layout(self.world_size, self.batch_size, self.remainder)
        history, steps = place.history(layout)
        return max(0, layout.steps(records_left(self.records, history)) - steps)


def to_state(place: Place, description: Description) -> dict[str, Any]:
    return {
        "version": STATE_VERSION,
        "order": ORDER_VERSION,
        "data": description.data,
        "seed": description.seed,
        "shuffle": description.shuffle,
        "shuffle_buffer": description.shuffle_buffer,
        "bucket_by": description.bucket_by,
        "epoch": place.epoch,
        "first_epoch": place.first_epoch,
        "stints": [list(stint) for stint in place.stints],
        "mark": list(place.mark),
        "window": place.window or description.window,
    }


def from_state(state: object, description: Description) -> Place:
    if not isinstance(state, Mapping):
        raise TypeError(f"the state must be a dict from state_dict(), not a {type(state).__name__}")
    ours = to_state(Place(), description)
    for name in ("version", "order"):
        if name in state and state[name] != ours[name]:
            raise ValueError(
                f"the state's {name} is {state[name]!r:.40}, and this prefetchd knows only "
                f"{ours[name]}; upgrade prefetchd"
            )
    if missing := [name for name in ours if name not in state]:
        raise ValueError(f"this is not a prefetchd state: it has no {missing[0]!r}")
    place = checked_place([state[name] for name in Place._fields])
    compared = ["data", "seed", "shuffle", "bucket_by"]
    if place.window != description.window:
        # Two defaults may differ, as with another batch size. The state's then stands.
        both_default = state["shuffle_buffer"] is None and description.shuffle_buffer is None
        compared += [] if both_default and place.window and description.window else ["window"]
    for name in compared:
        if state[name] != ours[name]:
            shown = "shuffle_buffer" if name == "window" else name
            raise ValueError(
                f"the state was saved with {shown}={state[name]!r:.200}, "
                f"but this loader has {shown}={ours[name]!r}"
            )
    description.steps_left(place)
    return place


def checked_place(values: Any) -> Place:
    """A place from JSON that may be damaged. Raises `ValueError`."""
    try:
        epoch, first_epoch, stints, mark, window = values
        if len(stints) > MAX_STINTS or len(mark) > _MOST_MARK_NUMBERS:
            raise ValueError(f"it has over {MAX_STINTS} changes of layout, or too long a mark")
        epoch = whole_number(epoch, "epoch", 0, MAX_EPOCH)
        return Place(
            epoch,
            whole_number(first_epoch, "first_epoch", 0, epoch),
            tuple(_checked_stint(*stint) for stint in stints),
            tuple(whole_number(number, "a mark", 0, 2**62) for number in mark),
            None if window is None else whole_number(window, "window", 1, MAX_COUNT),
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"the state is damaged: {error}") from None


def _checked_stint(world_size: Any, batch_size: Any, remainder: Any, steps: Any) -> Stint:
    if remainder not in REMAINDERS:
        raise ValueError(f"{remainder!r:.40} is no remainder")
    return Stint(
        whole_number(world_size, "world_size", 1),
        whole_number(batch_size, "batch_size", 1),
        remainder,
        whole_number(steps, "steps", 1, 2**62),
    )
