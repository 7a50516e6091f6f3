"""What `Window` and the other specs give under `Steps`."""

import zlib

import numpy as np
import pytest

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
    Padded,
    Payload,
    Ragged,
    Raw,
    Slices,
    Steps,
    Text,
    Window,
    Writer,
    read_columns,
)
from prefetchd.codec import spec_dicts
from prefetchd.codec.columns.cells import CellFinder
from prefetchd.codec.columns.windows import WindowColumn
from tests.episodes import STEP_IDS, WINDOWS, check_windows, episode, write_episodes
from tests.pictures import encoded, noise
from tests.support import example, field, floats, ints, steps, strings, write_file

pytestmark = pytest.mark.usefixtures("path_kind")

FRAMES = [noise(12, 12, seed=n) for n in range(3)]


@pytest.fixture
def source(tmp_path):
    return lambda *episodes: Steps(write_file(tmp_path / "a.tfrecord", episodes))


def test_offsets_that_reach_far_give_the_first_and_the_last_step(source):
    features = {"ends": Window(Fixed("int64"), [-(2**31), 0, 2**31, 0], key="steps/id")}
    batch = read_columns(source(episode(0, 2), episode(1, 1)), features)
    assert batch["ends"].tolist() == [[0, 0, 1, 0], [0, 1, 1, 1], [1000] * 4]
    assert batch["ends_valid"].tolist() == [[False, True, False, True]] * 3


def test_other_specs_give_the_records_value(source):
    episodes = episode(0, 2, task=strings(b"push")), episode(1, 1, task=strings(b"pull"))
    features = {
        "task": Text(),
        "all": Padded("int64", key="steps/id"),
        "ragged": Ragged("int64", key="steps/id"),
        "actions": FeatureList(Fixed("float32", (2,)), key="steps/action"),
        "absent": Fixed("int64", default=7),
        "key": Key(),
        "payload": Payload(),
    }
    with Loader(source(*episodes).source, 2, features=features) as whole:
        [expected] = whole
    [batch] = Loader(source(*episodes), 3, features=features)
    assert batch.pop("ragged").tolist() == [0, 1, 0, 1, 1000]
    assert batch.pop("ragged_offsets").tolist() == [0, 2, 4, 5]
    assert {n: v.tolist() for n, v in batch.items()} == {
        name: values[[0, 0, 1]].tolist()
        for name, values in expected.items()
        if "ragged" not in name
    }
    lengths = [
        b["all_length"] for b in Loader(source(*episodes), 1, features=features, bucket_by="all")
    ]
    assert sorted(np.concatenate(lengths)) == [1, 2, 2]


def test_steps_of_varying_size(source):
    arrays = [np.arange(n, dtype=np.int16).reshape(-1, 1) for n in (2, 0, 3)]
    plain = {
        "raw": strings(*(zlib.compress(array.tobytes()) for array in arrays)),
        "shape": ints(2, 1, 0, 1, 3, 1),
    }
    lists = {"t": steps(*[ints(0)] * 3), "tokens": steps(ints(5), ints(), ints(6, 7))}
    path = source(example(lists, **plain)).source
    features = {
        "raw": Window(Raw("int16", "shape", compression="zlib"), [0, 1]),
        "tokens": Window(Ragged("int32"), 1),
        "absent": Window(Fixed("int64", default=9), [0]),
    }
    batch = read_columns(Steps(path, "t"), features)
    assert [[a.size for a in row] for row in batch["raw"]] == [[2, 0], [0, 3], [3, 3]]
    assert batch["raw"][2, 0].tolist() == [[0], [1], [2]]
    assert batch["tokens"].tolist() == [[0, 0], [6, 7], [6, 7]]
    assert batch["tokens_length"].tolist() == [0, 2, 2]
    assert batch["absent"].tolist() == [[9]] * 3


def test_a_windows_frames_masks_and_boxes_are_cropped_alike(source):
    pixels = np.zeros((32, 32, 3), np.uint8)
    pixels[8:20, 4:16] = 255
    stored = {
        "image": strings(*[encoded(pixels)] * 8),
        "mask": strings(*[encoded(pixels[..., 0])] * 8),
        "box": floats(*[8 / 32, 4 / 32, 20 / 32, 16 / 32] * 8),
    }
    image = EncodedImage(32, crop="random", crop_area=(0.6, 0.9), flip=True)
    features = {
        "image": Window(image, [-1, 0]),
        "mask": Window(EncodedMask(like="image")),
        "box": Window(Boxes("box", like="image"), [0, 1]),
    }
    [batch] = Loader(source(episode(0, 8, **stored)), 8, features=features)
    assert np.array_equal(batch["image"][:, 0], batch["image"][:, 1])
    assert len({row.tobytes() for row in batch["image"]}) == 8
    assert ((batch["image"][:, 1, :, :, 0] > 127) != (batch["mask"] > 0)).mean() < 0.01
    assert batch["box_length"].tolist() == [[1, 1]] * 8
    for mask, box in zip(batch["mask"], batch["box"][:, 0, 0], strict=True):
        ys, xs = np.nonzero(mask)
        assert box * 32 == pytest.approx([ys.min(), xs.min(), ys.max() + 1, xs.max() + 1], abs=1)


