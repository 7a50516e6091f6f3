"""What `inspect` prints is run, and must give back all that the records hold."""

import io
import json
import math
import tomllib
import wave
import zlib

import numpy as np
import pytest
from PIL import Image, ImageDraw

from prefetchd import (
    Boxes,
    EncodedImage,
    EncodedMask,
    FeatureList,
    Fixed,
    Loader,
    Padded,
    Payload,
    Ragged,
    Raw,
    SerializedTensor,
    Writer,
)
from prefetchd.codec import tensors
from prefetchd.codec.example import NOTHING, STEPS, StoredName, parse_all
from prefetchd.codec.spec_dicts import from_dicts
from prefetchd.tools.common.inputs import Inputs
from prefetchd.tools.inspect import sampling
from tests.commands import inspect, pasted, run
from tests.pictures import encoded, noise
from tests.support import example, floats, ints, steps, strings, write_file

SIDES = tuple(f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax"))


def suggested(path):
    """The printed features, once they are seen to lose nothing."""
    features, config = pasted(run("inspect", path).stdout)
    assert repr(from_dicts(tomllib.loads(config)["streams"]["train"]["features"])) == repr(features)
    payloads = list(sampling.take_sample(Inputs(path, "auto", None)).records.payloads())
    with Loader(path, 64, features=features) as loader:
        rows = ((batch, row) for batch in loader for row in range(64))
        for number, (payload, (batch, row)) in enumerate(zip(payloads, rows, strict=False)):
            if features == {"data": Payload()}:
                assert batch["data"][row] == payload
            elif number < 40:
                assert_row_is_whole(batch, row, features, parse_all(payload))
    assert not payloads or number == len(payloads) - 1
    return features


def assert_row_is_whole(batch, row, features, stored):
    unread = set(stored)

    def take(key, in_lists=False):
        unread.discard(StoredName(key, in_lists))
        return stored.get(StoredName(key, in_lists), NOTHING)

    for name, spec in features.items():
        key, column = spec.key or name, batch[name]
        length = batch[f"{name}_length"][row] if f"{name}_length" in batch else None
        if isinstance(spec, Boxes):
            sides = [list(take(side).values) for side in key]
            assert column[row][:length].T.tolist() == sides
        elif isinstance(spec, FeatureList):
            if (found := take(key, True)).kind == STEPS:
                expected = [step.values for step in found.values]
            else:
                expected = [[value] for value in take(key).values]
            assert length == len(expected)
            for at, values in enumerate(expected):
                is_ragged = isinstance(spec.spec, Ragged)
                step = column[row][at]
                step = step[: batch[f"{name}_step_length"][row][at]] if is_ragged else step
                assert_same(spec.spec, step, values)
        elif isinstance(spec, Ragged):
            start, stop = batch[f"{name}_offsets"][row : row + 2]
            assert_same(spec, column[start:stop], take(key).values)
        else:
            loaded = column[row][:length] if isinstance(spec, Padded) else column[row]
            assert_same(spec, loaded, take(key).values)
    assert not unread


def assert_same(spec, loaded, values):
    values = list(values)
    if isinstance(spec, Raw):
        [value] = values
        assert loaded.tobytes() == (zlib.decompress(value) if spec.compression else value)
    elif isinstance(spec, SerializedTensor):
        [value] = values
        assert np.array_equal(loaded, tensors.parse_tensor(value, *tensors.describe_tensor(value)))
    elif isinstance(spec, EncodedMask):
        assert (loaded[..., None] == np.atleast_3d(Image.open(io.BytesIO(*values)))).all()
    elif isinstance(spec, EncodedImage):
        image = Image.open(io.BytesIO(*values))
        shown = Image.fromarray(loaded[..., 0] if spec.channels == 1 else loaded)
        assert np.array_equal(shown.convert("RGBA"), image.convert("RGBA"))
    else:
        loaded = np.ravel(np.array(loaded, object)).tolist()
        if (default := getattr(spec, "default", None)) is not None:
            assert repr(values) != repr([default])
            values = values or [default]
        assert loaded == values or np.array_equal(loaded, values, equal_nan=True)


def photo(height, width, seed=0):
    """With detail a few pixels across, in colours that differ."""
    coarse = Image.fromarray(noise(height // 4 + 1, width // 4 + 1, seed=seed))
    return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))


def regions(levels, seed, shape=(32, 48), dtype="uint8"):
    blocks = np.random.default_rng(seed).choice(levels, (shape[0] // 8, shape[1] // 8))
    return blocks.repeat(8, 0).repeat(8, 1).astype(dtype)


def digit(seed, scale=4):
    """A white stroke on black, with soft edges unless `scale` is 1."""
    image = Image.new("L", (28 * scale,) * 2)
    ImageDraw.Draw(image).line([scale * at for at in (8 + seed, 4, 18, 24)], 255, 3 * scale)
    return np.asarray(image.reduce(scale))


def with_palette(indices, seed=0):
    image = Image.fromarray(indices)
    image.putpalette(noise(16, 16, seed=seed).tobytes())
    return encoded(image)


def sound(seed):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(np.random.default_rng(seed).bytes(32 * 32 * 3 - 44))
    return file.getvalue()


def tensor(*shape):
    return tensors.usual_prefix("int16", shape) + bytes(range(2 * math.prod(shape)))


def reals(seed, *shape, dtype="float32"):
    return np.random.default_rng(seed).random(shape).astype(dtype).tobytes()


def animation(seed):
    first, second = (Image.fromarray(noise(4, 4, seed=seed + n)) for n in (0, 1))
    return encoded(first, "GIF", save_all=True, append_images=[second])


BYTES, GREY, MASK = Fixed("bytes"), EncodedImage((32, 48), 1), EncodedMask((32, 48))
DIGITS = EncodedImage((28, 28), 1)
# For each kind: record n's string, the spec, and some words of its note if it has one.
KINDS = {
    "jpeg": (lambda n: encoded(noise(6, 9), "JPEG"), EncodedImage((6, 9)), None),
    "sizes": (lambda n: encoded(noise(5 + n, 5)), EncodedImage("stored"), "sizes differ"),
    "alpha": (lambda n: encoded(noise(5, 5, 3 + n % 2)), EncodedImage(5, 4), "alpha"),
    "blank": (lambda n: encoded(noise(5, 5)) if n else b"", BYTES, "max_skipped"),
    "cut": (lambda n: encoded(noise(9, 9), "JPEG")[: -9 if n else None], BYTES, "max_skipped"),
    "garbled": (lambda n: encoded(noise(9, 9)).replace(b"IDATx", b"IDATy"), BYTES, "max_skipped"),
    "animation": (animation, BYTES, "first frame"),
    "grey photo": (lambda n: encoded(photo(32, 48, n)[..., 0]), GREY, None),
    "dark photo": (lambda n: encoded(photo(32, 48, n)[..., 0] // 5), GREY, None),
    "plain grey": (lambda n: encoded(regions([n], n)), GREY, None),
    "digits": (lambda n: encoded(digit(n)), DIGITS, "may be masks"),
    "scan": (lambda n: encoded(digit(n, 1)), DIGITS, "may be masks"),
    "1-bit scan": (lambda n: encoded(digit(n, 1) > 0), DIGITS, "may be masks"),
    "2-bit scan": (lambda n: encoded(digit(n) // 85 * 85), DIGITS, "may be masks"),
    "ids": (lambda n: encoded(regions([0, 1, 2, 255], n)), MASK, None),
    "ids in RGB": (lambda n: encoded(np.dstack([regions([0, 1, 2], n)] * 3)), MASK, None),
    "grey in RGB": (
        lambda n: encoded(photo(32, 48, n)[..., [0] * 3]),
        EncodedImage((32, 48)),
        None,
    ),
    "one in colour": (
        lambda n: encoded(np.dstack([regions([0, 1, 2], n + c * (n == 3)) for c in range(3)])),
        EncodedImage((32, 48)),
        None,
    ),
    "scattered ids": (lambda n: encoded(noise(32, 48, seed=n)[..., 0] % 3), MASK, None),
    "large ids": (lambda n: encoded(regions([0, 7, 150], n)), MASK, "may be pictures"),
    "palette": (lambda n: with_palette(regions([0, 1, 15], n)), MASK, "may be pictures"),
    "own palettes": (
        lambda n: with_palette(regions([0, 1, 15], n), n),
        EncodedImage((32, 48)),
        "may be masks",
    ),
    "dithered photo": (
        lambda n: encoded(Image.fromarray(photo(32, 48, n)).convert("P")),
        EncodedImage((32, 48)),
        "may be masks",
    ),
    "depth": (
        lambda n: encoded(regions(range(701), n, dtype="uint16")),
        EncodedMask((32, 48), "uint16"),
        "16-bit",
    ),
    "mask sizes": (
        lambda n: encoded(regions([0, 1, 2], n, (16 + 8 * n, 24))),
        EncodedMask("stored"),
        "sizes differ",
    ),
    "square": (lambda n: photo(32, 32, n).tobytes(), Raw("uint8", (32, 32, 3)), None),
    "grey square": (lambda n: photo(32, 32, n)[..., 0].tobytes(), Raw("uint8", (32, 32, 1)), None),
    "two ways up": (
        lambda n: photo(*[(48, 64), (64, 48)][n % 2], n).tobytes(),
        Raw("uint8", (9216,)),
        "flat",
    ),
    "not square": (lambda n: photo(16, 64, n).tobytes(), Raw("uint8", (3072,)), "flat"),
    "planes": (lambda n: photo(32, 32, n).transpose(2, 0, 1).tobytes(), Raw("uint8", 3072), "flat"),
    "noise": (lambda n: noise(32, 32, seed=n).tobytes(), Raw("uint8", (3072,)), "flat"),
    "stated": (lambda n: noise(12, 20, seed=n).tobytes(), Raw("uint8", (12, 20, 3)), None),
    "stated floats": (lambda n: reals(n, 12, 20), Raw("float32", (12, 20, 1)), None),
    "floats": (lambda n: reals(n, 10), Raw("float32", (10,)), "flat"),
    "doubles": (lambda n: reals(n, 50, dtype="float64"), Raw("float64", (50,)), "flat"),
    "some floats": (lambda n: reals(n, 10 + n), Raw("float32", (None,)), "flat"),
    "number": (lambda n: np.int32(n).tobytes(), Raw("int32", ()), None),
    "wav": (sound, BYTES, None),
    "zlib": (
        lambda n: zlib.compress(noise(12, 20, seed=n).tobytes(), 0),
        Raw("uint8", (12, 20, 3), compression="zlib"),
        None,
    ),
    "zlib sizes": (
        lambda n: zlib.compress(reals(n, 9 + n)),
        Raw("float32", (None,), compression="zlib"),
        "flat",
    ),
    "cut zlib": (lambda n: zlib.compress(reals(n, 99))[: -1 if n else None], BYTES, None),
    "tensor": (lambda n: tensor(2, 2), SerializedTensor("int16", (2, 2)), None),
    "tensor sizes": (lambda n: tensor(n + 1, 2), SerializedTensor("int16", (None, 2)), None),
    "tensor ranks": (lambda n: tensor(*[2] * (n + 1)), SerializedTensor("int16", None), None),
    "tensor or none": (lambda n: tensor(2) * bool(n), BYTES, None),
    "text": (lambda n: f"naïve {n}".encode(), BYTES, None),
    "binary": (lambda n: bytes(n + 1), BYTES, None),
}


@pytest.mark.parametrize("kind", KINDS)
def test_strings_get_a_spec_that_loses_nothing(tmp_path, kind):
    make, spec, words = KINDS[kind]
    rows = [example(data=strings(make(n)), height=ints(12), width=ints(20)) for n in range(4)]
    assert suggested(path := write_file(tmp_path / "a", rows))["data"] == spec
    assert [words in note for note in inspect(path).notes] == [True] * bool(words)


@pytest.mark.parametrize(("key", "spec"), [("image/segMask", MASK), ("masked_page", GREY)])
def test_a_name_settles_black_and_white(tmp_path, key, spec):
    rows = [example(**{key: strings(encoded(regions([0, 255], n)))}) for n in range(3)]
    assert suggested(write_file(tmp_path / "a", rows)) == {key: spec}


def test_a_mask_follows_only_a_picture_of_its_own_size(tmp_path):
    rows = [
        example(
            image=strings(encoded(photo(height, 48), "JPEG")),
            target=strings(encoded(regions([0, 255], height, (height, 48)))),
            coarse=strings(encoded(regions([0, 1, 2], height, (16, 24)))),
        )
        for height in (32, 40)
    ]
    assert suggested(write_file(tmp_path / "a", rows)) == {
        "coarse": EncodedMask((16, 24)),
        "image": EncodedImage("stored"),
        "target": EncodedMask(like="image"),
    }


def test_masks_in_colour_are_not_told_to_resize(tmp_path):
    rows = [example(mask=strings(encoded(noise(side, 8) // 128))) for side in (8, 9)]
    [note] = inspect(write_file(tmp_path / "a", rows)).notes
    assert "keep their size" in note


@pytest.mark.parametrize("is_video", [False, True])
def test_lists_of_masks_follow_their_picture(tmp_path, is_video):
    def record(height, count):
        picture = encoded(photo(height, 48), "JPEG")
        masks = [encoded(regions([0, 1, 2], n, (height, 48))) for n in range(count)]
        coarse = [encoded(regions([0, 1, 2], n, (72 - height, 48))) for n in range(count)]
        pictures = [picture] * (count if is_video else 1)
        return example(image=strings(*pictures), ids=strings(*masks), other=strings(*coarse))

    features = suggested(path := write_file(tmp_path / "a", [record(32, 2), record(40, 3)]))
    assert features["ids"] == FeatureList(EncodedMask(like="image"))
    assert features["other"] == FeatureList(EncodedMask("stored"))
    [note] = inspect(path).notes
    assert note.startswith("'image', 'other': The sizes differ")


def test_the_size_of_every_image_counts(tmp_path):
    usual, odd = (example(image=strings(encoded(noise(side, 4)))) for side in (4, 9))
    found = inspect(write_file(tmp_path / "a", [usual, odd, *[usual] * 3000]))
    assert "4 to 9 high" in found.contents[0].seems
    assert found.features == {"image": EncodedImage("stored")}


def test_lists_of_images(tmp_path):
    frames = [encoded(noise(4, 6, seed=n), "JPEG") for n in range(3)]
    rows = [
        example(
            {"steps": steps(*map(strings, frames[:n]))},
            even=strings(*frames),
            uneven=strings(*frames[:n]),
            **({"optional": strings(*frames)} if n else {}),
        )
        for n in range(3)
    ]
    clip = FeatureList(EncodedImage((4, 6)))
    expected = {"even": clip, "uneven": clip, "steps": clip, "optional": Ragged("bytes")}
    assert suggested(write_file(tmp_path / "a", rows)) == expected


@pytest.mark.parametrize(
    ("axes", "make", "spec"),
    [
        (
            lambda h, w: {"height": ints(h), "width": ints(w)},
            lambda h, w: noise(h, w).tobytes(),
            Raw("uint8", ("height", "width", 3)),
        ),
        (
            lambda h, w: {"imgRows": ints(h), "imgCols": ints(w), "imgDepth": ints(h // 16)},
            lambda h, w: reals(0, h, w, h // 16),
            Raw("float32", ("imgRows", "imgCols", "imgDepth")),
        ),
        (
            lambda h, w: {"data/shape": ints(h, w, 2), "label/shape": ints(w, h, 2)},
            lambda h, w: zlib.compress(reals(0, h, w, 2)),
            Raw("float32", "data/shape", compression="zlib"),
        ),
        (
            lambda h, w: {"height": ints(h), "width": ints(48)},
            lambda h, w: noise(h, w).tobytes(),
            Raw("uint8", (9216,)),
        ),
    ],
)
def test_axes_are_named_where_they_fit_every_record(tmp_path, axes, make, spec):
    rows = [example(data=strings(make(*size)), **axes(*size)) for size in [(48, 64), (64, 48)]]
    assert suggested(write_file(tmp_path / "a", rows))["data"] == spec


def detections(path, far_side):
    def record(count):
        sides = [[0.25] * count] * 2 + [[far_side] * count] * 2
        objects = {key: floats(*side) for key, side in zip(SIDES, sides, strict=True)}
        objects["image/object/class/label"] = ints(*range(count))
        objects["image/object/class/text"] = strings(*[b"cat"] * count)
        image = {"image/encoded": strings(encoded(noise(8, 8), "JPEG"))}
        return example(**image, **(objects if count else {}))

    return write_file(path, map(record, (2, 0, 1)))


def test_the_object_detection_keys_become_boxes(tmp_path):
    assert suggested(detections(tmp_path / "a", 1)) == {
        "image/encoded": EncodedImage(8),
        "image/object/bbox": Boxes(SIDES, like="image/encoded"),
        "image/object/class/label": Padded("int64"),
        "image/object/class/text": Padded("bytes"),
    }
    assert suggested(detections(tmp_path / "past", 1.25))["image/object/bbox"] == Boxes(SIDES)
    assert suggested(detections(tmp_path / "pixels", 7))[SIDES[0]] == Ragged("float32")


def test_one_box_a_record_leaves_other_scalars_alone(tmp_path):
    sides = {key.replace("object/", ""): floats(0.5) for key in SIDES}
    path = write_file(tmp_path / "a", [example(**sides, **{"image/height": ints(8)})])
    assert suggested(path) == {"image/bbox": Boxes(tuple(sides)), "image/height": Fixed("int64")}


@pytest.mark.parametrize(
    ("values", "spec"),
    [
        ([ints(0), None], Fixed("int64", default=-1)),
        ([ints(-1), b""], Fixed("int64", default=-(2**63))),
        ([floats(0), None], Fixed("float32", default=math.nan)),
        ([strings(b"a"), None], Fixed("bytes", default=b"")),
        ([floats(math.nan), None], Ragged("float32")),
        ([strings(b""), None], Ragged("bytes")),
        ([ints(1), ints(), None], Ragged("int64")),
        ([ints(1, 2), None], Ragged("int64")),
    ],
)
def test_an_absent_scalar_gets_a_default_that_no_record_holds(tmp_path, values, spec, path_kind):
    rows = [example(id=ints(1), **({} if value is None else {"x": value})) for value in values]
    assert repr(suggested(path := write_file(tmp_path / "a", rows))["x"]) == repr(spec)
    with Loader(path, 1) as loader:
        assert isinstance(loader.features["x"], Ragged)


def test_what_a_writer_inferred_is_bettered_too(tmp_path):
    with Writer(path := tmp_path / "a.tfrecord") as writer:
        for n in range(3):
            frames, pose = [encoded(noise(4, 4))] * (n + 1), np.eye(2, dtype="uint8")
            writer.write({"frames": frames, "pose": pose} | ({"age": n} if n else {}))
    assert suggested(path) == {
        "age": Fixed("int64", default=-1),
        "frames": FeatureList(EncodedImage(4)),
        "pose": Fixed("uint8", (2, 2)),
    }


def test_a_sample_does_not_narrow_what_a_writer_saw(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_WHOLE_BYTES", 0)
    monkeypatch.setattr(sampling, "_MOST_RECORDS", 1)
    monkeypatch.setattr(sampling, "_MOST_SPANS", 1)
    with Writer(path := tmp_path / "a.tfrecord") as writer:
        for n in range(400):
            tags = {"tags": [1, 2]} if n == 399 else {"tags": [1]} if n % 2 else {}
            sides = dict.fromkeys(SIDES, [0.5] * (1 + n % 2))
            writer.write({"filler": bytes(30_000), **tags, **sides})
    found = inspect(path)
    assert found.is_sample and found.contents[-1].lengths == (1, 1)
    assert found.features["tags"] == Ragged("int64")
    assert found.features["image/object/bbox"] == Boxes(SIDES)


@pytest.mark.slow
@pytest.mark.parametrize("corpus", ["corpus", "corpus-2"])
def test_nothing_in_real_files_is_lost(shared, corpus):
    for entry in json.loads((shared / corpus / "manifest.json").read_text()):
        features = suggested(shared / corpus / entry["path"])
        assert not any(isinstance(spec, EncodedMask) for spec in features.values()), entry["path"]
