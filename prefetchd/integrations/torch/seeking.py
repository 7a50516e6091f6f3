"""Places a loader by the counters of a trainer that counts epochs and batches itself."""

import warnings

from ...order.batching import Batching, StepsTaken
from ...order.state import to_state
from ...pipeline.base_loader import BaseLoader
from .dataset import TorchDataset


def steps_of_one_epoch(loader: BaseLoader) -> int:
    if (epochs := loader._opened().description.epochs) != 1:
        raise ValueError(
            f"the trainer counts the epochs, so the loader needs epochs=1, not epochs={epochs}"
        )
    return loader.steps_per_epoch


def seek(data: TorchDataset, epoch: int, step: int) -> None:
    """Starts the next `for` after `step` batches of `epoch`.

    A loaded state that has taken as many stands, since only it can follow a change of batching.
    """
    loader = data.loader
    steps, description = steps_of_one_epoch(loader), loader._opened().description
    batching = Batching(description.world_size, description.batch_size, description.remainder)
    loaded = loader._progress.upcoming()
    goes_on = 0 < step == sum(taken.steps for taken in loaded.history)
    if any(taken.batching != batching for taken in loaded.history):
        left = description.steps_left(loaded) or 0
        is_whole = left <= max(0, steps - step) if goes_on else left == step == 0
        if not is_whole:
            warnings.warn(
                "the checkpoint was saved with another world size, batch size or remainder. The "
                "trainer counts batches and not records, so it will skip or repeat some records "
                "in this epoch",
                stacklevel=2,
            )
    if not goes_on:
        history = (StepsTaken(*batching, step),) if step else ()
        point = loaded.start_of(epoch)._replace(history=history)
        data.load_state_dict(to_state(point, description))
