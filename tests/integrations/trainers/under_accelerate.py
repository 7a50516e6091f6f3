"""What each of two ranks checks under Accelerate."""

import functools
import itertools

import pytest
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader

from prefetchd.integrations.accelerate import AccelerateLoader
from prefetchd.integrations.torch import TorchDataset
from tests.integrations.trainers import ranks
from tests.integrations.trainers.model import Model
from tests.integrations.trainers.ranks import EPOCHS, STEPS, assert_resumes, training


def train(loader, save=None, resume=None, epochs=EPOCHS):
    accelerator = Accelerator(gradient_accumulation_steps=ranks.ACCUMULATION)
    model = Model()
    model.updated_after = []
    prepared, optimizer = accelerator.prepare(model, model.optimizer())
    data = AccelerateLoader(loader, accelerator)
    validation = AccelerateLoader(ranks.validation(remainder="pad"), accelerator)
    if resume:
        accelerator.load_state(resume)
    for epoch in range(data.epoch, epochs):
        for batch in data:
            gathered = [accelerator.gather_for_metrics(each) for each in validation]
            ids = [number for each in gathered for number in each["id"][each["valid"]].tolist()]
            assert sorted(ids) == list(range(ranks.VALIDATION_RECORDS))
            with accelerator.accumulate(prepared):
                accelerator.backward(prepared(**batch)["loss"])
                optimizer.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                model.updated_after.append(len(model.seen))
                if save:
                    accelerator.save_state(f"{save}/batch={len(model.seen)}")
        if save:
            accelerator.save_state(f"{save}/epoch={epoch}")
    accelerator.wait_for_everyone()
    assert not accelerator.gradient_state.in_dataloader
    return model


@functools.cache
def whole():
    return train(training(), save="whole")


def check_an_unbroken_run():
    ranks.assert_each_record_once_in_new_orders(whole().seen)
    assert whole().updated_after == [4, 6, 10, 12, 16, 18]


def check_resumes():
    for place, before in {"batch=10": 10, "batch=12": 12, "epoch=1": 12}.items():
        assert_resumes(train(training(), resume=f"whole/{place}"), whole(), before)


def check_a_client():
    assert_resumes(train(ranks.client(), resume="whole/batch=10"), whole(), 10)


def check_another_batch_size():
    rest = train(training(3), resume="whole/batch=10", epochs=2)
    ranks.assert_each_record_once(whole().seen[6:10] + rest.seen)
    assert rest.updated_after == [3]


def check_which_batch_is_the_last():
    accelerator = Accelerator()
    for epochs, expected in ((2, [2 * STEPS]), (None, [])):
        batches = itertools.islice(AccelerateLoader(training(epochs=epochs), accelerator), 20)
        state = accelerator.gradient_state
        assert [at for at, _ in enumerate(batches, 1) if state.end_of_dataloader] == expected
        del batches
        assert not state.in_dataloader


def prepared(data, **options):
    accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(**options))
    return accelerator.prepare(DataLoader(data, batch_size=1, collate_fn=lambda only: only[0]))


def check_a_prepared_dataset():
    for dispatch_batches in (None, False):
        with pytest.raises(ValueError, match="lose the other ranks' records.*AccelerateLoader"):
            list(prepared(TorchDataset(training()), dispatch_batches=dispatch_batches))

    # Every rank reads all the data here, and Accelerate shares it out.
    data = TorchDataset(training(5, rank=0, world_size=1))
    batches, seen = prepared(data, dispatch_batches=False), []
    for batch in batches:
        if not seen:
            with pytest.warns(UserWarning, match="reads ahead.*AccelerateLoader"):
                data.state_dict()
        seen += batch["id"].tolist()
    assert set(sum(ranks.from_both(seen), [])) == set(range(ranks.RECORDS))
    assert data.state_dict()["epoch"] == 1
    assert len(list(batches)) == 5
    with pytest.warns(UserWarning, match="from epoch 2 to the order of epoch 0"):
        list(prepared(data, dispatch_batches=False))


def check_the_guide():
    assert len(ranks.run_guide("Accelerate")["results"]) == ranks.VALIDATION_RECORDS
