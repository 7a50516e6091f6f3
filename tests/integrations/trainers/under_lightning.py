"""What each of two ranks checks under Lightning."""

import functools
import pickle

import lightning
import pytest
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import default_convert

from prefetchd.integrations.lightning import LightningLoader
from prefetchd.integrations.torch import TorchDataset
from tests.integrations.trainers import ranks
from tests.integrations.trainers.model import Model
from tests.integrations.trainers.ranks import EPOCHS, STEPS, assert_resumes, training

# Two updates an epoch: each checkpoint of epoch 1, and the batches before it.
PLACES = {"step=3": 10, "step=4": 12, "validated-epoch=1": 12, "epoch=1": 12}
BY_STEPS = {"max_epochs": -1, "max_steps": 2 * EPOCHS}


class Module(lightning.LightningModule):
    def __init__(self, train_data):
        super().__init__()
        self.model, self._train_data = Model(), train_data

    def train_dataloader(self):
        return self._train_data(self.trainer)

    def val_dataloader(self):
        return LightningLoader(ranks.validation(shuffle=True), self.trainer)

    def training_step(self, batch):
        return sum(self.model(**each)["loss"] for each in _as_list(batch))

    def validation_step(self, batch):
        self.model(**batch)

    def configure_optimizers(self):
        return self.model.optimizer()


def _as_list(batch):
    return batch if isinstance(batch, list) else [batch]


def adapted(open_loader=training, **options):
    return lambda trainer: LightningLoader(open_loader(**options), trainer)


def fit(train_data, save=None, resume=None, **options):
    keep = functools.partial(ModelCheckpoint, save, save_top_k=-1)
    callbacks = [
        keep("{step}", every_n_train_steps=1),
        keep("{epoch}", save_on_train_epoch_end=True),
        keep("validated-{epoch}", save_on_train_epoch_end=False, mode="max"),
    ]
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=bool(save),
        accumulate_grad_batches=ranks.ACCUMULATION,
        **{"max_epochs": EPOCHS, "callbacks": callbacks if save else None} | options,
    )
    module = Module(train_data)
    trainer.fit(module, ckpt_path=resume and f"{resume}.ckpt")
    return module.model


@functools.cache
def whole():
    return fit(adapted(), save="whole")


def check_an_unbroken_run():
    ranks.assert_each_record_once_in_new_orders(whole().seen)
    once = [batch["id"].tolist() for batch in ranks.validation(shuffle=True)]
    assert whole().validated == once * (1 + EPOCHS)  # the sanity check takes both batches


def check_resumes():
    for options in (
        {},
        {"limit_val_batches": 0},
        BY_STEPS,
        {"reload_dataloaders_every_n_epochs": 1},
    ):
        for place, before in PLACES.items():
            assert_resumes(fit(adapted(), resume=f"whole/{place}", **options), whole(), before)


def check_a_new_loader_in_each_epoch():
    assert_resumes(fit(adapted(), reload_dataloaders_every_n_epochs=1), whole(), 0)


def check_a_client():
    assert_resumes(fit(adapted(ranks.client), resume="whole/step=3"), whole(), 10)


def check_a_run_that_max_steps_ended_inside_an_epoch():
    fit(adapted(), save="short", max_steps=3)
    assert_resumes(fit(adapted(), resume="short/epoch=1", **BY_STEPS), whole(), 10)
    assert_resumes(fit(adapted(), resume="short/step=3"), whole(), 10)
    with pytest.warns(UserWarning, match="inside epoch 1.*skips the rest.*max_steps"):
        assert fit(adapted(), resume="short/epoch=1").seen == whole().seen[12:]


def check_fewer_batches_an_epoch():
    limited = fit(adapted(), save="limited", limit_train_batches=5)
    assert limited.seen == [ids for at, ids in enumerate(whole().seen) if at % STEPS < 5]
    for place in ("step=4", "epoch=1"):
        rest = fit(adapted(), resume=f"limited/{place}", limit_train_batches=5)
        assert_resumes(rest, limited, 10)


