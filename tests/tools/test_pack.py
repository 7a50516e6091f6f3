import errno
import os
from pathlib import Path

import numpy as np
import pytest

import prefetchd
from prefetchd import DataError, EncodedImage, pack, read_classes, read_examples
from prefetchd.storage.filesystems.local import LocalSink
from tests.pictures import decode, encoded, gap, noise, smooth, write_pets


@pytest.fixture
def pets(tmp_path):
    return write_pets(tmp_path / "pets", 20)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out/train"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*")}


def by_name(source):
    return {os.fsdecode(row["image/filename"][0]): row for row in read_examples(source)}


def labels(source):
    return [int(row["image/class/label"][0]) for row in read_examples(source)]


def test_original_bytes_are_kept_under_the_usual_keys(pets, out):
    result = pack(pets, out)
    assert result.paths == [f"{out}-00000-of-00001.tfrecord"]
    assert (result.classes, result.counts, result.skipped) == (["cat", "dog"], [20, 20], [])
    assert result.size_bytes == os.path.getsize(result.paths[0])
    rows = by_name(out)
    assert len(rows) == len(labels(out)) == 40
    assert {key: list(values) for key, values in rows["dog/1.jpg"].items()} == {
        "image/encoded": [(pets / "dog/1.jpg").read_bytes()],
        "image/format": [b"jpeg"],
        "image/height": [31],
        "image/width": [39],
        "image/filename": [b"dog/1.jpg"],
        "image/class/label": [1],
        "image/class/text": [b"dog"],
    }


@pytest.mark.parametrize(
    ("stored", "image", "tolerance"),
    [
        ({}, {}, 10),
        ({}, {"channels": 1}, 3),
        ({"format": "png"}, {"crop": "center", "antialias": True}, 0),
        ({"format": "PNG"}, {"channels": 4}, 0),
        ({"format": "png"}, {"channels": 1}, 0),
        ({"format": "raw"}, {}, 0),
        ({}, {"dtype": "float32"}, 0),
    ],
    ids=str,
)
def test_a_loader_needs_no_features(pets, out, stored, image, tolerance):
    pack(pets, out, size=(24, 32), **stored, **image)
    with prefetchd.Loader(out, 40) as loader:
        [batch] = loader
    spec, names = EncodedImage((24, 32), **image), list(by_name(out))
    expected = np.stack([decode(spec, (pets / name).read_bytes()) for name in names])
    assert list(batch) == ["image", "label"]
    assert batch["image"].dtype == expected.dtype
    assert gap(batch["image"], expected) <= tolerance
    assert batch["label"].tolist() == [name.startswith("dog") for name in names]


def test_raw_pixels_are_not_called_encoded(pets, out):
    pack(pets, out, size=4, format="raw")
    row = next(read_examples(out))
    assert "image/encoded" not in row and len(row["image/raw"][0]) == 48


def test_quality_sets_the_size(pets, out):
    low, high = (pack(pets, f"{out}{n}", size=32, quality=n).size_bytes for n in (10, 100))
    assert low < high


def test_names_of_every_kind(tmp_path, out, monkeypatch):
    photos = ["Zebra/A.JPG", "ägg/深/い/b.PnG", "ägg/with space.jpeg", "[b]/c.webp"]
    litter = ["Zebra/.DS_Store", "Zebra/._A.JPG", "Zebra/Thumbs.db", ".git/a.jpg", "__MACOSX/a.jpg"]
    for name in photos + litter:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(encoded(noise(2, 2)) if name in photos else b"litter")
    monkeypatch.chdir(tmp_path)
    pack("./in/", "out/train")
    assert read_classes(out) == ["Zebra", "[b]", "ägg"]
    found = {name: row["image/class/label"][0] for name, row in by_name(out).items()}
    assert found == dict(zip(photos, [0, 2, 2, 1], strict=True))


def test_classes_come_from_another_pack(pets, out, tmp_path):
    pack(pets, out)
    (tmp_path / "few").mkdir()
    (pets / "dog").rename(tmp_path / "few/dog")
    result = pack(tmp_path / "few", out.parent / "validation", classes=out)
    assert (read_classes(result.paths), result.counts) == (["cat", "dog"], [0, 20])
    assert set(labels(result.paths)) == {1}
    (pets / "cat").rename(pets / "lynx")
    with pytest.raises(ValueError, match="lynx"):
        pack(pets, out.parent / "test", classes=out)
    with pytest.raises(ValueError, match="different classes"):
        read_classes([out, *pack(pets, out.parent / "test").paths])


def test_other_files_have_no_classes(tmp_path):
    with prefetchd.Writer(tmp_path / "a.tfrecord") as writer:
        writer.write({"label": 1})
    with pytest.raises(ValueError, match="no class names"):
        read_classes(tmp_path / "a.tfrecord")


def test_shards_are_even_and_mixed(tmp_path, out):
    result = pack(write_pets(tmp_path / "in", 100), out, shard_bytes="45kB")
    assert len(result.paths) >= 3
    for path in result.paths:
        assert 30_000 < os.path.getsize(path) < 50_000
        assert 0.25 < np.mean(labels(path)) < 0.75
        assert np.count_nonzero(np.diff(labels(path))) > len(labels(path)) / 4


def test_photos_larger_than_the_sample_do_not_swell_a_shard(pets, out):
    pack(pets, out)
    for name in list(by_name(out))[-10:]:
        (pets / name).write_bytes(encoded(noise(60, 60)))
    result = pack(pets, out, shard_bytes=40_000, overwrite=True)
    assert max(map(os.path.getsize, result.paths)) <= 50_000
    assert len(by_name(out)) == len(labels(out)) == 40


