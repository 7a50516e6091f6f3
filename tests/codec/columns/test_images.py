import dataclasses
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import prefetchd
from prefetchd import (
    DataError,
    EncodedImage,
    EncodedMask,
    FeatureList,
    Fixed,
    ImageFolder,
    decode_images,
)
from prefetchd.codec import spec_dicts
from prefetchd.codec.images.crops import crop_box
from tests.pictures import bilinear, decode, decode_batch, encoded, gap, noise, opened, write_pets

PIXELS = noise(20, 40)
PNG = encoded(PIXELS)
RANDOM = EncodedImage(8, crop="random", flip=True)


def test_size_is_height_then_width(path_kind):
    assert gap(decode(EncodedImage((7, 50)), PNG), bilinear(PIXELS, 7, 50)) < 1


def test_jpegs_of_growing_and_shrinking_sizes_share_a_batch(path_kind):
    files = [encoded(noise(side, 30, seed=side), "JPEG") for side in (9, 40, 9, 41, 1)]
    column, _ = decode_batch(EncodedImage(12), files)
    assert column.flags.c_contiguous and column.flags.writeable
    assert gap(column, np.stack([bilinear(opened(data), 12, 12) for data in files])) < 1


def test_float32_is_tensorflows_conversion(path_kind):
    expected = PIXELS * np.float32(1 / 255)
    assert np.array_equal(decode(EncodedImage(dtype="float32"), PNG), expected)


@pytest.mark.parametrize(("mean", "std"), [((0.4, 0.5, 0.6), (0.1, 0.2, 0.3)), (0.5, None)])
def test_mean_std_and_channels_first(path_kind, mean, std):
    spec = EncodedImage(dtype=np.float32, mean=mean, std=std, channels_first=True)
    assert gap(decode(spec, PNG), ((PIXELS / 255 - mean) / (std or 1)).transpose(2, 0, 1)) < 1e-5


def test_center_crop(path_kind):
    assert np.array_equal(decode(EncodedImage(20, crop="center"), PNG), PIXELS[:, 10:30])
    assert np.array_equal(decode(EncodedImage((10, 40), crop="centre"), PNG), PIXELS[5:15])
    half = EncodedImage(10, crop="center", crop_fraction=0.5)
    assert np.array_equal(decode(half, PNG), PIXELS[5:15, 15:25])


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize(
    "options", [{}, {"dtype": "float32", "mean": 2, "channels_first": True}, {"dtype": "uint16"}]
)
def test_pad_centres_the_whole_image_on_zeros(path_kind, format, options):
    data = encoded(PIXELS, format)
    for size, inner, margins in [
        ((9, 8), (4, 8), [(2, 3), (0, 0)]),
        ((30, 70), (30, 60), [(0, 0), (5, 5)]),
    ]:
        margins.insert(0 if "channels_first" in options else 2, (0, 0))
        expected = np.pad(decode(EncodedImage(inner, **options), data), margins)
        assert np.array_equal(decode(EncodedImage(size, crop="pad", **options), data), expected)


def test_stored_keeps_each_size(tmp_path, path_kind):
    files = [PNG, encoded(noise(3, 5), "JPEG"), b"junk", encoded(noise(9, 2), "JPEG")]
    path = write(tmp_path / "a.tfrecord", files)
    column = images(path, EncodedImage("stored"), max_skipped=1, remainder="pad")
    assert column.shape == (4,) and column[2].shape == (0, 0, 3)
    assert all(np.array_equal(column[row], opened(files[row])) for row in (0, 1, 3))


@pytest.mark.parametrize("spec", [EncodedImage("stored"), EncodedMask("stored", "int32")], ids=repr)
def test_stored_sizes_count_against_memory(tmp_path, spec):
    path = write(tmp_path / "a.tfrecord", [encoded(np.zeros((n, n), "u1")) for n in (1, 3000, 1)])
    with pytest.raises(ValueError, match="memory"):
        images(path, spec, memory="20MB")
    assert len(images(path, spec, memory="200MB")) == 3


def test_views_draw_independently():
    first, second, third = (
        decode_batch(dataclasses.replace(RANDOM, view=view), [PNG] * 9, key=3)[0]
        for view in range(3)
    )
    assert len({image.tobytes() for image in (*first, *second, *third)}) == 27
    assert np.array_equal(first, decode_batch(RANDOM, [PNG] * 9, key=3)[0])


