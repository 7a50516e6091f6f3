"""Today's Loader gives the release's batches and states, and resumes from those states."""

import random

import pytest

from tests.released import cases
from tests.released.cases import any_layout, any_loader, any_source, any_speed, assert_same, seeds
from tests.released.programs import Call, train


@pytest.fixture
def rng(request):
    return random.Random(request.node.name)


@pytest.fixture
def compare(release, rng):
    """Trains with both versions, and returns what both saw."""

    def compare(source, loader, **options):
        today = loader.changed(**any_speed(rng, source))
        ours, theirs = release.beside(lambda: train(today, **options), train, loader, **options)
        assert_same(ours, theirs, f"train({today}, **{options})")
        return theirs

    return compare


def states_in(seen):
    return [value for what, value in seen if what == "state"]


def batches_in(seen):
    return [value for what, value in seen if what == "batch"]


def check_resume(compare, rng, source, loader):
    unbroken = compare(source, loader)
    if states := states_in(unbroken):
        step = rng.randrange(len(states))
        resumed = compare(source, loader, state=states[step])
        if not source.is_damaged:  # the count of skips starts again
            assert batches_in(resumed) == batches_in(unbroken)[step:]


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(60))
def test_the_same_batches_and_states(compare, rng, sources, seed):
    source = any_source(rng, sources)
    loader = any_loader(rng, source)
    compare(
        source,
        loader,
        epoch=rng.choice([None, None, 1, rng.randrange(10**6)]),
        steps=rng.choice([None, None, None, rng.randint(1, 20)]),
        loops=rng.choice([1, 1, 2]),
        asks_length=rng.random() < 0.3,
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(30))
def test_a_released_state_resumes_exactly(compare, rng, sources, seed):
    source = any_source(rng, sources)
    check_resume(compare, rng, source, any_loader(rng, source))


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(30))
def test_a_released_state_resumes_through_changes_of_layout(compare, rng, sources, seed):
    source = any_source(rng, sources)
    loader, state = any_loader(rng, source), None
    for _ in range(rng.randint(1, 4)):
        layout = loader.options
        steps_in_epoch = source.records // (layout["world_size"] * layout["batch_size"])
        steps = rng.randint(1, 1 + steps_in_epoch // 2)
        state = [state, *states_in(compare(source, loader, state=state, steps=steps))][-1]
        loader = loader.changed(**any_layout(rng, source))
    compare(source, loader, state=state, asks_length=rng.random() < 0.3)


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("name", cases.LARGE)
def test_large_sources(compare, rng, sources, name, seed):
    check_resume(compare, rng, sources[name], any_loader(rng, sources[name]))


@pytest.mark.parametrize(
    ("name", "batch_size", "options"),
    [
        ("heavy", 50, {}),
        ("heavy", 10, {"bucket_by": "tokens"}),
        ("huge records", 7, {}),
        ("huge records", 7, {"shuffle": True}),
        ("huge records", 60, {"shuffle": True}),
        ("long", 30, {"shuffle": True, "shuffle_buffer": 4500}),
        ("long", 30, {"shuffle": "global"}),
        ("long", 20, {"shuffle": True, "shuffle_buffer": 300, "bucket_by": "tokens"}),
    ],
)
def test_the_sizes_that_a_state_depends_on(compare, rng, sources, name, batch_size, options):
    source = sources[name]
    loader = Call("Loader", source.argument, batch_size, features=source.features, **options)
    check_resume(compare, rng, source, loader)


def test_the_default_buffer_and_features_of_every_source(compare, sources):
    for source in sources.values():
        if not source.is_damaged:
            seen = compare(source, Call("Loader", source.argument, 1, shuffle=True), steps=1)
            assert len(batches_in(seen)) == 1


@pytest.mark.parametrize("seed", seeds(5))
def test_endless_epochs(compare, rng, sources, seed):
    source = any_source(rng, sources)
    loader = any_loader(rng, source).changed(epochs=None, remainder="pad")
    seen = compare(source, loader, steps=60)
    compare(source, loader, state=rng.choice(states_in(seen)), steps=30)