def test_only_the_seed_changes_the_result(pets, tmp_path, monkeypatch):
    def packed(name, **options):
        pack(pets, tmp_path / name / "train", size=8, shard_bytes=9000, **options)
        return contents(tmp_path / name)

    first = packed("a", workers=1)
    assert packed("b", workers=5) == first
    assert packed("c", seed=1) != first
    monkeypatch.setenv("PREFETCHD_NATIVE", "0")
    assert packed("d") == first


@pytest.mark.parametrize("size", [None, 8])
def test_every_unreadable_image_is_named(pets, out, size, caplog):
    bad = [pets / "cat/cut.jpg", pets / "cat/empty.png", pets / "dog/link.jpg", pets / "dog/p.jpg"]
    bad[0].write_bytes((pets / "cat/0.jpg").read_bytes()[:-30])
    bad[1].touch()
    bad[2].symlink_to("nowhere")
    os.mkfifo(bad[3])
    with pytest.raises(DataError, match="4 of 44 images") as caught:
        pack(pets, out, size=size)
    assert all(str(path) in str(caught.value) for path in bad)
    assert not contents(out.parent)
    result = pack(pets, out, size=size, skip_unreadable=True)
    assert [fault.path for fault in result.skipped] == list(map(str, bad))
    assert all(str(path) in caplog.text for path in bad)
    assert len(labels(out)) == sum(result.counts) == 40


def test_skipping_everything_is_an_error(tmp_path, out):
    (tmp_path / "in/cat").mkdir(parents=True)
    with pytest.raises(FileNotFoundError, match="No images"):
        pack(tmp_path / "in", out)
    (tmp_path / "in/cat/a.jpg").touch()
    with pytest.raises(DataError, match="1 of 1 images"):
        pack(tmp_path / "in", out, skip_unreadable=True)


@pytest.mark.parametrize("keeps_metadata", [True, False])
def test_overwriting_needs_asking_and_leaves_nothing_stale(pets, out, keeps_metadata):
    assert len(pack(pets, out, shard_bytes=9000).paths) > 2
    if not keeps_metadata:
        next(out.parent.glob("*.prefetchd")).unlink()
    neighbours = {"train-00000-of-00001.parquet", "train2-00000-of-00001.tfrecord", "train.txt"}
    for name in neighbours:
        (out.parent / name).touch()
    before = contents(out.parent)
    with pytest.raises(FileExistsError, match="overwrite"):
        pack(pets, out)
    assert contents(out.parent) == before
    [path] = pack(pets, f"{out}.tfrecord", overwrite=True).paths
    assert set(contents(out.parent)) == {Path(path).name, "train_tfrecord.prefetchd", *neighbours}


def test_a_failure_leaves_the_earlier_pack_alone(pets, out, monkeypatch):
    pack(pets, out)
    before, finish, calls = contents(out.parent), LocalSink.finish, iter(range(2))

    def interrupt(done, total):
        if done > 30:
            raise KeyboardInterrupt

    def fill_the_disk(sink):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        finish(sink)

    with pytest.raises(KeyboardInterrupt):
        pack(pets, out, shard_bytes=9000, overwrite=True, progress=interrupt)
    monkeypatch.setattr(LocalSink, "finish", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        pack(pets, out, shard_bytes=9000, overwrite=True)
    assert contents(out.parent) == before


def test_progress_counts_each_image(pets, out):
    heard = []
    pack(pets, out, progress=lambda *state: heard.append(state))
    assert heard == [(done, 40) for done in range(1, 41)]


def test_a_lost_orientation_is_reported(tmp_path, out, caplog):
    (tmp_path / "in/cat").mkdir(parents=True)
    data = encoded(smooth(8, 16), "JPEG", orientation=6)
    (tmp_path / "in/cat/a.jpg").write_bytes(data)
    pack(tmp_path / "in", out, size=8, format="raw", upright=True)
    expected = decode(EncodedImage(8, upright=True), data)
    assert next(read_examples(out))["image/raw"] == [expected.tobytes()]
    assert not caplog.text
    pack(tmp_path / "in", out, size=8, overwrite=True)
    assert "--upright" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "png"}, "format needs a size"),
        ({"upright": True}, "upright needs a size"),
        ({"size": 8, "format": "tiff"}, "format must be"),
        ({"size": 8, "format": "png", "dtype": "float32"}, "cannot hold float32"),
        ({"size": 8, "channels": 4}, "no alpha"),
        ({"size": 8, "quality": 0}, "1 to 100"),
        ({"size": 8, "format": "raw", "quality": 9}, "quality is for"),
        ({"size": 8, "crop": "random"}, "crop must be"),
        ({"shard_bytes": "big"}, "shard_bytes"),
    ],
)
def test_bad_options(pets, out, options, message):
    with pytest.raises(ValueError, match=message):
        pack(pets, out, **options)
    assert not out.parent.exists()


def test_the_output_is_a_prefix(pets, out):
    with pytest.raises(IsADirectoryError):
        pack(pets, pets)
    with pytest.raises(ValueError, match="prefix"):
        pack(pets, f"{out}-00000-of-00001.tfrecord")
    assert pack(pets, f"{out}.v1").paths == [f"{out}.v1-00000-of-00001.tfrecord"]
    assert read_classes(f"{out}.v1") == ["cat", "dog"]