def test_a_missing_camera(source, caplog):
    first, second, _ = map(encoded, FRAMES)
    frames = source(episode(0, 3, **{"steps/texts": strings(first, b"", second)}), episode(1, 1))
    with pytest.raises(
        DataError, match=r"record 0.*step 1: it is an empty string; .*allow_missing"
    ):
        next(iter(Loader(frames, 3, features={"steps/texts": Window(EncodedImage(12))})))
    features = {
        "now": Window(EncodedImage(12), allow_missing=True, key="steps/texts"),
        "both": Window(EncodedImage(12), [-1, 0], allow_missing=True, key="steps/texts"),
    }
    batches = list(Loader(frames, 3, features=features))
    assert np.array_equal(batches[0]["now"], [FRAMES[0], 0 * FRAMES[0], FRAMES[1]])
    assert batches[0]["now_valid"].tolist() == [True, False, True]
    assert batches[0]["both_valid"].tolist() == [[False, True], [True, False], [False, True]]
    assert batches[1]["both"].shape == (1, 2, 12, 12, 3)
    assert not (batches[1]["both"].any() or batches[1]["both_valid"].any() or caplog.text)


def test_a_camera_with_no_values_is_missing(source):
    frame, counted = strings(encoded(FRAMES[0])), {"steps/is_first": steps(ints(1), ints(0))}
    frames = source(
        episode(0, 2, image=strings()),
        episode(1, 2, image=b""),
        example(counted | {"image": steps()}),
        example(counted | {"image": steps(strings(), frame)}),
        example(counted | {"image": steps(frame, b"")}),
    )
    batch = read_columns(frames, {"image": Window(EncodedImage(12), allow_missing=True)})
    assert np.flatnonzero(batch["image_valid"]).tolist() == [7, 8]


@pytest.mark.parametrize("spec", [Boxes("x"), Ragged("float32"), Fixed("float32", (None,))])
def test_a_step_that_may_be_empty_is_not_missing(source, spec):
    lists = {"steps/is_first": steps(ints(1), ints(0)), "x": steps(floats(0, 0, 1, 1), floats())}
    unset = lists | {"x": steps(b"" if not isinstance(spec, Fixed) else floats(), floats())}
    frames = source(example(lists), example(unset), episode(2, 1))
    batch = read_columns(frames, {"x": Window(spec, allow_missing=True)})
    assert batch["x_valid"].tolist() == [True] * 4 + [False]


def test_what_is_like_a_missing_camera_is_missing_too(source):
    frame, mask = encoded(FRAMES[0]), encoded(np.ones((12, 12), np.uint8))
    notes = {"mask": strings(mask, mask), "box": floats(0, 0, 1, 1, 0, 0, 1, 1)}
    frames = source(
        episode(0, 2, image=strings(frame, b""), **notes),
        episode(1, 2, **notes),
        episode(2, 2, image=strings(), **notes),
    )
    image = {"image": Window(EncodedImage(12), allow_missing=True)}
    for name, spec in (("mask", EncodedMask(like="image")), ("box", Boxes("box", like="image"))):
        batch = read_columns(frames, image | {name: Window(spec, allow_missing=True)})
        assert batch[f"{name}_valid"].tolist() == [True] + [False] * 5
        assert batch[name][0].any() and not batch[name][1:].any()
        with pytest.raises(DataError, match=r"step 1: the image .* is missing; .*allow_missing"):
            read_columns(frames, image | {name: Window(spec)})


def test_a_batch_too_large_for_memory_is_refused_before_it_is_built(source, monkeypatch):
    pixels = strings(*[encoded(np.zeros((4, 4), np.uint8))] * 20)
    zeros = strings(*[zlib.compress(bytes(10**6))] * 20)
    frames = source(episode(0, 20, image=pixels, mask=pixels, zeros=zeros, size=ints(10**6)))
    built, build = [], WindowColumn.build_around

    def watched(self, found, rows):
        built.append(len(found.steps))
        return build(self, found, rows)

    monkeypatch.setattr(WindowColumn, "build_around", watched)
    image, masks = (
        Window(EncodedImage(400, channels=1)),
        Window(EncodedMask(like="image"), [0] * 20),
    )
    inflated = Window(Raw("uint8", ("size",), compression="zlib"), [0, 1])
    for features in ({"image": image, "mask": masks}, {"zeros": inflated}):
        with pytest.raises(ValueError, match="memory is too small"):
            list(Loader(frames, 16, features=features, memory="20MB"))
    assert set(built) == {1}