def check_a_shorter_loader_beside_a_longer():
    def both(trainer, sizes=(2, 4)):
        return [LightningLoader(training(size), trainer) for size in sizes]

    cycled = fit(both, save="cycled", max_epochs=2)
    assert cycled.seen[1::2] == ranks.own_batches(4)
    assert_resumes(fit(both, resume="cycled/step=5", max_epochs=2), cycled, 2 * (12 + 8))
    with pytest.warns(UserWarning, match="skip or repeat"):
        fit(functools.partial(both, sizes=(2, 5)), resume="cycled/step=5", max_epochs=2)


def check_another_batch_size():
    for size, steps_left in ((2, 4), (5, 2), (20, 1)):
        rest = fit(adapted(batch_size=size), save=f"size={size}", resume="whole/step=3").seen
        ranks.assert_each_record_once(whole().seen[6:10] + rest[:steps_left], rest[steps_left:])
    ranks.assert_each_record_once(fit(adapted(batch_size=2), resume="whole/step=4").seen)
    ranks.assert_each_record_once(fit(adapted(), resume="size=2/step=4").seen)


def check_a_checkpoint_inside_a_step():
    class Saver(lightning.Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            if len(module.model.seen) == 10:
                trainer.save_checkpoint("inside.ckpt")

    fit(adapted(), callbacks=[Saver()], max_epochs=2)
    rest = fit(adapted(batch_size=5), resume="inside", max_epochs=2)
    ranks.assert_each_record_once(whole().seen[6:10] + rest.seen)


def check_refusals():
    with pytest.raises(ValueError, match="needs epochs=1, not epochs=None"):
        fit(adapted(epochs=None))
    with pytest.raises(ValueError, match="saved with seed=0"):
        fit(adapted(seed=1), resume="whole/step=3")
    with pytest.raises(TypeError, match="Lightning's Trainer, not None"):
        LightningLoader(training(), None)


def check_that_it_can_be_sent_to_a_spawned_rank():
    trainer = lightning.Trainer(logger=False, accelerator="cpu")
    trainer, data = pickle.loads(pickle.dumps((trainer, LightningLoader(training(), trainer))))
    assert data._trainer is trainer and len(data) == STEPS


def check_with_no_adapter():
    def plain(trainer, **options):
        return TorchDataset(training(**options))

    def bare(trainer, **options):
        next(iter(training(**options)))  # a look at the data, which deserves no warning
        return training(transform=lambda batch, rng: default_convert(batch), **options)

    assert_resumes(fit(plain, save="plain"), whole(), 0)
    assert_resumes(fit(plain, resume="plain/step=3"), whole(), 10)
    for options, message in (
        ({"resume": "plain/epoch=1"}, "starting epoch 2, but the loader is at epoch 0"),
        ({"resume": "plain/step=4"}, "would get no batch"),
        ({"reload_dataloaders_every_n_epochs": 1}, "earlier orders would repeat"),
    ):
        with pytest.warns(UserWarning, match=f"{message}.*LightningLoader"):
            assert fit(plain, **options).weights() != whole().weights()
    assert_resumes(fit(bare, resume="plain/step=3"), whole(), 10)
    with pytest.warns(UserWarning, match="earlier orders would repeat.*LightningLoader"):
        fit(bare, resume="plain/epoch=1")
    with pytest.warns(UserWarning, match="may end this epoch early.*LightningLoader"):
        fit(functools.partial(bare, batch_size=5), resume="plain/step=3", max_epochs=2)
    with pytest.warns(UserWarning, match="reads ahead.*LightningLoader"):
        fit(functools.partial(bare, epochs=None), save="endless", max_steps=1)


def check_the_guide():
    assert ranks.run_guide("Lightning")["trainer"].global_step == 2 * STEPS
