"""`TFDS`: finding a data set, choosing its records, and its counts."""

import json
import os
import pickle

import pytest

import prefetchd
from prefetchd import TFDS, DataError, Fixed, Loader, Mix, RandomAccess, Subset
from prefetchd.storage.index import scan
from tests.support import numbered, open_files, write_file
from tests.tfds import PETS, edit_split, pet_image, write_episodes, write_pets

IDS = {"id": Fixed("int64")}


def ids(source, size=7, **options):
    with Loader(source, size, features=IDS, **options) as loader:
        return [n for batch in loader for n in batch["id"].tolist()]


@pytest.fixture
def pets(tmp_path):
    return write_pets(tmp_path / "pets/1.0.0")


@pytest.fixture
def _no_scans(monkeypatch):
    monkeypatch.setattr(scan, "scan", lambda *_: pytest.fail("a file was scanned"))


def test_a_split_comes_decoded(pets, path_kind):
    source = TFDS(pets, "test")
    assert (source.splits, source.classes) == ({"train": 50, "test": 10}, {"label": PETS})
    [batch] = Loader(source, 10)
    assert batch["label"].tolist() == [n % 3 for n in range(50, 60)]
    assert batch["image"].tolist() == [pet_image(n).tolist() for n in range(50, 60)]


def test_a_plain_path_keeps_its_columns(pets):
    batch = next(iter(Loader(pets / "pets-test", 10)))
    assert batch["image"].dtype == object and batch["image"][0].startswith(b"\x89PNG")


@pytest.mark.usefixtures("_no_scans")
@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("all", range(60)),
        ("train[:90%]", range(45)),
        ("train[10:30]", range(10, 30)),
        ("train[1shard]", range(12, 25)),
        (" test + train[-2:] ", [*range(50, 60), 48, 49]),
        ("test+test", [*range(50, 60)] * 2),
        ("train[:2]+train[5:5]+train[:3]", [0, 1, 0, 1, 2]),
    ],
)
def test_splits_are_counted_and_shared_with_no_scan(pets, split, expected):
    source = TFDS(pets, split)
    assert len(Loader(source, 1)) == len(expected)
    assert ids(source) == list(expected)
    ranks = [ids(source, shuffle=True, rank=rank, world_size=2) for rank in range(2)]
    assert sorted(n for some in ranks for n in some) == sorted(expected)


@pytest.mark.parametrize("shuffle", [True, "global"])
def test_a_slice_resumes_and_refuses_the_state_of_another(pets, shuffle):
    def loader(split):
        return Loader(TFDS(pets, split), 4, shuffle=shuffle, shuffle_buffer=8)

    with loader("train[5:45]+test") as first:
        steps = [(batch["id"].tolist(), first.state_dict()) for batch in first]
    with loader("train[5:45]+test") as second:
        second.load_state_dict(steps[3][1])
        assert [batch["id"].tolist() for batch in second] == [some for some, _ in steps[4:]]
    with pytest.raises(ValueError, match="chosen records"), loader("train[6:46]+test") as other:
        other.load_state_dict(steps[3][1])
        list(other)


def test_other_sources_can_stand_on_it(pets):
    few = Subset(TFDS(pets, "train[10:]"), [0, 5])
    batch = next(iter(Loader(Mix([few, TFDS(pets, "test")], [1, 1]), 4)))
    assert sorted(batch["id"].tolist()) == [10, 15, 50, 51] and batch["image"].shape == (4, 4, 6, 3)


def test_a_mix_never_falls_back_to_undecoded_columns(pets, tmp_path):
    for other in (TFDS(write_episodes(tmp_path / "robot"), "val"), pets / "pets-test"):
        with pytest.raises(ValueError, match="different columns, so features="):
            list(Loader(Mix([TFDS(pets, "test"), other], [1, 1]), 4))


def test_a_subset_of_it_stays_decoded_in_another_process(pets):
    copy = pickle.loads(pickle.dumps(RandomAccess(Subset(TFDS(pets, "test"), [3]))))
    assert copy[0]["image"].tolist() == pet_image(53).tolist()


def test_the_metadata_of_another_library_is_passed_over_in_silence(tmp_path, caplog):
    (tmp_path / "dataset_info.json").write_text('{"splits": {"train": {}}}')
    assert ids(write_file(tmp_path / "a.tfrecord", numbered(2))) == [0, 1]
    assert not caplog.text


