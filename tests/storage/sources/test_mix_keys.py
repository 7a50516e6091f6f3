"""A Mix with `keys` gives what a Mix of the same records under one set of names gives."""

import logging

import numpy as np
import pytest

import prefetchd
from prefetchd import (
    Boxes,
    DataError,
    EncodedImage,
    EncodedMask,
    FeatureList,
    Fixed,
    Key,
    Loader,
    Mix,
    Packed,
    Padded,
    Ragged,
    Raw,
    Slices,
    Steps,
    Subset,
    Window,
)
from prefetchd.codec.decoder import Decoder
from prefetchd.sidecar import config
from tests.pictures import noise, png
from tests.support import comparable, example, field, flipped, ints, steps, write, write_file

CORNERS = ("y0", "x0", "y1", "x1")
FIXED = {"id": Fixed("int64"), "other": Fixed("int64"), "big": Raw("uint8", (70_000,))}
VARIED = {
    "id": Fixed("int64"),
    "again": Fixed("int32", key="id"),
    "tokens": Padded("int64"),
    "ragged": Ragged("int64", key="tokens"),
    "steps": FeatureList(Fixed("int64")),
    "grid": Raw("uint8", ("height", 2)),
    "image": EncodedImage(4, crop="random", flip=True),
    "mask": EncodedMask(like="image", key="image"),
    "boxes": Boxes(CORNERS, like="image"),
}
# The second source swaps two names, so a record that is read by the wrong ones still parses.
STORED = {"id": "other", "other": "id", "big": "b", "tokens": "t", "steps": "s", "height": "h"}
STORED |= {"image": "rgb", "y0": "top"}
KEYS = STORED | {"again": "other", "ragged": "t", "mask": "rgb", "boxes": ["top", *CORNERS[1:]]}


def write_source(path, numbers, names, is_big):
    with prefetchd.Writer(path) as writer:
        for n in numbers:
            record = {"id": n, "other": -n, "tokens": [n] * (1 + n % 4), "height": 1 + n % 2}
            record |= {
                "grid": bytes([n] * 2 * record["height"]),
                "image": png(noise(6, 7 + n % 3, 1, n)),
            }
            record |= {key: [0.1 * at + n / 999] for at, key in enumerate(CORNERS)}
            record |= {"big": bytes([n]) * 70_000} if is_big else {}
            lists = {names.get("steps", "steps"): [[n]] * (1 + n % 3)}
            writer.write({names.get(key, key): value for key, value in record.items()}, lists)
    return path


def batches(source, size=8, **options):
    with Loader(source, size, **options) as loader:
        return [comparable(batch) for batch in loader]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """For small and for large records: a source, a second, and the second under other names."""
    folder = tmp_path_factory.mktemp("keys")
    parts = [("a", range(20), {}), ("b", range(100, 130), {}), ("c", range(100, 130), STORED)]
    return {
        is_big: [write_source(folder / f"{n}{is_big}", *rest, is_big) for n, *rest in parts]
        for is_big in (False, True)
    }


@pytest.mark.parametrize(
    ("features", "options"),
    [
        (FIXED, {}),
        (FIXED, {"shuffle": "global", "remainder": "pad"}),
        (VARIED, {"shuffle": True, "shuffle_buffer": 16, "bucket_by": "tokens"}),
        (VARIED, {"shuffle": "global", "rank": 1, "world_size": 2}),
    ],
)
def test_every_spec_reads_each_sources_own_names(files, path_kind, features, options, monkeypatch):
    first, second, renamed = files[features is FIXED]
    keys = {name: key for name, key in KEYS.items() if name in features}
    keys |= {"height": "h"} if features is VARIED else {}
    options = {"features": features} | options
    expected = batches(Mix([first, second, Subset(second, [3])], [3, 2, 1]), **options)
    if path_kind == "native":
        monkeypatch.delattr(Decoder, "_decode_carefully")
    mix = Mix([first, renamed, Subset(renamed, [3])], [3, 2, 1], keys=[{}, keys, keys])
    assert batches(mix, **options) == expected


def test_one_stored_name_can_fill_two_columns_and_keys_are_not_in_the_state(files, path_kind):
    first = files[False][0]
    features = {"id": Fixed("int64"), "other": Fixed("int64")}
    mix = Mix([first, first, first], [1, 0, 1], keys=[None, {"id": "x"}, {"other": "id"}])
    with Loader(mix, 2, features=features) as loader:
        rows = [batch["other"].tolist() for batch in loader]
        plain = Loader(Mix(mix.sources, mix.weights), 2, features=features)
        with plain:
            plain.load_state_dict(loader.state_dict())
    assert [sorted(row) for row in rows[:20]] == [[-n, n] for n in range(20)]


def test_subsets_of_one_table_can_have_different_keys():
    table = Slices({"a": np.arange(4), "b": np.arange(4) + 10})
    mix = Mix([Subset(table, ":2"), Subset(table, "2:")], [1, 1], keys=[{"x": "a"}, {"x": "b"}])
    with Loader(mix, 4, features={"x": Fixed("int64")}) as loader:
        assert sorted(next(iter(loader))["x"]) == [0, 1, 12, 13]


