"""Data sets that TFDS wrote, against the values that it decodes."""

import json

import numpy as np
import pytest

import prefetchd
from prefetchd import TFDS, Loader, RandomAccess, read_examples
from prefetchd.codec.specs import as_source

NAMES = ["legacy", "media", "robot", "sequences", "splits", "tensors", "text"]
JPEGS = ("jpeg", "steps/observation/image")
FAST_DCT_ERROR = 17


def expectations(shared, name):
    folder = shared / "tfds"
    with np.load(folder / f"{name}.expected.npz") as arrays:
        return json.loads((folder / f"{name}.expected.json").read_text()), dict(arrays)


def rows_of(batch, features):
    """Each record's values, without padding."""
    for row in range(len(batch["id"])):
        values = {}
        for name in features:
            if (offsets := batch.get(f"{name}_offsets")) is not None:
                values[name] = batch[name][offsets[row] : offsets[row + 1]]
            elif (lengths := batch.get(f"{name}_length")) is not None:
                values[name] = batch[name][row, : lengths[row]]
            else:
                values[name] = batch[name][row]
        yield values


def check_leaf(key, values, leaf, arrays):
    if "row_lengths" in leaf:
        for level, lengths in enumerate(leaf["row_lengths"]):
            assert values[f"{key}/ragged_row_lengths_{level}"].tolist() == lengths
        found = values[f"{key}/ragged_flat_values"].reshape(leaf["shape"])
    else:
        found = values[key]
    if "steps" in leaf:
        for step, expected in zip(found, leaf["steps"], strict=True):
            check_leaf(key, {key: step}, expected, arrays)
        return
    if "hex" in leaf:
        found = np.array(found, object)
        assert list(found.shape) == leaf["shape"], key
        assert [value.hex() for value in found.flat] == leaf["hex"], key
        return
    expected = arrays[leaf["npz"]]
    if key == "audio_lazy":
        assert found.startswith(b"RIFF") and found.endswith(expected.tobytes())
        return
    if found.dtype == object:  # steps whose shapes may differ
        if not len(found):
            assert not len(expected)
            return
        found = np.stack(list(found))
    assert (found.dtype.name, list(found.shape)) == (leaf["dtype"], leaf["shape"]), key
    if key in JPEGS:
        assert np.abs(found.astype(int) - expected).max() <= FAST_DCT_ERROR
    else:
        assert found.tobytes() == expected.tobytes(), key


@pytest.mark.parametrize("name", NAMES)
def test_values_are_those_of_tfds(shared, name, path_kind):
    expected, arrays = expectations(shared, name)
    for split, records in expected["splits"].items():
        source = TFDS(name, split, data_dir=shared / "tfds")
        assert source.splits[split] == len(records)
        with Loader(source, 3) as loader:
            features = loader.features
            batched = [row for batch in loader for row in rows_of(batch, features)]
        assert eval(as_source(features), exported()) == features
        for rows in (batched, RandomAccess(source)):
            assert len(rows) == len(records)
            for number, record in enumerate(records):
                values = rows[number]
                assert {name.split("/ragged_")[0] for name in features} == set(record)
                for key, leaf in record.items():
                    check_leaf(key, values, leaf, arrays)


def exported():
    return {name: getattr(prefetchd, name) for name in prefetchd.__all__}


def test_slices_are_those_of_tfds(shared, path_kind):
    for split, ids in expectations(shared, "splits")[0]["slices"].items():
        with Loader(TFDS(shared / "tfds/splits", split), 200) as loader:
            assert [batch["id"].tolist() for batch in loader] == [ids], split


def test_class_names(shared):
    def named(name):
        return {k: len(v) for k, v in TFDS(shared / "tfds" / name, "train").classes.items()}

    assert named("text") == {"label": 3, "meta/source": 2}
    assert named("sequences") == {"objects/label": 3}
    assert named("media") == {"mask": 3}
    assert named("legacy") == {"label": 2}


def test_a_robots_episodes(shared):
    folder = shared / "corpus/octo-models__octo"
    source = TFDS(folder, "train[1:3]")
    assert source.splits == {"train": 25, "val": 25}
    [batch], stored = Loader(source, 2), list(read_examples(folder))[2]
    steps = len(stored["steps/is_first"])
    assert batch["steps/action_length"][1] == steps
    assert batch["steps/action"][1, :steps].ravel().tolist() == stored["steps/action"].tolist()
    assert batch["steps/observation/image_0"].shape[2:] == (64, 64, 3)
    with pytest.raises(FileNotFoundError, match="bridge_dataset-val"):
        list(Loader(TFDS(folder, "val"), 2))


def test_an_old_data_set_with_no_features(shared):
    source = TFDS(shared / "corpus/google__trax", "validation")
    assert (source.splits, source.classes) == ({"train": 10, "validation": 10}, {})
    [batch] = Loader(source, 10)
    assert len(batch["question"]) == 10
