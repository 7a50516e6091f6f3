import numpy as np
import pytest

from prefetchd import Fixed, Loader, Mix, Writer
from prefetchd.codec import sortedness
from tests.commands import inspect

SORTED = np.arange(4000) // 200


def write(path, labels, compression=None, **options):
    with Writer(path, compression, **options) as writer:
        for number, label in enumerate(labels):
            writer.write({"n": number, "label": label, "version": 3})
    return writer.paths


def warnings_of(caplog, source, batch_size=32, **options):
    caplog.clear()
    with Loader(
        source, batch_size, **{"shuffle": True, "shuffle_buffer": 160, **options}
    ) as loader:
        for _ in range(2):
            for _ in loader:
                pass
    return caplog.messages


@pytest.mark.parametrize(
    ("labels", "written", "options"),
    [
        (SORTED, {}, {}),
        (SORTED // 10, {}, {}),
        (SORTED, {"compression": "gzip"}, {"remainder": "pad"}),
        (SORTED, {}, {"features": {"label": Fixed("int32", (1,))}}),
        (SORTED, {}, {"transform": lambda batch, rng: batch.pop("label").fill(0) or ()}),
        (SORTED, {}, {"rank": 1, "world_size": 2}),
        (np.arange(4000) // 100, {"shard_bytes": 6500}, {}),
        ([f"breed {label}" for label in SORTED], {}, {}),
    ],
)
def test_sorted_classes_get_one_warning(tmp_path, caplog, labels, written, options):
    paths = write(tmp_path / "t", labels, **written)
    [warning] = warnings_of(caplog, paths, **options)
    assert all(part in warning for part in ("'label'", 'shuffle="global"', "convert --shuffle"))
    assert inspect(paths).notes == [warning]


def test_a_mix_is_judged_by_its_batches(tmp_path, caplog):
    sources = [write(tmp_path / f"sorted{n}", SORTED + 20 * n) for n in range(2)]
    assert len(warnings_of(caplog, Mix(sources, [1, 1]))) == 1
    classes = [write(tmp_path / f"class{n}", [n] * 1000) for n in range(4)]
    assert not warnings_of(caplog, Mix(classes, [1, 1, 1, 5]))


@pytest.mark.parametrize(
    "options",
    [{"shuffle": False}, {"shuffle": "global"}, {"shuffle_buffer": None}, {"batch_size": 8}],
)
def test_other_shuffles_and_small_batches_get_none(tmp_path, caplog, options):
    assert not warnings_of(caplog, write(tmp_path / "t", SORTED), **options)


def test_shuffled_files_get_none(tmp_path, caplog):
    paths = write(tmp_path / "t", np.random.default_rng(0).permutation(SORTED))
    assert not inspect(paths).notes
    for seed in range(20):
        assert not warnings_of(caplog, paths, 16 << seed % 3, seed=seed)


def test_padding_is_no_class(tmp_path, caplog):
    paths = write(tmp_path / "t", 1 + np.arange(33) % 10)
    assert not warnings_of(caplog, paths, remainder="pad", epochs=20)


def test_few_batches_are_looked_at(tmp_path, caplog, monkeypatch):
    looks, count_classes = [], sortedness.count_classes
    monkeypatch.setattr(
        sortedness, "count_classes", lambda *args: looks.append(1) or count_classes(*args)
    )
    assert not warnings_of(caplog, write(tmp_path / "t", np.arange(4096) % 7), 16, epochs=8)
    assert len(looks) == 16 + 8 * 8  # of 4,096
