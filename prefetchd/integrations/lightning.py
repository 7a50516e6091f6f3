"""A loader for Lightning's `Trainer`, from either `lightning` or `pytorch_lightning`."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from ..pipeline.base_loader import BaseLoader
from .torch import TorchDataset
from .torch.seeking import seek, steps_of_one_epoch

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

    def __len__(self) -> int:
        return steps_of_one_epoch(self.loader)

    def __iter__(self) -> Iterator[Any]:
        """A generator: Lightning calls `iter` before it has restored its counters."""
        if torch.utils.data.get_worker_info():
            raise ValueError("give a LightningLoader to Lightning itself, with no DataLoader")
        trainer, steps = self._trainer, len(self)
        if not trainer.training or not steps:
            seek(self, 0, 0)
        elif (step := _batches_begun(trainer)) >= trainer.num_training_batches:
            seek(self, trainer.current_epoch, step)
            return  # under max_steps, Lightning resumes an epoch that is over
        else:
            # Beside a longer loader, Lightning goes through this one several times an epoch.
            cycles = math.ceil(trainer.num_training_batches / steps)
            seek(self, trainer.current_epoch * cycles + step // steps, step % steps)
        yield from super().__iter__()


def _batches_begun(trainer: Any) -> int:
    return int(trainer.fit_loop.epoch_loop.batch_progress.current.ready)