def test_an_episode_is_parsed_once_and_only_wanted_frames_are_decoded(source, monkeypatch):
    frames = source(episode(0, 40, image=strings(encoded(FRAMES[0]), *[b"no image"] * 39)))
    features = {"first": Window(EncodedImage(), -100, key="image"), **WINDOWS}
    parsed, find = [], CellFinder.find

    def counting(self, records):
        parsed.append(len(records) * bool(self._stored_names))
        return find(self, records)

    with Loader(frames, 4, features=features, shuffle=True) as loader:
        monkeypatch.setattr(CellFinder, "find", counting)
        assert [len(batch["first"]) for batch in loader] == [4] * 10
    assert sum(parsed) == 2  # to check its length, and to find its steps


def test_an_unusual_layout_shares_a_batch_with_usual_ones(tmp_path):
    odd = field(3, field(1, b"\x02")) + b"\x78\x01"  # an unknown field in a feature
    paths = [
        write_file(tmp_path / "a.tfrecord", [episode(0, 3)]),
        write_file(tmp_path / "b.tfrecord", [example(length=odd) + episode(1, 2)]),
        write_file(tmp_path / "c.tfrecord", [episode(2, 2) + example(length=odd)]),
    ]
    check_windows(batch := next(iter(Loader(Steps(paths), 9, features=WINDOWS))))
    assert batch["id"].tolist() == [0, 1, 2, 1000, 1001, 2000, 2001]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (
            Window(Fixed("float32"), key="steps/action"),
            "6 steps of its .*has 3 by 'st.*of one step",
        ),
        (Window(Fixed("float32", (4,)), key="steps/action"), "not a whole number of steps of 4"),
        (
            Window(Fixed("float32", (None,)), key="steps/action"),
            "its spec needs a step of a fixed size",
        ),
        (Window(Ragged("int64"), key="steps/id"), "does not store where its steps end"),
        (Window(Padded("int64", 2), key="steps/pair"), "does not store where its steps end"),
        (Fixed("float32", (2,), key="steps/action"), r"all 3 steps of the episode; Window\(spec"),
        (Text(key="steps/text"), r"all 3 steps of the episode; Window\(spec"),
        (Fixed("float32", (4,), key="steps/action"), "it holds 6 values, but shape"),
        (Window(Fixed("float32"), key="steps/id"), "step 0: it holds int64 values"),
        (Window(Fixed("int64"), key="steps/di"), "no such feature.*did you mean 'steps/id'"),
        (Fixed("int64", key="lenght"), "no such feature.*did you mean 'length'"),
    ],
)
def test_a_misfit_names_the_episode_and_the_cause(source, spec, cause):
    with pytest.raises(DataError, match=f"a.tfrecord, record 0, offset 0, feature .*{cause}"):
        list(Loader(source(episode(0, 3)), 2, features={"x": spec}))


def test_a_feature_list_without_a_window_is_pointed_to_one(source):
    with pytest.raises(DataError, match="read 'steps/id' with Window or FeatureList"):
        read_columns(source(episode(0, 2, as_lists=True)), {"steps/id": Fixed("int64")})


def test_a_window_needs_steps(tmp_path):
    paths, _ = write_episodes(tmp_path, [[2]])
    for source, which in ((paths, "the source"), (Mix([Steps(paths), paths], [1, 1]), "source 1")):
        with pytest.raises(TypeError, match=f"'id' is a Window.*wrap {which}.* in Steps"):
            list(Loader(source, 2, features=STEP_IDS))
    with pytest.raises(TypeError, match="is a Window"):
        list(Loader(Slices({"steps/id": [1]}), 2, features=STEP_IDS))
    with pytest.raises((TypeError, ValueError), match="Window"):
        Writer(tmp_path / "out.tfrecord", features=STEP_IDS)


def test_arguments():
    step = Fixed("int64", key="a")
    assert Window(step, range(2)) == Window(step, np.arange(2), key="a") != Window(step, 0)
    for spec in (Window(step, -1), Window(step, [0], allow_missing=True), Window(Boxes([*"abcd"]))):
        assert spec_dicts.from_dict(spec_dicts.to_dict(spec)) == spec == eval(repr(spec))
    for offsets in (0.5, "1", True, [[0]], {0}, None):
        with pytest.raises(TypeError, match="offsets must be"):
            Window(step, offsets)
    for offsets in ([], range(10**12), 2**40):
        with pytest.raises(ValueError, match="offset"):
            Window(step, offsets)
    for spec in (Key(), Payload(), FeatureList(step), Window(step), "int64"):
        with pytest.raises(TypeError, match="spec of one step"):
            Window(spec)
    with pytest.raises(ValueError, match="'mask' is like the Window 'a', so it must be a Window"):
        Loader("any", 1, features={"a": Window(EncodedImage()), "mask": EncodedMask(like="a")})
    with pytest.raises(TypeError, match="cannot hold"):
        FeatureList(Window(step))
