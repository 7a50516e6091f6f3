"""The places that a shared stream's clients ask for: whether they are one, and their names."""

from collections.abc import Iterable
from typing import NamedTuple

from ...order.batching import StepsTaken
from ...order.state import LoaderDescription, ResumePoint


class StreamPlace(NamedTuple):
    """What decides the batches from a resume point on. Each client's `for` may end elsewhere."""

    epoch: int
    history: tuple[StepsTaken, ...]
    shuffle_buffer: int | None

    @classmethod
    def of(cls, point: ResumePoint, description: LoaderDescription) -> "StreamPlace":
        default = description.window
        return cls(point.epoch, point.history, default and (point.shuffle_buffer or default))

    @property
    def step(self) -> int:
        return sum(taken.steps for taken in self.history)

    def describe(self, in_full: bool = False) -> str:
        text = f"step {self.step} of epoch {self.epoch}"
        if not in_full:
            return text
        history = [list(taken) for taken in self.history]
        return f"{text} with stints={history} and window={self.shuffle_buffer}"


def disagreement(places_and_clients: Iterable[tuple[StreamPlace, object]]) -> ValueError:
    clients: dict[StreamPlace, list[str]] = {}
    for place, client in places_and_clients:
        clients.setdefault(place, []).append(str(client))
    look_alike = len({place.describe() for place in clients}) < len(clients)
    asked = sorted(clients.items(), key=lambda item: (item[0].epoch, item[0].step))
    listed = "; ".join(f"{place.describe(look_alike)} ({', '.join(who)})" for place, who in asked)
    return ValueError(
        f"a shared stream goes to one place for all its clients, but they asked for: {listed}. "
        "Load states that were saved at the same step, or call set_epoch alike in all"
    )


def refusal_of_latecomer(asked: StreamPlace, theirs: StreamPlace) -> ValueError:
    look_alike = asked.describe() == theirs.describe()
    return ValueError(
        f"this client joined a shared stream late and asked for {asked.describe(look_alike)}, but "
        f"{theirs.describe(look_alike)} comes next for the others. Restart them all from one "
        "place, or connect again and call neither load_state_dict nor set_epoch"
    )
