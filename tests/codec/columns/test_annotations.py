"""Masks and boxes, alone and following an image."""

import dataclasses
import json
import logging

import numpy as np
import pytest
from PIL import Image

import prefetchd
from prefetchd import Boxes, DataError, EncodedImage, EncodedMask, FeatureList, Loader
from prefetchd.codec import spec_dicts
from tests.pictures import decode, decode_batch, encoded, noise, png

SIDES = ("ymin", "xmin", "ymax", "xmax")
IDS = np.random.default_rng(0).integers(0, 4, (12, 18), np.uint8)
CELLS = 6  # on each side of a scene


def read(tmp_path, records, features, **options):
    """The one batch of these records, each a dict of features or a pair with feature lists."""
    with prefetchd.Writer(path := tmp_path / "a.tfrecord") as writer:
        for record in records:
            writer.write(*record if isinstance(record, tuple) else [record])
    [batch] = Loader(path, len(records), features=features, strategy="serial", **options)
    return batch


def in_palette(ids):
    image = Image.fromarray(ids)
    image.putpalette(noise(1, 256).tobytes())
    return image


def test_a_mask_has_the_stored_values(path_kind):
    files = [
        encoded(IDS),
        png(IDS[..., None], 2),
        png(IDS[..., None], 4, palette=True, interlace=True),
        png(IDS[..., None], 16),
        encoded(np.dstack([IDS, 255 - IDS])),
        encoded(np.dstack([IDS] * 3)),
        encoded(in_palette(IDS), transparency=1),
        encoded(in_palette(IDS), "GIF", optimize=False),
        encoded(in_palette(IDS), "BMP"),
        encoded(IDS, "WebP", lossless=True),
    ]
    column, faults = decode_batch(EncodedMask(), files)
    assert not faults and column.dtype == np.uint8
    assert np.array_equal(column, [IDS] * len(files))
    for format in ("PNG", "BMP"):
        assert np.array_equal(decode(EncodedMask(), encoded(IDS > 1, format)), IDS > 1)
    flat = np.full((9, 9), 7, np.uint8)
    assert np.array_equal(decode(EncodedMask(), encoded(flat, "JPEG", quality=100)), flat)


@pytest.mark.parametrize("size", [(4, 6), (31, 7), (12, 18)])
def test_a_mask_is_resized_by_nearest_neighbour(path_kind, size):
    depths = np.random.default_rng(0).integers(0, 65_536, (12, 18), np.uint16)
    rows, columns = (
        (2 * np.arange(n) + 1) * m // (2 * n) for n, m in zip(size, (12, 18), strict=True)
    )
    for dtype in ("uint16", "int64", "float32"):
        mask = decode(EncodedMask(size, dtype), encoded(depths))
        assert mask.dtype == dtype and np.array_equal(mask, depths[np.ix_(rows, columns)])