@pytest.mark.parametrize("shuffle", [False, "global"])
def test_faults_name_the_sources_key_and_cost_only_their_records(tmp_path, path_kind, shuffle):
    sound = write_file(tmp_path / "a", [example(id=ints(n)) for n in range(6)])
    backwards = field(1, field(1, field(2, ints(15)) + field(1, b"n")))  # left to protobuf
    payloads = [example(n=ints(10)), example(id=ints(11)), b"\xff", example(n=ints(1, 2))]
    other = write_file(tmp_path / "b", [*payloads, backwards, example(n=ints(16))])
    other.write_bytes(flipped(other.read_bytes(), other.stat().st_size - 5))
    mix = Mix([sound, other], [1, 1], keys=[{}, {"id": "n"}])
    options = {"features": {"id": Fixed("int64")}, "shuffle": shuffle}
    with Loader(mix, 12, max_skipped=4, **options) as loader:
        assert sorted(next(iter(loader))["id"]) == [*range(6), 10, 15]
    mix = Mix([sound, Subset(other, [1])], [1, 1], keys=mix.keys)
    with pytest.raises(DataError, match="no such feature; its keys are 'id'") as caught:
        batches(mix, **options)
    assert (caught.value.path, caught.value.record, caught.value.feature) == (str(other), 1, "n")


def test_a_shapes_fault_names_the_sources_key(files):
    mix = Mix(files[False][:2], [1, 1], keys=[{}, {"height": "rows"}])
    with pytest.raises(DataError, match="its shape needs 'rows'"):
        batches(mix, features={"grid": VARIED["grid"]})


@pytest.mark.parametrize("kind", ["stored", "inferred", "arrays"])
def test_features_are_found_under_the_columns_names(tmp_path, kind):
    def source(name, **columns):
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        if kind == "arrays":
            return Slices({key: np.array(values) for key, values in columns.items()})
        if kind == "stored":
            return write(tmp_path / name, rows).paths
        payloads = [example(**{key: ints(value) for key, value in row.items()}) for row in rows]
        return write_file(tmp_path / name, payloads)

    sources = [source("a", id=[1, 2], x=[5, 6]), source("b", n=[3, 4], id=[0, 0], x=[7, 8])]
    with Loader(Mix(sources, [1, 1], keys=[{}, {"id": "n"}]), 4) as loader:
        [batch] = loader
    assert sorted(batch) == ["id", "x"]
    assert sorted(zip(batch["id"], batch["x"], strict=True)) == [(1, 5), (2, 6), (3, 7), (4, 8)]
    with pytest.raises(ValueError, match="source 1 of the Mix give 'nn', which it lacks.*'n'"):
        batches(Mix(sources, [1, 1], keys=[{}, {"id": "nn"}]))


@pytest.mark.parametrize("around", [FeatureList, Window])
@pytest.mark.parametrize(("key", "other"), [("box", "b"), (CORNERS, tuple("abcd"))])
def test_boxes_in_steps_read_each_sources_own_names(tmp_path, path_kind, around, key, other):
    def source(name, key):
        sides = np.arange(8).reshape(2, 1, 4) / 8
        lists = {key: sides} if isinstance(key, str) else dict(zip(key, sides.T[:, 0], strict=True))
        with prefetchd.Writer(path := tmp_path / name) as writer:
            writer.write({"steps/is_first": [1, 0]}, lists)
        return Steps(path) if around is Window else path

    first, features = source("first", key), {"boxes": around(Boxes(key))}
    mix = Mix([first, source("second", other)], [1, 1], keys=[{}, {"boxes": other}])
    assert batches(mix, features=features) == batches(Mix([first] * 2, [1, 1]), features=features)


@pytest.mark.parametrize("around", [lambda spec: spec, FeatureList], ids=["plain", "lists"])
def test_stored_boxes_and_masks_follow_a_renamed_image(tmp_path, around):
    def source(name, image, boxes, key=None):
        features = {
            image: EncodedImage(4, flip=True, key=key),
            "mask": EncodedMask(like=image),
            boxes: Boxes(boxes, like=image),
        }
        file = png(noise(4, 4, 1))
        record = {key or image: file, "mask": file, boxes: np.array([[0, 0, 0.5, 0.25]])}
        if around is FeatureList:
            record = {name: [value] for name, value in record.items()}
        features = {name: around(spec) for name, spec in features.items()}
        return write(tmp_path / name, [record] * 4, features=features).paths

    first, second = source("a", "image", "boxes"), source("b", "photo", "b", key="rgb")
    mix = Mix([first, second], [1, 1], keys=[{}, {"image": "rgb", "boxes": "b"}])
    assert batches(mix) == batches(Mix([first] * 2, [1, 1]))


def write_episodes(path, first, image, action, **more):
    episodes = [
        {
            "steps/is_first": [1] + [0] * length,
            image: [png(noise(4, 4, 1, first + step)) for step in range(length + 1)],
            action: np.arange(length + 1) + first + 10 * length,
            **more,
        }
        for length in range(1, 5)
    ]
    return write(path, episodes).paths


