"""A TFDS data set through the sidecar."""

import pytest

from prefetchd import TFDS, Loader
from prefetchd.sidecar import config
from tests.sidecar.harness import write_config
from tests.support import comparable
from tests.tfds import tensor, write_dataset, write_episodes, write_pets


def tfds_stream(name, split="train", **more):
    return {"source": {"type": "tfds", "name": name, "split": split, **more}, "batch_size": 2}


def test_batches_and_features_are_the_loaders(start, tmp_path):
    write_episodes(tmp_path / "sets/robot/1.0.0")
    features = {"x": tensor("float64", optional=True)}
    write_dataset(tmp_path / "sets/gaps/1.0.0", features, {"train": [[{}]]})
    splits = {"robot": "train[1:]+val", "gaps": "train"}
    sidecar = start({n: tfds_stream(n, split, data_dir="sets") for n, split in splits.items()})
    for name, split in splits.items():
        ours = Loader(TFDS(name, split, data_dir=tmp_path / "sets"), 2)
        with sidecar.ready().connect(name) as theirs, ours:
            assert [comparable(batch) for batch in theirs] == list(map(comparable, ours))
            assert theirs.features == ours.features


def test_a_name_is_looked_for_beside_the_config_and_then_in_the_data_dir(tmp_path, monkeypatch):
    write_pets(tmp_path / "pets/1.0.0", [1])
    write_pets(tmp_path / "elsewhere/pets/1.0.0", [2])
    write_pets(tmp_path / "elsewhere/more/1.0.0", [3])
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "elsewhere"))

    def records(*arguments, **more):
        path = write_config(tmp_path, {"train": tfds_stream(*arguments, **more)})
        return config.load(str(path)).streams["train"].options.source.splits["train"]

    assert [records("pets:1.0.0"), records("./pets"), records("more")] == [1, 1, 3]
    assert records("pets", data_dir="elsewhere") == 2
    with pytest.raises(config.ConfigError, match=r"streams.train.source: .*not a slice"):
        records("pets", "train[5]")
