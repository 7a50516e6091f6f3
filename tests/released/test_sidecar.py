"""Either version's client works with the other's sidecar."""

import pytest

from tests.released.cases import TOKENS, assert_same
from tests.released.programs import Call, train, watch
from tests.sidecar.harness import Sidecar, write_config
from tests.support import environment, eventually

TABLES = {"id": {"type": "fixed", "dtype": "int64"}, "tokens": {"type": "padded", "dtype": "int32"}}
SHUFFLED = {"batch_size": 8, "shuffle": True, "shuffle_buffer": 40, "seed": 3}

# Each stream's source, and the arguments that it has in common with a Loader.
STREAMS = {
    "shuffled": ("uneven", {**SHUFFLED, "epochs": 2, "remainder": "pad"}),
    "global": ("written", {"batch_size": 16, "shuffle": "global", "bucket_by": "tokens"}),
    "skipping": ("damaged", {"batch_size": 8, "max_skipped": 100}),
    "failing": ("damaged", {"batch_size": 8, "max_skipped": 3}),
    "shared": ("gzip", SHUFFLED),
}


@pytest.fixture(scope="module")
def sidecars(release, sources, tmp_path_factory):
    streams = {
        name: {"source": sources[source].argument, "features": TABLES, **options}
        for name, (source, options) in STREAMS.items()
    }
    streams["shared"]["clients"] = 2
    streams["inferred"] = {"source": sources["one"].argument, "batch_size": 32}
    with environment(**release.variables):
        config = write_config(tmp_path_factory.mktemp("released"), streams)
        started = {"released": Sidecar(config, cwd=release.folder)}
    varying = {"tokens": {"type": "fixed", "dtype": "int32", "shape": [-1]}}
    streams["varying"] = {**streams["inferred"], "features": varying}
    started["today's"] = Sidecar(write_config(tmp_path_factory.mktemp("today"), streams))
    try:
        yield {version: sidecar.ready() for version, sidecar in started.items()}
    finally:
        for sidecar in started.values():
            sidecar.kill()


@pytest.fixture(params=["released", "today's"])
def version(request):
    """The sidecar's."""
    return request.param


@pytest.fixture
def client(sidecars, version):
    return lambda stream, **ranks: Call("connect", str(sidecars[version].socket), stream, **ranks)


@pytest.fixture
def in_other_version(release, version):
    def here(program, *arguments, **options):
        return program(*arguments, **options)

    return here if version == "released" else release.run


@pytest.fixture
def loader(sources):
    def loader(stream, **ranks):
        source, options = STREAMS[stream]
        return Call("Loader", sources[source].argument, features=TOKENS, **options, **ranks)

    return loader


@pytest.mark.parametrize("stream", ["shuffled", "global", "skipping", "failing"])
def test_batches_states_and_lengths(release, in_other_version, client, loader, stream):
    options = {"epoch": 2, "loops": 2, "asks_length": True}
    expected = release.run(train, loader(stream), **options)
    assert expected[3][0] == "state"
    assert_same(in_other_version(train, client(stream), **options), expected, stream)


@pytest.mark.parametrize("ranks", [{}, {"rank": 1, "world_size": 3}])
def test_a_released_state_resumes(release, in_other_version, client, loader, ranks):
    _, (state, _) = release.run(train, loader("shuffled"), steps=9)[-2]
    expected = release.run(train, loader("shuffled", **ranks), state)
    assert expected[-1] == ("skipped", [])
    assert_same(in_other_version(train, client("shuffled", **ranks), state), expected, ranks)


def test_columns_of_bytes(release, in_other_version, client, sources):
    expected = release.run(train, Call("Loader", sources["one"].argument, 32))
    assert "|O" in [dtype for _, dtype, _, _ in expected[1][1]]
    assert_same(in_other_version(train, client("inferred")), expected, "inferred")


def test_features_and_stats(release, in_other_version, client, sidecars):
    released = Call("connect", str(sidecars["released"].socket), "skipping")
    _, their_stats, _ = release.run(watch, released)
    features, stats, explanation = in_other_version(watch, client("skipping"))
    assert features.startswith("{'id': Fixed(") and "'tokens': Padded(" in features
    assert keys_of(stats) >= keys_of(their_stats)
    for total in ("batches", "records", "skipped"):
        assert stats[total] == their_stats[total] > 0
    assert "compute loop" in explanation


def test_both_versions_share_a_stream(release, client, loader):
    expected = release.run(train, loader("shared"), loops=2)
    shared = client("shared")
    for seen in release.beside(lambda: train(shared, loops=2), train, shared, loops=2):
        assert_same(seen, expected, "shared")


def test_a_shared_stream_does_not_seek_unless_both_ends_can(release, client, sidecars, version):
    shared = client("shared")
    eventually(lambda: not sidecars[version].pipelines("shared"))
    if version == "released":
        assert train(shared, epoch=2) == [("error", "ValueError")]
    else:
        for seen in release.beside(lambda: train(shared, epoch=2), train, shared):
            assert seen[1:] == [("error", "ValueError")]


def test_a_released_client_is_told_to_upgrade_for_a_later_spec(release, sidecars):
    client = Call("connect", str(sidecars["today's"].socket), "varying")
    with pytest.raises(Exception, match="need a newer prefetchd"):
        release.run(watch, client)


def keys_of(stats):
    inner = ((name, value) for name, value in stats.items() if isinstance(value, dict))
    return {*stats, *(f"{name}.{key}" for name, value in inner for key in keys_of(value))}
