"""`inspect`, `head`, `verify` and `index` on TFDS folders."""

import json

import pytest

from prefetchd import TFDS, Loader, verify
from prefetchd.sidecar import config
from tests.commands import report, run, strict_json
from tests.pictures import encoded, noise
from tests.support import ints, numbered, strings, write_file
from tests.tfds import (
    edit_split,
    image,
    tensor,
    write_dataset,
    write_episodes,
    write_pets,
)


@pytest.fixture
def pets(tmp_path):
    return write_pets(tmp_path / "datasets/pets/1.0.0")


@pytest.mark.parametrize("command", ["inspect", "head", "verify"])
def test_each_tool_lists_splits_classes_and_shapes(pets, command):
    for folder in (pets, pets.parent):
        words = " ".join(run(command, folder).stdout.split())
        assert "pets:1.0.0 split train 50 records in 4 shards split test 10 records in 2" in words
        assert "image uint8 (4, 6, 3) label int64 () 3: cat, dog, fish" in words
    assert "'train' (50 records)" in run(command, pets, "--split", "val", code=2).stderr
    assert "one TFDS data set" in run(command, pets / "pets-test", "--split", "a", code=2).stderr


def test_index_takes_every_split(pets):
    for folder in (pets, pets.parent):
        assert report("index", folder, "--lengths", "label")["records"] == 60
    assert report("index", pets / "pets-test")["records"] == 10


def test_index_takes_several_data_sets(pets, tmp_path):
    other = write_pets(tmp_path / "other/pets/1.0.0")
    assert report("index", pets.parent, other, pets / "pets-test")["records"] == 130


def test_index_warns_of_missing_shards_and_takes_the_rest(pets):
    for path in [*pets.glob("pets-test*"), min(pets.glob("pets-train*"))]:
        path.unlink()
    for folder in (pets, pets.parent):
        result = run("index", folder)
        assert "in 3 files" in result.stdout and "1 of 4 shards missing" in result.stderr


def test_index_never_advises_removing_the_data_sets_description(pets):
    min(pets.glob("pets-train*")).write_bytes(b"")
    assert "restore the file, or correct its count" in run("index", pets, code=1).stderr


def test_index_keeps_its_error_beside_another_librarys_description(pets):
    (pets / "dataset_info.json").write_text('{"features": {}}')
    assert "2 sets of shards" in run("index", pets, code=2).stderr


def test_a_loader_that_finds_only_subfolders_names_the_sources_that_read_them(pets):
    with pytest.raises(FileNotFoundError, match=r"passed over .*1\.0\.0/; .*ImageFolder.*TFDS"):
        list(Loader(pets.parent, 1))


def test_head_decodes_each_record(pets, tmp_path):
    assert "-> int64 () 'fish'" in run("head", pets, "--split", "test", "-n", 1).stdout
    line = strict_json(run("head", write_episodes(tmp_path / "r"), "-n", 1, "--json").stdout)
    assert line["decoded"]["steps/observation/image"]["shape"] == [3, 8, 8, 3]
    sheet = report("head", pets, "-n", 2, "--images", tmp_path / "sheet.png")
    assert sheet["captions"] == ["0: cat", "1: dog"]


def test_verify_checks_counts_gaps_and_other_files(tmp_path):
    folder = write_pets(tmp_path, template="{SPLIT}/{SHARD_INDEX}")
    write_file(folder / "extra.tfrecord", numbered(3))
    assert (verify(folder).ok, verify(folder).records) == (True, 63)
    assert verify(folder, split="test").records == 10
    edit_split(folder, 1, shardLengths=[0, 5])
    (folder / "train/00001").unlink()
    faults = verify(folder).faults
    assert [(fault.path.removeprefix(f"{folder}/"), fault.cause[:33]) for fault in faults] == [
        ("test/00000", "dataset_info.json counts 0 record"),
        ("train/00001", "1 of the set's 4 shards missing, "),
        ("test/00001", "the file has 6 records, but it ha"),
    ]


def test_a_split_with_no_files_is_no_fault(pets):
    for shard in pets.glob("pets-train*"):
        shard.unlink()
    assert "4 shards (no files here)" in run("verify", pets).stdout
    assert report("verify", pets)["tfds"]["splits"]["train"]["is_read"] is False
    assert "pets-test" in run("head", pets).stdout
    with pytest.raises(FileNotFoundError, match="4 of 4 shards missing"):
        verify(pets, split="train")


def test_records_that_do_not_fit_the_features(tmp_path):
    records = [
        {"n": ints(1, 2), "image": strings(encoded(noise(2, 2)))},
        {"n": ints(1), "image": strings(encoded(noise(2, 2)))},
        {"n": ints(1, 2), "image": strings(encoded(noise(3, 2)))},
    ]
    features = {"n": tensor("int8", [2]), "image": image((2, 2, 3))}
    folder = write_dataset(tmp_path, features, {"train": [records]})
    assert [(fault.record, fault.feature) for fault in verify(folder).faults] == [(1, "n")]
    assert "(3, 2), but features.json states (2, 2)" in verify(folder, images=True).faults[1].cause
    shown = run("head", folder)
    assert "record 1" in shown.stderr and "record 2" in shown.stdout
    (folder / "features.json").write_text("{")
    [fault] = verify(folder).faults
    assert fault.path.endswith("features.json")
    assert "features.json: it is not JSON" in run("head", folder).stderr


def test_other_metadata_and_other_formats(tmp_path):
    write_file(tmp_path / "a/data.tfrecord", numbered(3))
    (tmp_path / "a/dataset_info.json").write_text(json.dumps({"splits": {"train": {}}}))
    assert (verify(tmp_path / "a").records, verify(tmp_path / "a").tfds) == (3, None)
    write_dataset(tmp_path / "b", {}, {"train": []}, fileFormat="array_record")
    assert "stored as ArrayRecord" in run("head", tmp_path / "b", code=2).stderr


def test_what_inspect_prints_loads_the_split(tmp_path):
    features = {"open": tensor("int8", [None]), "gap": tensor("float64", optional=True)}
    write_dataset(tmp_path / "b", features, {"only": [[{"open": ints(1, 2)}]]})
    for folder, split in [(write_episodes(tmp_path / "a"), "val"), (tmp_path / "b", "only")]:
        found, names = report("inspect", folder, "--split", split), {}
        assert found["tfds"]["splits"][split]["is_read"] and not found["notes"]
        exec(found["python"], names)
        (tmp_path / "serve.toml").write_text(found["config"])
        options = config.load(str(tmp_path / "serve.toml")).streams["train"].options
        with Loader(TFDS(folder, split), 1) as loader:
            assert names["features"] == options.features == loader.features
        for source in (names["source"], options.source):
            assert (source.name, source.split) == (str(folder), split)


def test_verify_never_advises_removing_the_metadata(tmp_path):
    folder = write_dataset(tmp_path, {"n": tensor("int64")}, {"train": [[{"n": ints(1)}] * 2]})
    edit_split(folder, shardLengths=[3])
    [fault] = verify(folder).faults
    assert fault.cause.endswith("restore the file, or correct its count in shardLengths")