@pytest.mark.parametrize("shuffle", [True, "global"])
def test_windows_read_each_sources_own_names(tmp_path, path_kind, shuffle):
    first = write_episodes(tmp_path / "a", 0, "image", "action", task=1)
    second = write_episodes(tmp_path / "b", 100, "image", "action", task=2)
    renamed = write_episodes(tmp_path / "c", 100, "action", "steps/a", goal=2)
    features = {
        "image": Window(EncodedImage(3, crop="random"), [-1, 0]),
        "action": Window(Fixed("int64", key="action"), range(3)),
        "task": Fixed("int64"),
    }
    keys = [{}, {"image": "action", "action": "steps/a", "task": "goal"}]
    plain = Mix([Steps(first), Subset(Steps(second), "2:")], [1, 1])
    mix = Mix([Steps(first), Subset(Steps(renamed), "2:")], [1, 1], keys=keys)
    options = {"features": features, "shuffle": shuffle}
    assert batches(mix, **options) == batches(plain, **options)
    # One is met when the steps are located, and the other when the batch is built.
    for name, key in [("image", "rgb"), ("task", "steps/a")]:
        with pytest.raises(DataError) as caught:
            batches(Mix(mix.sources, [1, 1], keys=[{}, keys[1] | {name: key}]), **options)
        assert (caught.value.path, caught.value.feature) == (renamed[0], key)


def test_steps_and_records_can_each_have_keys(tmp_path, path_kind):
    episodes = write_episodes(tmp_path / "a", 0, "image", "action", goal=1)
    mix = Mix([Steps(episodes), Slices({"n": [7, 7]})], [1, 1], keys=[{"x": "goal"}, {"x": "n"}])
    with Loader(mix, 4, features={"x": Fixed("int64")}) as loader:
        assert [sorted(batch["x"]) for batch in loader] == [[1, 1, 7, 7]] * 4


@pytest.mark.parametrize("features", [None, {"tokens": Ragged("int64")}])
def test_packed_rows_read_each_sources_own_names(tmp_path, path_kind, features, caplog):
    first = write(tmp_path / "a", [{"tokens": [1] * size} for size in (3, 5)]).paths
    second = write(tmp_path / "b", [{"ids": [2] * size, "token": 0} for size in (6, 2)]).paths
    sources = [Packed(first, "tokens", 4), Packed(second, "ids", 4)]
    with Loader(Mix(sources, [1, 1], keys=[{}, {"tokens": "ids"}]), 4, features=features) as loader:
        [batch] = loader
    assert sorted(batch) == ["positions", "segment_ids", "tokens"]
    assert sorted(batch["tokens"].tolist()) == [[1] * 4, [1] * 4, [2] * 4, [2] * 4]
    assert not caplog.records


def test_the_default_columns_of_steps_are_those_that_all_sources_have(tmp_path, caplog):
    def source(name, key, value, **more):
        lists = {"steps/is_first": steps(ints(1), ints(0)), key: steps(ints(value), ints(-value))}
        return Steps(write_file(tmp_path / name, [example(lists, **more)]))

    sources = [source("a", "steps/act", 1), source("b", "steps/a", 2, extra=ints(1))]
    mix = Mix(sources, [1, 1], keys=[{"action": "steps/act"}, {"action": "steps/a"}])
    with Loader(mix, 4) as loader:
        [batch] = loader
    assert sorted(batch) == ["action", "steps/is_first"]
    assert sorted(batch["action"]) == [-2, -1, 1, 2]
    assert "leaving out columns in which the sources differ: ['extra']" in caplog.text


def test_a_misspelt_optional_key_is_warned_of(files, caplog):
    mix = Mix(files[False][:2], [1, 1], keys=[{}, {"tokens": "tokenz"}])
    with caplog.at_level(logging.WARNING):
        batches(mix, features={"tokens": Ragged("int64")})
    assert "no plain feature named 'tokenz'" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"id": "n"}, "a list with a dict for each source"),
        ([{}], "2 sources need as many dicts"),
        ([{}, "n"], r"keys\[1\] must be a dict"),
        ([{"id": 3}, {}], "must map columns to stored names"),
        ([{}, {"idd": "n"}], "source 1 of the Mix name 'idd', which is no column.*'id'"),
        ([{"key": "n"}, {}], "reads no feature"),
        ([{"id": CORNERS}, {}], "one name"),
        ([{"boxes": "n"}, {}], "four names"),
    ],
)
def test_bad_keys_are_refused_before_anything_is_opened(keys, message):
    features = {"id": Fixed("int64"), "key": Key(), "boxes": Boxes(CORNERS)}
    with pytest.raises((TypeError, ValueError), match=message):
        Loader(Mix(["a", "b"], [1, 1], keys=keys), 1, features=features)


def test_a_sidecars_config_has_keys(tmp_path):
    (tmp_path / "c.toml").write_text("""
socket = "s"
[streams.train]
batch_size = 1
source = { type = "mix", sources = ["a", "b"], weights = [1, 1], keys = [{}, { id = "n" }] }
""")
    options = config.load(str(tmp_path / "c.toml")).streams["train"].options
    assert options.source.keys == [{}, {"id": "n"}]
