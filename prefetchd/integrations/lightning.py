"""A loader for Lightning's `Trainer`, from either `lightning` or `pytorch_lightning`."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..order.state import from_state
from ..pipeline.base_loader import BaseLoader
from .torch import TorchDataset
from .torch.seeking import FinishedSteps, next_step, seek, steps_of_one_epoch

__all__ = ["LightningLoader"]


class LightningLoader(TorchDataset):
    """A dataloader for any stage, which goes on from the trainer's own epoch and batch.

    Validation, testing and prediction always read epoch 0, so their results can be compared.

    Args:
        loader: A `Loader`, or a client from `connect`, with `epochs=1`.
        trainer: In a module or a data module, `self.trainer`.
        pin_memory: As for `TorchDataset`. Lightning moves the batches to the device.
    """

    def __init__(self, loader: BaseLoader, trainer: Any, *, pin_memory: bool = False) -> None:
        if not hasattr(trainer, "fit_loop"):
            raise TypeError(f"trainer must be Lightning's Trainer, not {trainer!r:.80}")
        super().__init__(loader, pin_memory=pin_memory)
        self._trainer = trainer
        self._finished_steps = FinishedSteps()

    def __len__(self) -> int:
        return steps_of_one_epoch(self.loader)

    def __iter__(self) -> Iterator[Any]:
        """A generator: Lightning calls `iter` before it has restored its counters."""
        if torch.utils.data.get_worker_info():
            raise ValueError("give a LightningLoader to Lightning itself, with no DataLoader")
        trainer, steps = self._trainer, len(self)
        if not trainer.training or not steps:
            seek(self, 0, 0)
        elif (step := _batch_progress(trainer).current.ready) >= trainer.num_training_batches:
            seek(self, trainer.current_epoch, step)
            return  # under max_steps, Lightning resumes an epoch that is over
        else:
            self._warn_of_an_abandoned_epoch()
            # Beside a longer loader, Lightning goes through this one several times an epoch.
            cycles = math.ceil(trainer.num_training_batches / steps)
            seek(self, trainer.current_epoch * cycles + step // steps, step % steps)
        batches = super().__iter__()
        yield from self._finished_steps.follow(self.loader, batches, self._batches_processed)

    def state_dict(self) -> dict[str, Any]:
        return self._finished_steps.state_dict(self.loader, self._batches_processed())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Recounts Lightning's batches in this loader's, or it would end the epoch too soon."""
        super().load_state_dict(state)
        combined, progress = self._trainer.fit_loop._combined_loader, _batch_progress(self._trainer)
        if not self.loader._progress.upcoming().history or combined is None:
            return
        if combined.flattened == [self]:  # several loaders could each need another count
            [limit], counted = combined.limits, progress.current
            is_over = progress.is_last_batch and counted.processed == counted.ready
            step = limit if is_over else min(limit, next_step(self.loader))
            counted.increment_by(step - counted.processed)
            progress.is_last_batch = step == limit

    def _warn_of_an_abandoned_epoch(self) -> None:
        """Lightning loads no state from an epoch that it counts as over, even one cut short."""
        trainer, description = self._trainer, self.loader._opened().description
        unloaded = trainer.fit_loop._combined_loader_states_to_load
        if not unloaded or trainer.fit_loop._combined_loader.flattened != [self]:
            return
        if trainer.num_training_batches < len(self):  # limit_train_batches cuts every epoch short
            return
        with contextlib.suppress(ValueError):  # a new epoch is free to read other data
            point = from_state(unloaded[0], description)
            if not point.history or point.epoch != trainer.current_epoch - 1:
                return
            if description._replace(**point.history[-1].batching._asdict()).steps_left(point):
                warnings.warn(
                    f"training had stopped inside epoch {point.epoch}, but Lightning counts that "
                    "epoch as over and skips the rest of its records. To read them, resume with "
                    "max_steps in place of max_epochs, or from a checkpoint saved by "
                    "every_n_train_steps",
                    stacklevel=2,
                )

    def _batches_processed(self) -> int:
        return int(_batch_progress(self._trainer).total.processed)


def _batch_progress(trainer: Any) -> Any:
    return trainer.fit_loop.epoch_loop.batch_progress
