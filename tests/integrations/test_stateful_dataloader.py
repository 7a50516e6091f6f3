import copy

import pytest

from tests.integrations.trainers import ranks
from tests.pipeline.helpers import batches, ids_of, loader, shards

pytestmark = [
    pytest.mark.peers,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "error:.*was resumed"),
]

STEPS = 5  # so the workers stop unevenly


@pytest.fixture
def paths(tmp_path):
    return shards(tmp_path, [20, 17])


def stateful(inner, workers, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    from prefetchd.integrations.torch import TorchDataset

    return StatefulDataLoader(TorchDataset(inner), batch_size=None, num_workers=workers, **options)


def one_for(data):
    return [ids_of(batch) for batch in data]


@pytest.mark.parametrize(
    ("workers", "options", "share"),
    [
        (0, {}, {}),
        (2, {}, {}),
        (2, {"persistent_workers": True}, {"rank": 1, "world_size": 2}),
        (3, {"snapshot_every_n_steps": 2}, {}),
    ],
)
def test_it_resumes_inside_an_epoch_at_its_last_step_and_at_its_end(paths, workers, options, share):
    size = 4 if share else 8
    expected = batches(paths, size, shuffle=True, epochs=3, **share)

    def resumed(state=None):
        data = stateful(loader(paths, size, shuffle=True, **share), workers, **options)
        data.load_state_dict(copy.deepcopy(state or {}))
        return data

    data = resumed()
    found, states = one_for(data), {}
    for batch in data:
        found.append(ids_of(batch))
        states[len(found)] = copy.deepcopy(data.state_dict())
    assert found == expected[: 2 * STEPS]
    assert one_for(resumed(data.state_dict())) == expected[2 * STEPS :]

    for taken in (STEPS + 1, 2 * STEPS):
        again = resumed(states[taken])
        assert one_for(again) == expected[taken : 2 * STEPS]
        assert one_for(again) == expected[2 * STEPS :]

    again = resumed(states[STEPS + 2])
    assert ids_of(next(iterator := iter(again))) == expected[STEPS + 2]
    assert one_for(resumed(again.state_dict())) == one_for(iterator) == expected[STEPS + 3 : 10]


def test_workers_resume_an_endless_loader_across_an_epochs_edge(paths):
    data = stateful(loader(paths, 8, shuffle=True, epochs=None), 2)
    found = [ids_of(batch) for _, batch in zip(range(STEPS + 1), data, strict=False)]
    again = stateful(loader(paths, 8, shuffle=True, epochs=None), 2)
    again.load_state_dict(data.state_dict())
    found += [ids_of(batch) for _, batch in zip(range(STEPS - 1), again, strict=False)]
    assert found == batches(paths, 8, shuffle=True, epochs=2)


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [(4, {}, "saved with batch_size=8, but it is now 4"), (8, {"seed": 1}, "saved with seed=0")],
)
def test_workers_refuse_a_state_that_they_cannot_follow(paths, size, options, message):
    data = stateful(loader(paths, 8), 1)
    next(iter(data))
    other = stateful(loader(paths, size, **options), 1)
    other.load_state_dict(data.state_dict())
    with pytest.raises(ValueError, match=message):
        iter(other)


def test_the_guide(tmp_path, monkeypatch):
    ranks.write_data(tmp_path)
    monkeypatch.chdir(tmp_path)
    left = ranks.run_guide("StatefulDataLoader")
    rows = [row for batch in (left["first"], *left["rest"]) for row in batch["x"].tolist()]
    assert len(rows) == len(set(map(tuple, rows))) == ranks.RECORDS
