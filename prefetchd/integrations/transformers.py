"""Hugging Face's `Trainer`, taking loaders as its data sets."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from accelerate.utils import recursively_apply
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_pt_utils import find_batch_size

from ..pipeline.base_loader import BaseLoader
from .accelerate import ActiveDataLoader
from .torch import TorchDataset
from .torch.seeking import FinishedSteps, next_step, seek, steps_of_one_epoch

__all__ = ["Trainer"]

# In `stateful_callbacks`, which is the part of trainer_state.json that is open to additions.
_STATE_KEY = "prefetchd"


class Trainer(transformers.Trainer):  # type: ignore[misc, unused-ignore]
    """Any of its data sets may be a `Loader`, a client from `connect`, or a `TorchDataset`.

    Their batches go to the model as they are, with no collator, and their `batch_size` replaces
    that of the arguments. Other data sets are read as usual. To combine it with a subclass, put it
    first: `class Mine(Trainer, Seq2SeqTrainer)`.
    """

    _resumed_state: Any = None  # the checkpoint's TrainerState, if the data goes on from it
    _resumed_place: tuple[int, int] | None = None  # an epoch, and the batches of it to skip

    def _get_dataloader(
        self, dataset: Any, *args: Any, is_training: bool = False, **options: Any
    ) -> Any:
        if isinstance(dataset, BaseLoader):
            dataset = TorchDataset(dataset, pin_memory=self.args.dataloader_pin_memory)
        if not isinstance(dataset, TorchDataset):
            return super()._get_dataloader(dataset, *args, is_training=is_training, **options)
        self._set_signature_columns_if_needed()
        columns = self._signature_columns if self.args.remove_unused_columns else None
        batches = (_TrainingBatches if is_training else _EvaluationBatches)(dataset, columns, self)
        stage = "train" if is_training else "eval"
        setattr(self.args, f"per_device_{stage}_batch_size", batches.description.batch_size)
        if is_training:
            self._train_batch_size = batches.description.batch_size
        return batches

    def _inner_training_loop(self, *args: Any, **options: Any) -> Any:
        self._resumed_state = self._resumed_place = None
        if (folder := options.get("resume_from_checkpoint")) and not self.args.ignore_data_skip:
            path = str(Path(folder, TRAINER_STATE_NAME))
            self._resumed_state = transformers.TrainerState.load_from_json(path)
        return super()._inner_training_loop(*args, **options)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """Trainer works out its place and its end as if all updates had been of today's size."""
        values = super().set_initial_training_values(args, dataloader)
        saved = self._resumed_state and self._resumed_state.stateful_callbacks.get(_STATE_KEY)
        if not saved or not isinstance(dataloader, _TrainingBatches):
            return values
        epochs, epoch_updates, *others, max_steps = values
        epoch, step = dataloader.resume(saved)
        accumulation = args.gradient_accumulation_steps
        self._resumed_place = epoch, step - step % accumulation
        updates_left = math.ceil((len(dataloader) - step) / accumulation)
        surplus = self._resumed_state.global_step + updates_left - (epoch + 1) * epoch_updates
        if args.max_steps > 0:
            epochs = math.ceil((max_steps - surplus) / epoch_updates)
        else:
            max_steps += surplus
        return epochs, epoch_updates, *others, max_steps

    def _init_training_state(self, *args: Any, **options: Any) -> Any:
        counted_place = super()._init_training_state(*args, **options)
        return self._resumed_place or counted_place

    def _load_callback_state(self) -> None:
        self.state.stateful_callbacks.pop(_STATE_KEY, None)  # or it is reported as a lost callback
        super()._load_callback_state()

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, _TrainingBatches):
            return super().get_resumed_dataloader(dataloader, num_batches)
        if not self._resumed_place:  # the checkpoint is from other data
            dataloader.first_step = num_batches
        return dataloader

    def num_examples(self, dataloader: Any) -> Any:
        if isinstance(dataloader, _Batches):
            return dataloader.examples()
        return super().num_examples(dataloader)

    def evaluation_loop(self, dataloader: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(dataloader, _EvaluationBatches):
            return super().evaluation_loop(dataloader, *args, **options)
        usual, self.gather_function = self.gather_function, dataloader.gather  # type: ignore[has-type, unused-ignore]
        try:
            output = super().evaluation_loop(dataloader, *args, **options)
        finally:
            self.gather_function = usual
        return output._replace(
            predictions=dataloader.by_rank(output.predictions),
            label_ids=dataloader.by_rank(output.label_ids),
            num_samples=len(dataloader.rank_of_row),
        )

    def _save_checkpoint(self, *args: Any, **options: Any) -> None:
        if isinstance(batches := self.callback_handler.train_dataloader, _TrainingBatches):
            self.state.stateful_callbacks[_STATE_KEY] = batches.state_dict()
        super()._save_checkpoint(*args, **options)


class _Batches:
    """What Trainer takes for a DataLoader. It has no `dataset`, whose `len` would count rows."""

    def __init__(self, data: TorchDataset, columns: list[str] | None, trainer: Trainer) -> None:
        self._data = data
        self._columns = columns
        self._trainer = trainer
        self._steps = steps_of_one_epoch(data.loader)
        self.description = data.loader._opened().description
        if self.description.remainder == "pad" and columns is not None and "valid" not in columns:
            raise ValueError(
                'remainder="pad" adds filler rows, and the model takes no `valid` to mask them '
                'with; use remainder="keep" or "drop"'
            )

    def __len__(self) -> int:
        return self._steps

    def examples(self) -> int:
        """In an epoch, over all ranks."""
        description = self.description
        most = self._steps * description.world_size * description.batch_size
        return min(most, description.records or 0)

    def _for_model(self, batch: Any) -> Any:
        if self._columns is None or not isinstance(batch, Mapping):
            return batch
        return {name: batch[name] for name in batch if name in self._columns}


class _TrainingBatches(_Batches):
    def __init__(self, data: TorchDataset, columns: list[str] | None, trainer: Trainer) -> None:
        super().__init__(data, columns, trainer)
        self.first_step = 0
        self._epoch = 0
        self._finished_steps = FinishedSteps()

    def resume(self, state: Mapping[str, Any]) -> tuple[int, int]:
        """The epoch and the step that come next."""
        self._data.load_state_dict(state)  # it refuses other data, or another order
        later_epochs, self.first_step = divmod(next_step(self._data.loader), self._steps)
        return self._data.epoch + later_epochs, self.first_step

    def state_dict(self) -> dict[str, Any]:
        return self._finished_steps.state_dict(self._data.loader, self._updates())

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __iter__(self) -> Iterator[Any]:
        step, self.first_step = self.first_step, 0
        seek(self._data, self._epoch, step)
        batches = self._finished_steps.follow(self._data.loader, iter(self._data), self._updates)
        return map(self._for_model, batches)

    def _updates(self) -> int:
        return int(self._trainer.state.global_step)


class _EvaluationBatches(_Batches):
    """Ranks' batches may differ in size, which Accelerate's own gathering does not allow."""

    def __iter__(self) -> Iterator[Any]:
        accelerator = self._trainer.accelerator
        self.rank_of_row: list[int] = []
        seek(self._data, 0, 0)
        for batch in ActiveDataLoader().announce(iter(self._data), self._steps):
            inputs = self._for_model(batch)
            self._rows = torch.arange(find_batch_size(inputs))
            if self.description.remainder == "pad" and "valid" in batch:
                self._rows = self._rows[batch["valid"].cpu()]
            for rank, count in enumerate(_counts(accelerator, self._rows)):
                self.rank_of_row += [rank] * count
            yield inputs

    def gather(self, tensors: Any) -> Any:
        return recursively_apply(self._gather_rows, tensors)

    def by_rank(self, arrays: Any) -> Any:
        """Each rank's share in turn, which for an unshuffled loader is the order of the files."""
        if not self._trainer.args.eval_do_concat_batches:
            return arrays
        order = np.argsort(self.rank_of_row, kind="stable")
        return recursively_apply(
            lambda array: array[order] if len(array) == len(order) else array,
            arrays,
            test_type=lambda value: isinstance(value, np.ndarray),
        )

    def _gather_rows(self, tensor: Any) -> Any:
        accelerator, tensor = self._trainer.accelerator, torch.atleast_1d(tensor)
        # Trainer repeats the loss for a whole batch, and padding fills one.
        if len(self._rows) < len(tensor) == self._trainer.args.eval_batch_size:
            tensor = tensor[self._rows]
        counts = _counts(accelerator, tensor)
        gathered = accelerator.gather(accelerator.pad_across_processes(tensor.contiguous()))
        parts = gathered.tensor_split(len(counts))
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


def _counts(accelerator: Any, rows: Any) -> list[int]:
    """Each rank's `len(rows)`."""
    return list(accelerator.gather(torch.tensor([len(rows)], device=accelerator.device)).tolist())