@pytest.mark.parametrize("split", ["test", "all", "train[-3:]+test"])
def test_random_access_survives_pickling_a_newer_version_and_a_chdir(pets, split, monkeypatch):
    monkeypatch.chdir(pets.parents[1])
    pickled = pickle.dumps(RandomAccess(TFDS("pets", split)))
    write_pets(pets.with_name("2.0.0"), first=100)
    monkeypatch.chdir(pets)
    assert pickle.loads(pickled)[-1]["image"].tolist() == pet_image(59).tolist()


def test_names_configs_and_versions(tmp_path, monkeypatch):
    folders = ["a/1.9.0", "a/1.9.2", "a/1.10.0", "b/x/1.0.0", "b/y/1.0.0", "c/only/0.1.0"]
    for first, folder in enumerate(folders):
        write_pets(tmp_path / "tensorflow_datasets" / folder, [1], [], first)
    root = tmp_path / "tensorflow_datasets"
    (root / "a/2.0.0").mkdir()
    write_pets(root / "a/3.0.0.incompleteX1", [1], [])

    def found(name, **options):
        return folders[ids(TFDS(name, "train", **options))[0]]

    assert found("a", data_dir=root) == found(root / "a") == found(f"{root}/a/") == "a/1.10.0"
    assert found("a:1.9.*", data_dir=root) == found(f"{root}/a:*.9.*") == "a/1.9.2"
    assert found("a:1.9.0", data_dir=root) == found(root / "a/1.9.0") == "a/1.9.0"
    assert found("b/y:1.0.0", data_dir=root) == "b/y/1.0.0"
    assert found("c", data_dir=root) == "c/only/0.1.0"
    for name, cause in [
        ("a:2.0.0", "no prepared version 2.0.0; it holds: 1.9.0, 1.9.2, 1.10.0"),
        ("b", "no default config; add one of these to the name: x, y"),
        ("b/z", "No prepared TFDS data set.*holds x/, y/"),
        ("d", "holds a/, b/, c/"),
    ]:
        with pytest.raises(FileNotFoundError, match=cause):
            found(name, data_dir=root)
    (root / "b/.config").mkdir()
    (root / "b/.config/metadata.json").write_text('{"default_config_name": "y"}')
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("TFDS_DATA_DIR", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "b").mkdir()  # such as the builder's code
    assert found("b") == "b/y/1.0.0"
    (root / "b/.config/metadata.json").write_text('{"default_config_name": "z"}')
    with pytest.raises(FileNotFoundError, match="lacks its default config, 'z'.*x, y"):
        found("b")
    monkeypatch.setenv("TFDS_DATA_DIR", str(root / "b"))
    assert found("x") == "b/x/1.0.0"


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        ("val", "no split 'val'"),
        ("train[:51]", "past the 50 records"),
        ("train[4shard]", "past the 4 shards"),
        ("train[:1%]", "selects no records"),
    ],
)
def test_a_split_that_is_not_there_says_what_is(pets, split, cause):
    with pytest.raises(
        ValueError, match=rf"{cause}.*'train' \(50 records\), 'test' \(10 records\)"
    ):
        ids(TFDS(pets, split))


@pytest.mark.parametrize(
    "split", ["", "train+", "train[:]", "train[5]", "train[:101%]", "all[:5]", "a b", "a[1:2]b"]
)
def test_a_malformed_split_is_refused_at_once(split):
    with pytest.raises(ValueError, match="split|slice"):
        TFDS("anything", split)


@pytest.mark.parametrize(
    ("stored", "shown"), [("array_record", "ArrayRecord"), ("parquet", "Parquet")]
)
def test_another_format_is_named(tmp_path, stored, shown):
    source = TFDS(write_pets(tmp_path / "1.0.0", fileFormat=stored), "test")
    assert source.splits["test"] == 10
    with pytest.raises(ValueError, match=f"stored as {shown}.*file_format"):
        ids(source)
    write_pets(tmp_path / "1.0.0", fileFormat=stored, alternativeFileFormats=["tfrecord"])
    assert len(ids(TFDS(tmp_path, "test"))) == 10


def test_only_the_shards_that_are_read_must_be_there(pets):
    (pets / "pets-train.tfrecord-00002-of-00004").unlink()
    assert ids(TFDS(pets, "train[:20]+test")) == [*range(20), *range(50, 60)]
    with pytest.raises(FileNotFoundError, match="1 of 4 shards missing.*00002-of-00004"):
        ids(TFDS(pets, "train"))


