"""What each of two ranks checks under Hugging Face's Trainer."""

import functools

import numpy as np
import pytest
import torch
import transformers

import prefetchd
from prefetchd.integrations.torch import TorchDataset
from prefetchd.integrations.transformers import Trainer
from tests.integrations.trainers import ranks
from tests.integrations.trainers.model import Model
from tests.integrations.trainers.ranks import EPOCHS, assert_resumes, training


def trainer_for(
    data, kind=Trainer, model=Model, output_dir="unused", compute_metrics=None, **options
):
    usual = {
        "num_train_epochs": EPOCHS,
        "gradient_accumulation_steps": ranks.ACCUMULATION,
        "learning_rate": 0.1,
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    arguments = transformers.TrainingArguments(output_dir, **usual | options)
    return kind(
        model(),
        arguments,
        train_dataset=data,
        eval_dataset=ranks.validation(),
        compute_metrics=compute_metrics,
    )


def train(data, resume=None, **options):
    trainer = trainer_for(data, **options)
    trainer.train(resume)
    trainer.accelerator.wait_for_everyone()
    return trainer.model


@functools.cache
def whole():
    every_step = {"save_steps": 1, "eval_steps": 1, "eval_strategy": "steps"}
    return train(training(), output_dir="steps", save_strategy="steps", **every_step)


def check_an_unbroken_run():
    ranks.assert_each_record_once_in_new_orders(whole().seen)
    assert whole().validated == [batch["id"].tolist() for batch in ranks.validation()] * 2 * EPOCHS


def check_resumes():
    assert_resumes(train(training(), output_dir="epochs", save_strategy="epoch"), whole(), 0)
    places = {"steps/checkpoint-3": 10, "steps/checkpoint-4": 12, "epochs/checkpoint-4": 12}
    for place, before in places.items():
        assert_resumes(train(training(), place), whole(), before)
    assert_resumes(train(TorchDataset(training()), "steps/checkpoint-3", max_steps=6), whole(), 10)


def check_a_client():
    assert_resumes(train(ranks.client(), "steps/checkpoint-3"), whole(), 10)


def check_other_data_at_a_resume():
    with pytest.raises(ValueError, match="saved with seed=0"):
        train(training(seed=1), "steps/checkpoint-3")
    other = train(training(seed=1), "steps/checkpoint-4", ignore_data_skip=True)
    assert other.seen == [batch["id"].tolist() for batch in training(seed=1, epochs=3)][12:]


def check_another_batch_size_and_accumulation():
    for size, accumulation, steps_left in ((2, 3, 4), (20, 1, 1)):
        rest = train(training(size), "steps/checkpoint-3", gradient_accumulation_steps=accumulation)
        first, second = rest.seen[:steps_left], rest.seen[steps_left:]
        ranks.assert_each_record_once(whole().seen[6:10] + first, second)
    shorter = train(training(2), "steps/checkpoint-4", gradient_accumulation_steps=1, max_steps=6)
    assert shorter.seen == [batch["id"].tolist() for batch in training(2, epochs=3)][24:26]


def check_a_checkpoint_inside_an_update():
    class Saver(transformers.TrainerCallback):  # as `enable_jit_checkpoint` does on SIGTERM
        def on_pre_optimizer_step(self, args, state, control, **_):
            if state.global_step == 3:
                trainer._save_checkpoint(trainer.model, trial=None)

    trainer = trainer_for(training(), output_dir="inside")
    trainer.add_callback(Saver())
    trainer.train()
    assert_resumes(train(training(), "inside/checkpoint-3"), whole(), 10)


class Masking(Model):
    def forward(self, id, x, labels, valid):
        loss = super().forward(id[valid], x[valid], labels[valid])["loss"]
        return {"loss": loss, "logits": self.linear(x)}


def check_evaluation():
    everything = prefetchd.read_columns("numbered/validation")
    with torch.no_grad():
        expected = Model()(**{name: torch.from_numpy(each) for name, each in everything.items()})

    def with_extra(batch, rng):
        return {"words": np.array(["unused"] * 9)} | batch

    for model, options in ((Model, {"transform": with_extra}), (Masking, {"remainder": "pad"})):
        output = trainer_for(None, model=model).predict(ranks.validation(**options))
        np.testing.assert_allclose(output.predictions, expected["logits"], rtol=1e-5)
        assert output.label_ids.tolist() == everything["labels"].tolist()
        assert output.metrics["test_loss"] == pytest.approx(expected["loss"].item(), rel=1e-5)


def check_metrics_by_batch():
    calls = []

    def count(prediction, compute_result):
        calls.append((len(prediction.label_ids), compute_result))
        return {}

    trainer_for(None, compute_metrics=count, batch_eval_metrics=True).evaluate()
    assert calls == [(8, False), (5, True)]


def check_other_data_sets():
    rows = prefetchd.RandomAccess("numbered/train")
    seen = train(rows, num_train_epochs=1).seen
    assert set(sum(sum(ranks.from_both(seen), []), [])) == set(range(ranks.RECORDS))


def check_refusals():
    with pytest.raises(ValueError, match="takes no `valid`"):
        train(training(remainder="pad"))
    with pytest.raises(ValueError, match="needs epochs=1, not epochs=2"):
        train(training(epochs=2))


def check_the_stock_trainer():
    with pytest.raises(TypeError, match="use prefetchd.integrations.transformers.Trainer"):
        train(training(), kind=transformers.Trainer)
    with pytest.raises(ValueError, match="lose the other ranks' records.*transformers.Trainer"):
        train(TorchDataset(training()), kind=transformers.Trainer)
    with pytest.raises(UserWarning, match="collates 8 of the loader's batches"):
        train(TorchDataset(training(rank=0, world_size=1)), kind=transformers.Trainer)


def check_the_guide():
    assert ranks.run_guide("Hugging Face Trainer")["logits"].shape == (ranks.VALIDATION_RECORDS, 2)