def test_decode_images_is_the_columns_decoder(path_kind):
    files = [PNG, encoded(noise(30, 9), "JPEG")]
    spec = EncodedImage(6, dtype="float32", crop="pad")
    assert np.array_equal(
        decode_images(np.array(files, object), spec), decode_batch(spec, files)[0]
    )
    assert decode_images([], spec).shape == (0, 6, 6, 3)
    assert np.array_equal(
        decode_images([encoded(PIXELS[..., 0])], EncodedMask())[0], PIXELS[..., 0]
    )
    rng = np.random.default_rng(5)
    first, second = (decode_images([PNG] * 3, RANDOM, rng) for _ in range(2))
    assert len({image.tobytes() for image in (*first, *second)}) == 6
    assert np.array_equal(decode_images([PNG] * 3, RANDOM, np.random.default_rng(5)), first)
    with pytest.raises(DataError, match=r"values\[1\]: the PNG image is cut short"):
        decode_images([PNG, PNG[:-1]], spec)
    for values, wrong in ((PNG, spec), (["a.png"], spec), (files, Fixed("bytes"))):
        with pytest.raises(TypeError):
            decode_images(values, wrong)


def test_set_epoch_changes_the_draws_of_random_access(tmp_path):
    data = prefetchd.RandomAccess(write(tmp_path / "a.tfrecord", [PNG]), features={"image": RANDOM})
    seen = [data[0]["image"].tobytes()]
    for epoch in (1, 0, 2):
        data.set_epoch(epoch)
        seen.append(data[0]["image"].tobytes())
    assert seen[0] == seen[2] and len(set(seen)) == 3
    assert pickle.loads(pickle.dumps(data))[0]["image"].tobytes() == seen[3]


def test_flip_mirrors_about_half(path_kind):
    column, _ = decode_batch(EncodedImage(flip=True), [PNG] * 200)
    mirrored = (column == PIXELS[:, ::-1]).all(axis=(1, 2, 3))
    assert (column[~mirrored] == PIXELS).all()
    assert 70 < mirrored.sum() < 130


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_a_crop_lies_inside_the_image(height, width, key):
    for spec in (RANDOM, EncodedImage((1, 900), crop="center", crop_fraction=0.01)):
        box = crop_box(spec, height, width, key)
        assert 0 <= box.top < box.top + box.height <= height
        assert 0 <= box.left < box.left + box.width <= width


def test_random_crops_cover_their_ranges():
    spec = EncodedImage(8, crop="random", crop_area=(0.1, 0.3), crop_ratio=(0.5, 2))
    top, left, height, width = np.array([crop_box(spec, 1000, 1000, k) for k in range(2000)]).T
    quantiles = [0, 0.5, 1]
    assert np.quantile(height * width / 1e6, quantiles) == pytest.approx([0.1, 0.2, 0.3], abs=0.01)
    assert np.quantile(width / height, quantiles) == pytest.approx([0.5, 1, 2], abs=0.05)
    for place in (top / (1000 - height), left / (1000 - width)):
        assert np.quantile(place, quantiles) == pytest.approx(quantiles, abs=0.05)


def test_a_skipped_row_leaves_the_others_choices_alone(path_kind):
    whole, _ = decode_batch(RANDOM, [PNG] * 5, key=7)
    short, faults = decode_batch(RANDOM, [PNG, PNG[:99], PNG, b"", PNG], key=7)
    assert np.array_equal(short, whole[::2])
    assert [(fault.path, fault.record) for fault in faults] == [("photos", 1), ("photos", 3)]


@pytest.mark.parametrize(("size", "shape"), [(8, (0, 8, 8, 3)), (None, (0, 0, 0, 3))])
def test_a_batch_of_only_bad_images_is_empty(size, shape):
    assert decode_batch(EncodedImage(size), [b"no"])[0].shape == shape


def test_differing_sizes_show_what_to_write():
    _, faults = decode_batch(EncodedImage(channels=1), [PNG, encoded(noise(3, 4))])
    assert "(3, 4)" in faults[0].cause
    assert faults[0].cause.endswith("EncodedImage((20, 40), channels=1)")