@pytest.mark.parametrize("lengths", [[3, 6], [5, 6], [5, 5], [0, 10], [4, 5], [4, 7], [4, 2**40]])
@pytest.mark.parametrize("split", ["test", "test[1:]"])
@pytest.mark.parametrize("options", [{}, {"shuffle": "global"}, {"world_size": 3}], ids=str)
def test_a_wrong_count_is_an_error(pets, lengths, split, options):
    edit_split(pets, 1, shardLengths=lengths)
    with pytest.raises(DataError, match="dataset_info.json.*(shardLengths|bytes)"):
        for rank in range(options.get("world_size", 1)):
            ids(TFDS(pets, split), 1, remainder="pad", rank=rank, **{"world_size": 1} | options)


@pytest.mark.usefixtures("_no_scans")
@pytest.mark.parametrize(
    "template",
    ["{SPLIT}.{SHARD_INDEX}.{NUM_SHARDS}.tfrecord", "x-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"],
)
def test_a_template_names_the_shards_for_a_plain_path_too(tmp_path, template):
    folder = write_pets(tmp_path, template=template)
    assert ids(TFDS(folder, "test")) == list(range(50, 60))
    assert open_files(folder / "*test.*").counts().tolist() == [4, 6]


def test_a_template_may_have_folders_but_cannot_leave_its_own(tmp_path):
    folder = write_pets(tmp_path, template="{SPLIT}/{SHARD_INDEX}")
    assert ids(TFDS(folder, "test")) == list(range(50, 60))
    for template, cause in [
        ("../{SHARD_INDEX}", "must lie in its folder"),
        ("/{SHARD_INDEX}", "must lie in its folder"),
        ("{SPLIT}", "gives 4 shards one name"),
        ("{OTHER}{SHARD_INDEX}", "unknown '{OTHER}'"),
    ]:
        edit_split(folder, filepathTemplate=template)
        with pytest.raises(DataError, match=f"dataset_info.json: .*{cause}"):
            ids(TFDS(folder, "train"))


@pytest.mark.usefixtures("_no_scans")
def test_num_bytes_may_be_the_size_of_the_files(pets):
    files = sorted(pets.glob("pets-test*"))
    edit_split(pets, 1, numBytes=str(sum(file.stat().st_size for file in files)))
    assert open_files(files).counts().tolist() == [4, 6]
    os.truncate(files[1], 0)
    with pytest.raises(DataError, match="record 0.*dataset_info.json counts"):
        ids(files)


def test_snake_case_bare_numbers_and_old_fields(pets):
    splits = [
        {"name": "test", "shard_lengths": [4, 6], "numShards": "9"},
        {"name": "train", "numShards": "4", "statistics": {"numExamples": "50"}},
    ]
    (pets / "dataset_info.json").write_text(json.dumps({"name": "pets", "splits": splits}))
    assert TFDS(pets, "all").splits == {"test": 10, "train": 50}
    assert ids(TFDS(pets, "test")) == list(range(50, 60))
    assert ids(TFDS(pets, "all")) == [*range(50, 60), *range(50)]


def test_shards_that_old_metadata_does_not_count_are_scanned(pets):
    def old(**fields):
        splits = [{"name": "train", **fields}, {"name": "absent", "numShards": "1"}]
        (pets / "dataset_info.json").write_text(json.dumps({"name": "pets", "splits": splits}))
        return TFDS(pets, "train[20%:60%]+train[3shard]")

    expected = [*range(10, 30), *range(37, 50)]
    assert ids(old(numShards="4")) == expected
    assert ids(old(numShards="4", statistics={"numExamples": "50"})) == expected
    assert prefetchd.verify(pets, split="train").records == 50
    with pytest.raises(DataError, match="json: it counts 51 records in 'train', whose .* hold 50"):
        ids(old(numShards="4", statistics={"numExamples": "51"}))
    with pytest.raises(FileNotFoundError, match="pets-absent.tfrecord-00000-of-00001"):
        ids(TFDS(pets, "absent"))
    with pytest.raises(ValueError, match="lists no shards of 'train'"):
        ids(old(statistics={"numExamples": "50"}))
    with pytest.raises(DataError, match="over 100,000 uncounted shards"):
        ids(old(numShards="100001"))


def test_shard_numbers_widen_with_their_count(pets):
    edit_split(pets, shardLengths=[1] * 100_000)
    with pytest.raises(FileNotFoundError, match="pets-train.tfrecord-000007-of-100000"):
        ids(TFDS(pets, "train[7:8]"))
