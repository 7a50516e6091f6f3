"""`read_columns` against the one batch of a Loader."""

import asyncio
import io
import random

import numpy as np
import pytest
from PIL import Image

from prefetchd import (
    Boxes,
    DataError,
    EncodedImage,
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
    Subset,
    Window,
    read_columns,
)
from prefetchd.pipeline import read_columns as module
from tests.pipeline.helpers import IDS, pipeline_threads, shards
from tests.support import comparable, example, floats, ints, on_path, steps, strings, write_file

FEATURES = {
    "id": Fixed("int32"),
    "name": Fixed("bytes"),
    "raw": Raw("uint8", (2,), key="name"),
    "ragged": Ragged("int64", key="tokens"),
    "words": Ragged("bytes"),
    "padded": Padded("int64", value=-1, key="tokens"),
    "rounded": Padded("int16", [2, 4, 16], key="tokens"),
    "grid": Padded("bytes", key="words"),
    "pairs": FeatureList(Fixed("float32", (2,))),
    "lines": FeatureList(Padded("int64", value=7)),
    "rough": FeatureList(Ragged("int64"), key="lines"),
    "frames": FeatureList(EncodedImage()),
    "image": EncodedImage(),
    "boxes": Boxes("box"),
    "stored": EncodedImage("stored", key="image"),
    "clip": FeatureList(Fixed("float32", (2,)), steps=2, key="pairs"),
    "loose": Fixed("int64", (None,), key="lengths"),
    "loose_steps": FeatureList(Fixed("int64", (None,)), key="lines"),
    "key": Key(),
    "payload": Payload(),
}


def png(size):
    Image.new("RGB", (size, size), (size, 2, 3)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def random_record(rng, number):
    def some():
        return range(1, 1 + rng.choice([0, 0, 1, 2, rng.randrange(9)]))

    lists = {
        "pairs": steps(*(floats(n, number) for n in some())),
        "lines": steps(*(ints(*some()) for _ in some())),
        "frames": steps(*(strings(png(2)) for _ in some()[:2])),
    }
    return example(
        lists,
        id=ints(number),
        name=strings(b"%02d" % number),
        tokens=ints(*some()),
        words=strings(*(b"w" * n for n in some())),
        box=floats(*[0, 0, 1, 1] * len(some())),
        lengths=ints(0, *some()),
        image=strings(png(3)),
    )


def shown(batch):
    """Object columns may hold arrays, which `==` cannot compare."""
    return repr(comparable(batch))


@pytest.mark.parametrize("seed", range(6))
def test_it_is_the_one_batch_of_a_loader(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    payloads = [random_record(rng, number) for number in range(30)]
    file = write_file(tmp_path / "a.tfrecord", payloads, rng.choice([None, "gzip"]))
    monkeypatch.setattr(module, "_BATCH_BYTES", [1, 1500, 4000][seed % 3])
    with on_path(["native", "portable"][seed % 2]):
        [whole] = Loader(file, 30, features=FEATURES)
        assert shown(read_columns(file, FEATURES)) == shown(whole)


@pytest.mark.parametrize("path", ["native", "portable"])
@pytest.mark.parametrize("offsets", [0, [-1, 0]])
def test_windows_are_joined_too(tmp_path, monkeypatch, path, offsets):
    def episode(length, frame):
        lines = steps(*(ints(*range(length + step)) for step in range(3)))
        return example({"lines": lines, "frames": steps(*[strings(frame)] * 3)})

    payloads = [episode(1, b""), episode(4, png(2)), episode(2, b"")]
    source = Steps(write_file(tmp_path / "a.tfrecord", payloads), "frames")
    features = {
        "lines": Window(Padded("int64", value=7), offsets),
        "frames": Window(EncodedImage(), offsets, allow_missing=True),
    }
    monkeypatch.setattr(module, "_BATCH_BYTES", 1)
    with on_path(path):
        [whole] = Loader(source, 9, features=features)
        assert shown(read_columns(source, features)) == shown(whole)


@pytest.mark.parametrize("path", ["native", "portable"])
def test_an_empty_source_gives_empty_columns(tmp_path, path):
    with on_path(path):
        found = read_columns(write_file(tmp_path / "a.tfrecord", []), FEATURES)
    assert {name for name, column in found.items() if len(column)} == {
        "ragged_offsets",
        "words_offsets",
    }
    assert found.keys() > FEATURES.keys() and found["ragged_offsets"].tolist() == [0]
    assert (found["raw"].shape, found["id"].dtype) == ((0, 2), np.int32)
    assert read_columns(Subset(Slices({"x": np.ones((3, 2))}), []))["x"].shape == (0, 2)


@pytest.mark.parametrize("name", ["image", "frames"])
def test_images_of_different_sizes_are_refused_and_not_padded(tmp_path, monkeypatch, name):
    images = [strings(png(size)) for size in (2, 2, 3)]
    payloads = [example({"frames": steps(image)}, image=image) for image in images]
    monkeypatch.setattr(module, "_BATCH_BYTES", 1)
    with pytest.raises(DataError, match=f"a.tfrecord, record 2.*{name}"):
        read_columns(write_file(tmp_path / "a.tfrecord", payloads), {name: FEATURES[name]})


@pytest.mark.filterwarnings("error")
def test_every_rank_gets_everything_even_in_a_running_loop(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    files = shards(tmp_path, [5, 0, 7], "zlib")

    async def main():
        return read_columns(files, compression="zlib")

    found = asyncio.run(main())
    assert found["id"].tolist() == list(range(12)) and len(found["tokens_offsets"]) == 13
    assert not pipeline_threads()


def test_a_mix_gives_one_epoch():
    mix = Mix([Slices({"id": [0]}), Slices({"id": [1, 2]})], [1, 1], epoch_size=600)
    assert np.bincount(read_columns(mix, IDS)["id"]).tolist() == [300, 150, 150]


def test_a_mix_of_large_records_is_read_a_few_at_a_time(tmp_path, monkeypatch):
    payloads = [example(number=ints(n), blob=strings(bytes(1 << 20))) for n in range(3)]
    sources = [Slices({"id": [7]}), write_file(tmp_path / "a.tfrecord", payloads, "gzip")]
    sizes, add = [], module.BatchJoiner.add

    def note_and_add(joiner, batch):
        sizes.append(len(batch["id"]))
        add(joiner, batch)

    monkeypatch.setattr(module.BatchJoiner, "add", note_and_add)
    mix = Mix(sources, [1, 1], epoch_size=6, keys=[{}, {"id": "number"}])
    assert read_columns(mix, IDS)["id"].tolist() == [7, 0, 7, 1, 7, 2]
    assert max(sizes) <= 2


def test_a_mix_of_images_of_different_sizes_is_refused(tmp_path, monkeypatch):
    files = [
        write_file(tmp_path / f"{n}.tfrecord", [example(image=strings(png(n)))]) for n in (2, 3)
    ]
    monkeypatch.setattr(module, "_BATCH_BYTES", 1)
    with pytest.raises(DataError, match=r"'image' has the shape \(2, 2, 3\) at first"):
        read_columns(Mix(files, [1, 1]), {"image": EncodedImage()})