@pytest.mark.parametrize(
    ("spec", "data", "cause"),
    [
        (
            EncodedMask(1),
            encoded(IDS * np.uint16(100)),
            '300 does not fit uint8; pass dtype="uint16"',
        ),
        (EncodedMask(dtype="int8"), encoded(IDS * 50), "150 does not fit int8"),
        (EncodedMask(dtype=bool), encoded(IDS), "3 does not fit bool"),
        (EncodedMask(), encoded(noise(4, 4)), "is in colour"),
        (EncodedMask(), encoded(IDS)[:-1], "cut short"),
        (EncodedMask(), png(np.zeros((1, 65_536, 1))), "65,535 on a side"),
        (EncodedMask(), b"junk", "not a JPEG"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_mask_is_explained(spec, data, cause):
    with pytest.raises(DataError, match=cause):
        decode(spec, data)


def test_masks_of_differing_sizes():
    files = [encoded(IDS), encoded(IDS[:3])]
    assert "EncodedMask((12, 18))" in decode_batch(EncodedMask(), files)[1][0].cause
    column, _ = decode_batch(EncodedMask("stored"), files)
    assert [mask.tolist() for mask in column] == [IDS.tolist(), IDS[:3].tolist()]


def scene(rng):
    """A grid of grey cells, its mask at another resolution, and a box on each cell."""
    ids = rng.permutation(CELLS * CELLS).reshape(CELLS, CELLS).astype(np.uint8) + 1
    pixels = np.kron(ids * 7, np.ones(rng.integers(1, 4, 2) * 8, np.uint8))
    turn = int(rng.integers(1, 9))
    image = encoded(pixels, rng.choice(["PNG", "JPEG"]), turn, quality=100)
    mask = encoded(in_palette(np.kron(ids, np.ones(rng.integers(1, 30, 2), np.uint8))))
    corners = np.column_stack(np.divmod(ids.argsort(axis=None), CELLS))
    boxes = np.hstack([corners, corners + 1]).astype(np.float32) / CELLS
    return {
        "image": image,
        "mask": mask,
        "boxes": boxes.ravel(),
        **dict(zip(SIDES, boxes.T, strict=True)),
    }


def any_image_spec(rng, number):
    crop = (None, "center", "random", "random", "pad", "stored")[number % 6]
    size = "stored" if crop == "stored" else tuple(rng.integers(30, 90, 2))
    options = {"crop_fraction": rng.uniform(0.3, 1)} if crop == "center" else {}
    return EncodedImage(
        size,
        1,
        crop=None if crop == "stored" else crop,
        flip=rng.random() < 0.8,
        upright=rng.random() < 0.6,
        view=rng.integers(3),
        **options,
    )


def check_agreement(image, mask, boxes):
    image = image[..., 0].astype(int)
    assert np.array_equal(mask == 99, image == 0)
    # An image's pixel is a blend on a cell's edge, and its cell's grey elsewhere.
    near = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3))
    is_flat = (near == image[..., None, None]).all(axis=(2, 3)) & (mask != 99)
    assert (abs(image - 7 * mask.astype(int))[is_flat] <= 1).all()
    assert ((boxes >= 0) & (boxes <= 1)).all() and (boxes[:, :2] <= boxes[:, 2:]).all()
    for number, box in enumerate(boxes * np.tile(mask.shape, 2), 1):
        if len(places := np.argwhere(mask == number)):
            assert abs(box - [*places.min(axis=0), *places.max(axis=0) + 1]).max() < 0.501
        else:
            assert (box[2:] - box[:2]).min() < 1
    return is_flat.mean()


def test_masks_and_boxes_agree_with_their_image(tmp_path, path_kind):
    rng, compared = np.random.default_rng(0), []
    for number in range(18):
        features = {
            "mask": EncodedMask(like="photo", fill=99),
            "photo": dataclasses.replace(any_image_spec(rng, number), key="image"),
            "boxes": Boxes("boxes", like="photo"),
            "sides": Boxes(SIDES, like="photo"),
        }
        batch = read(tmp_path, [scene(rng) for _ in range(5)], features, seed=number)
        assert np.array_equal(batch["boxes"], batch["sides"])
        assert batch["boxes_length"].tolist() == [CELLS * CELLS] * 5
        compared += map(check_agreement, batch["photo"], batch["mask"], batch["boxes"])
    assert np.mean(compared) > 0.5


@pytest.mark.parametrize("clip", [{}, {"steps": 2, "stride": 2, "start": "random"}], ids=str)
def test_they_agree_in_lists_and_clips(tmp_path, path_kind, clip):
    rng = np.random.default_rng(1)
    for number in range(6):
        features = {
            "image": FeatureList(any_image_spec(rng, number), **clip),
            "mask": FeatureList(EncodedMask(like="image", fill=99), **clip),
            "boxes": FeatureList(Boxes(SIDES if number % 2 else "boxes", like="image"), **clip),
        }
        records = []
        for steps in (1, 5):
            scenes = [scene(rng) for _ in range(steps)]
            lists = {key: [each[key] for each in scenes] for key in scenes[0]}
            plain = {key: lists.pop(key) for key in ("image", "mask")[: number % 3]}
            records.append((plain, lists))
        batch = read(tmp_path, records, features, seed=number)
        assert batch["boxes_length"].tolist() == [1, 2 if clip else 5]
        for row, steps in enumerate(batch["image_length"]):
            for step in range(steps):
                check_agreement(*(batch[name][row, step] for name in features))


def test_many_masks_follow_one_image_and_one_mask_follows_many(tmp_path, path_kind):
    rng = np.random.default_rng(2)
    spec, scenes = any_image_spec(rng, 2), [scene(rng) for _ in range(4)]
    records = [
        each | {"masks": [each["mask"]] * 3, "video": [each["image"]] * 2} for each in scenes
    ]
    features = {
        "image": spec,
        "masks": FeatureList(EncodedMask(like="image")),
        "video": FeatureList(spec),
        "mask": EncodedMask(like="video"),
        "boxes": Boxes("boxes", like="video"),
    }
    batch = read(tmp_path, records, features)
    for row in range(4):
        check_agreement(batch["image"][row], batch["masks"][row, 2], batch["boxes"][row])
        check_agreement(batch["video"][row, 1], batch["mask"][row], batch["boxes"][row])


def test_a_skipped_record_leaves_the_others_in_line(tmp_path, path_kind):
    rng = np.random.default_rng(3)
    records = [scene(rng) for _ in range(6)]
    records[0]["image"], records[2]["mask"], records[3]["boxes"] = b"junk", b"junk", [0.5]
    features = {
        "boxes": Boxes("boxes", like="image"),
        "mask": EncodedMask(like="image", fill=99),
        "image": any_image_spec(rng, 2),
    }
    batch = read(tmp_path, records, features, max_skipped=3, remainder="pad")
    assert batch["valid"].tolist() == [0, 1, 0, 0, 1, 1]
    assert (batch["mask"][0] == 99).all()
    for row in (1, 4, 5):
        check_agreement(batch["image"][row], batch["mask"][row], batch["boxes"][row])


def test_boxes_are_padded_and_one_outside_keeps_its_place(tmp_path, path_kind):
    image, boxes = encoded(noise(10, 20)), [[0, 0, 1, 0.125], [-1, 0.5, 0.5, 1.5]]
    records = [{"image": image, "b": np.ravel(boxes)}, {"image": image}, {"image": image, "b": []}]
    features = {
        "image": EncodedImage(4, crop="center"),
        "moved": Boxes("b", like="image"),
        "stored": Boxes("b"),
    }
    batch = read(tmp_path, records, features)
    assert batch["stored"].tolist() == [boxes, [[0] * 4] * 2, [[0] * 4] * 2]
    assert batch["moved"][0].tolist() == [[0, 0, 1, 0], [0, 0.5, 0.5, 1]]
    assert batch["moved_length"].tolist() == [2, 0, 0] and not batch["moved"][1:].any()
    assert read(tmp_path, records[1:], features)["moved"].shape == (2, 0, 4)


@pytest.mark.parametrize(
    ("key", "cause"),
    [("three", "3 values, which is not four"), (["one"] * 3 + ["three"], "'three' has 3")],
)
def test_miscounted_boxes_are_explained(tmp_path, key, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, [{"one": 0.5, "three": [0.5] * 3}], {"boxes": Boxes(key)})


def test_boxes_in_pixels_are_not_clipped_to_nothing(tmp_path, path_kind):
    image, stored = encoded(noise(60, 60)), [[0, 0, 1, 1.5], [0, 0.5, 30, 40]]
    records = [{"image": image, "b": np.float32(box)} for box in stored]
    features = {"image": EncodedImage(4), "b": Boxes("b", like="image")}
    with pytest.raises(DataError, match=r"record 1.*value 30, but like needs values from 0 to 1"):
        read(tmp_path, records, features)
    assert read(tmp_path, records, features, max_skipped=1)["b"].tolist() == [[[0, 0, 1, 1]]]
    assert read(tmp_path, records, {"b": Boxes("b")})["b"][:, 0].tolist() == stored


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_images_of_differing_sizes_never_part_a_mask_from_its_image(tmp_path, names):
    image, mask = names
    records = [{image: encoded(noise(side, 4)), mask: encoded(IDS)} for side in (4, 5)]
    features = dict(sorted({image: EncodedImage(), mask: EncodedMask(like=image)}.items()))
    with pytest.raises(DataError, match="EncodedImage") as caught:
        read(tmp_path, records, features)
    assert "EncodedMask" not in caught.value.cause


@pytest.mark.parametrize("wrap", [lambda spec: spec, FeatureList], ids=["single", "list"])
def test_a_damaged_image_does_not_set_the_masks_size(tmp_path, path_kind, wrap):
    files = [encoded(noise(30, 30), "JPEG")[:-90], *[encoded(noise(12, 18))] * 2]
    records = [{"image": file, "mask": encoded(IDS)} for file in files]
    features = {"mask": wrap(EncodedMask(like="image")), "image": EncodedImage()}
    masks = read(tmp_path, records, features, max_skipped=1)["mask"]
    assert np.array_equal(masks.squeeze(), [IDS, IDS])


def test_like_must_name_an_image(tmp_path):
    features = {"image": EncodedImage(), "mask": EncodedMask(like="imag")}
    with pytest.raises(ValueError, match="did you mean 'image'"):
        read(tmp_path, [{"image": b"", "mask": b""}], features)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: EncodedMask(dtype="float16"), "dtype"),
        (lambda: EncodedMask(4, like="image"), "leave out size"),
        (lambda: EncodedMask(fill=-1), "fill"),
        (lambda: EncodedMask(like=3), "like"),
        (lambda: Boxes(SIDES[:3]), "key"),
        (lambda: FeatureList(Boxes(SIDES), key="other"), "key"),
    ],
)
def test_bad_arguments_are_named(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()


def test_specs_survive_tables_and_printing():
    specs = [EncodedMask("stored", "int32", fill=-1), Boxes("b", like="i"), Boxes(SIDES)]
    for spec in specs + list(map(FeatureList, specs)):
        assert spec_dicts.from_dict(json.loads(json.dumps(spec_dicts.to_dict(spec)))) == spec
        assert eval(repr(spec), {name: getattr(prefetchd, name) for name in dir(prefetchd)}) == spec


@pytest.mark.parametrize(
    "data", [encoded(in_palette(IDS)), png(IDS[..., None], 16)], ids=["P", "16"]
)
def test_resizing_what_may_be_a_mask_warns_once(tmp_path, caplog, data):
    with prefetchd.Writer(path := tmp_path / "a.tfrecord") as writer:
        writer.write_batch({"ids": [data] * 6, "grey": [encoded(IDS)] * 6})
    features = {"ids": EncodedImage(5), "same": EncodedImage(key="ids"), "grey": EncodedImage(5)}
    with caplog.at_level(logging.WARNING):
        assert len(list(Loader(path, 2, features=features, epochs=2))) == 6
    [message] = caplog.messages
    assert "'ids'" in message and "EncodedMask" in message


def test_slices_serve_boxes_and_masks():
    boxes = np.random.default_rng(0).random((2, 3, 4), np.float32)
    columns = {
        "b": boxes,
        "m": [encoded(IDS)] * 2,
        **dict(zip(SIDES, boxes.transpose(2, 0, 1), strict=True)),
    }
    features = {"b": Boxes("b"), "sides": Boxes(SIDES), "m": EncodedMask()}
    [batch] = Loader(prefetchd.Slices(columns), 2, features=features)
    assert np.array_equal(batch["b"], boxes) and np.array_equal(batch["sides"], boxes)
    assert np.array_equal(batch["m"], [IDS, IDS])


@pytest.mark.parametrize("size", [None, "stored", 4])
@pytest.mark.parametrize("wrap", [lambda spec: spec, FeatureList], ids=["single", "list"])
def test_a_batch_with_no_sound_record_is_blank(tmp_path, path_kind, size, wrap):
    features = {
        "mask": wrap(EncodedMask(like="image")),
        "boxes": Boxes("boxes", like="image"),
        "image": wrap(EncodedImage(size)),
    }
    sound = {"image": encoded(noise(4, 4)), "mask": encoded(IDS), "boxes": [0.5] * 4}
    with prefetchd.Writer(path := tmp_path / "a.tfrecord") as writer:
        for record in (sound | {"image": b"junk"}, sound | {"mask": 3}, sound):
            writer.write(record)
    blank, last = Loader(path, 2, features=features, max_skipped=2, remainder="pad")
    assert not blank["valid"].any() and blank["boxes"].shape == (2, 0, 4)
    mask = last["mask"][0, 0] if wrap is FeatureList else last["mask"][0]
    assert np.array_equal(mask, IDS[1::3][:, [2, 6, 11, 15]])