@pytest.mark.parametrize(
    "spec",
    [
        EncodedImage(),
        EncodedImage(dtype="float32", mean=[0.1, 0.2, 0.3], std=np.float32(2), key="image/encoded"),
        EncodedImage(np.array([3, 4]), 1, crop="center", crop_fraction=0.875, antialias=True),
        EncodedImage(5, crop="random", crop_area=[0.5, 1], flip=True, channels_first=True),
        FeatureList(EncodedImage(5, upright=True)),
    ],
    ids=repr,
)
def test_specs_survive_tables_and_printing(spec):
    assert spec_dicts.from_dict(json.loads(json.dumps(spec_dicts.to_dict(spec)))) == spec
    assert eval(repr(spec), {"EncodedImage": EncodedImage, "FeatureList": FeatureList}) == spec


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": 0},
        {"size": 2.5},
        {"size": "22"},
        {"size": (1, 2, 3)},
        {"size": 20_000},
        {"channels": 2},
        {"dtype": "int8"},
        {"crop": "center"},
        {"size": 8, "crop": "left"},
        {"size": 8, "crop_fraction": 0.5},
        {"size": 8, "crop": "center", "crop_area": (0.5, 1)},
        {"size": 8, "crop": "random", "crop_area": (0.5, 0.1)},
        {"size": 8, "crop": "random", "crop_ratio": 1},
        {"size": "stored", "crop": "pad"},
        {"bitcast": True},
        {"channels": 1, "dtype": "float32", "bitcast": True, "mean": 2},
        {"channels": 1, "dtype": "float32", "bitcast": True, "std": 2},
        {"size": "stored", "resize": False},
        {"size": 8, "crop": "center", "resize": False},
        {"view": -1},
        {"flip": "no"},
        {"mean": 0.5},
        {"dtype": "float32", "mean": (1, 2)},
        {"dtype": "float32", "mean": float("nan")},
        {"dtype": "float32", "std": 0},
    ],
    ids=str,
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises((TypeError, ValueError), match=list(arguments)[-1]):
        EncodedImage(**arguments)


def write(path, files):
    with prefetchd.Writer(path) as writer:
        for data in files:
            writer.write({"image": data})
    return path


def images(source, spec, **options):
    with prefetchd.Loader(source, 4, features={"image": spec}, **options) as loader:
        return np.concatenate([batch["image"] for batch in loader])


def test_randomness_follows_seed_epoch_and_position(tmp_path, monkeypatch):
    path = write(tmp_path / "a.tfrecord", [PNG] * 10)
    first = images(path, RANDOM, epochs=2)
    assert len({image.tobytes() for image in [*first, *images(path, RANDOM, seed=1)]}) == 30
    assert np.array_equal(images(path, RANDOM, epochs=2, workers=3), first)
    monkeypatch.setenv("PREFETCHD_NATIVE", "0")
    assert np.array_equal(images(path, RANDOM, epochs=2, strategy="serial"), first)


def test_bad_images_count_for_max_skipped(tmp_path):
    path = write(tmp_path / "a.tfrecord", [PNG, PNG[:-20], PNG, PNG, PNG, b"junk"])
    assert len(images(path, EncodedImage(4), max_skipped=2)) == 4
    padded = images(path, EncodedImage(), max_skipped=2, remainder="pad")
    assert padded.any(axis=(1, 2, 3)).tolist() == [1, 0, 1, 1, 1, 0, 0, 0]
    with pytest.raises(DataError) as caught:
        images(path, EncodedImage(4), max_skipped=1)
    assert (caught.value.path, caught.value.record) == (str(path), 5)


def test_a_videos_frames_are_cropped_alike(tmp_path):
    with prefetchd.Writer(tmp_path / "a.tfrecord") as writer:
        for _ in range(2):
            writer.write({}, {"image": [PNG] * 3})
    videos = images(tmp_path / "a.tfrecord", FeatureList(RANDOM))
    assert videos.shape == (2, 3, 8, 8, 3)
    assert (videos == videos[:, :1]).all() and (videos[0] != videos[1]).any()


def test_image_folder(tmp_path, path_kind):
    root = write_pets(tmp_path, 3)
    (root / "dog/bad.JPG").write_bytes(PNG[:50])
    features = {"image": EncodedImage(8), "label": Fixed("int64")}
    with prefetchd.Loader(ImageFolder(root), 8, features=features, max_skipped=1) as loader:
        [batch] = loader
        assert [fault.path for fault in loader.skipped] == [str(root / "dog/bad.JPG")]
    assert batch["label"].tolist() == [0, 0, 0, 1, 1, 1]
    expected = [bilinear(opened(path.read_bytes()), 8, 8) for path in sorted(root.glob("*/*.jpg"))]
    assert gap(batch["image"], np.stack(expected)) < 1
