"""Keeps a loader in step with a trainer that counts epochs and batches itself."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

from ...order.batching import StepsTaken
from ...order.state import ResumePoint, to_state
from ...pipeline.base_loader import BaseLoader
from .dataset import TorchDataset


def steps_of_one_epoch(loader: BaseLoader) -> int:
    if (epochs := loader._opened().description.epochs) != 1:
        raise ValueError(
            f"the trainer counts the epochs, so the loader needs epochs=1, not epochs={epochs}"
        )
    return loader.steps_per_epoch


def next_step(loader: BaseLoader) -> int:
    """Counted back from the epoch's end, as the steps so far may have had another batching."""
    steps = steps_of_one_epoch(loader)
    return steps - (loader._opened().description.steps_left(loader._progress.upcoming()) or 0)


def seek(data: TorchDataset, epoch: int, step: int) -> None:
    """Starts the next `for` after `step` batches of `epoch`.

    A loaded state that is there stands, since only it can follow a change of batching.
    """
    loaded, loaded_step = data.loader._progress.upcoming(), next_step(data.loader)
    description = data.loader._opened().description
    if loaded.history and step == loaded_step and (step or epoch == loaded.epoch):
        return
    if step and any(taken.batching != description.batching for taken in loaded.history):
        warnings.warn(
            "the checkpoint was saved with another world size, batch size or remainder. The "
            "trainer counts batches and not records, so it will skip or repeat some records "
            "in this epoch; resume from an epoch's end to change those",
            stacklevel=2,
        )
    history = (StepsTaken(*description.batching, step),) if step else ()
    point = loaded.start_of(epoch)._replace(history=history)
    TorchDataset.load_state_dict(data, to_state(point, description))  # not the trainer's counters


class FinishedSteps:
    """A state that leaves out the batches of a step under way, which a resume must take again."""

    _latest_step: tuple[int, ResumePoint] | None = None  # its number, and its start

    def follow(
        self, loader: BaseLoader, batches: Iterator[Any], count: Callable[[], int]
    ) -> Iterator[Any]:
        """`count` gives the steps that the trainer has finished."""
        self._latest_step = count(), loader._progress.point
        for batch in batches:
            yield batch
            if self._latest_step[0] != count():
                self._latest_step = count(), loader._progress.point

    def state_dict(self, loader: BaseLoader, count: int) -> dict[str, Any]:
        if self._latest_step and self._latest_step[0] == count:
            return to_state(self._latest_step[1], loader._opened().description)
        return loader.state_dict()
