"""Arguments, sources and batches."""

import logging
import os
import pickle
import threading
import time

import numpy as np
import pytest

import prefetchd
from prefetchd import FeatureList, Files, Fixed, Key, Loader, Mix, Padded, Ragged, Raw, Slices
from prefetchd.pipeline.options import STRATEGIES
from tests.pipeline.helpers import IDS, TOKENS, batches, flat, ids_of, loader, record, shards
from tests.support import COMPRESSIONS, comparable, framed, on_path


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_unshuffled_order_is_files_then_records(tmp_path, strategy, compression):
    paths = shards(tmp_path, [5, 0, 1, 14], compression)
    epoch = [list(range(start, min(20, start + 8))) for start in (0, 8, 16)]
    assert batches(paths, 8, strategy=strategy, epochs=2) == epoch * 2


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_speed_options_and_the_portable_path_never_change_a_batch(tmp_path, shuffle):
    paths = shards(tmp_path, [3000, 1, 2000])
    features = {**TOKENS, "ragged": Ragged("int16", key="tokens"), "key": Key()}

    def run(**speed):
        options = {"shuffle": shuffle, "shuffle_buffer": 700, "features": features, **speed}
        return [comparable(batch) for batch in loader(paths, 33, **options)]

    expected = run(strategy="serial")
    assert run(strategy="memory_queue") == run(workers=5) == run(memory="450kB") == expected
    with on_path("portable"):
        assert run() == expected


def test_remainders(tmp_path, path_kind):
    paths = shards(tmp_path, [10])
    assert batches(paths, 4, remainder="drop") == [[0, 1, 2, 3], [4, 5, 6, 7]]
    first, _, last = loader(paths, 4, remainder="pad", features=TOKENS)
    assert first["valid"].all() and last["valid"].tolist() == [True, True, False, False]
    assert last["id"].tolist() == [8, 9, 0, 0] and last["tokens_length"][2:].tolist() == [0, 0]


def test_the_last_two_steps_share_rather_than_leave_a_rank_empty(tmp_path):
    paths = shards(tmp_path, [17])
    sizes = [list(map(len, batches(paths, 4, rank=rank, world_size=2))) for rank in (0, 1)]
    assert sizes == [[4, 2, 3], [4, 2, 2]]


def test_len_counts_a_whole_for(tmp_path):
    paths = shards(tmp_path, [10, 11], "gzip")
    assert len(loader(paths, 4, epochs=3)) == 18
    assert len(loader(paths, 4, remainder="drop", rank=1, world_size=2)) == 2
    endless = loader(paths, 4, epochs=None)
    assert endless.steps_per_epoch == 6 and endless
    with pytest.raises(TypeError, match="endless"):
        len(endless)


def test_no_records_is_no_batches_and_never_a_hang(tmp_path):
    paths = shards(tmp_path, [0, 0])
    assert list(Loader(paths, 4, epochs=10**9, shuffle=True)) == []
    assert batches(paths, 4, shuffle="global", rank=1, world_size=2) == []
    with pytest.raises(ValueError, match="no batch"):
        batches(shards(tmp_path / "few", [3]), 4, remainder="drop", epochs=None)


def test_features_are_inferred_when_not_given(tmp_path):
    with Loader(shards(tmp_path, [9]), 4) as opened:
        assert opened.features == {"id": Fixed("int64"), "tokens": Ragged("int64")}
        assert set(next(iter(opened))) == {"id", "tokens", "tokens_offsets"}


def test_a_misspelt_optional_key_is_pointed_out(tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "prefetchd"):
        assert Loader(shards(tmp_path, [3]), 4, features={"tokns": Padded("int64")}).features
    assert "no plain feature named 'tokns'" in caplog.text
    assert "did you mean 'tokens'" in caplog.text


def test_a_plain_feature_read_as_an_optional_list_is_pointed_out(tmp_path, caplog):
    features = {"id": FeatureList(Fixed("int64"), allow_missing=True)}
    assert Loader(shards(tmp_path, [3]), 4, features=features).features
    assert "no feature list named 'id'" in caplog.text and "it is a plain feature" in caplog.text


@pytest.mark.parametrize("side", [8, 160])  # parsed from blocks, and read straight into the batch
def test_a_held_batch_or_view_never_changes(tmp_path, side):
    with prefetchd.Writer(tmp_path / "a.tfrecord") as writer:
        for number in range(240):
            writer.write({"id": number, "image": bytes([number]) * (side * side * 3)})
    features = {**IDS, "image": Raw("uint8", (side, side, 3))}
    held = []
    with Loader(tmp_path, 8, features=features, shuffle=True, epochs=3) as opened:
        for step, batch in enumerate(opened):
            assert type(batch) is dict
            assert all(a.flags.writeable and a.flags.c_contiguous for a in batch.values())
            if step % 4:
                batch["image"][:] = 255
            else:
                held.append((batch["id"][3], batch["image"][3, ::2]))
    assert len(held) == 23 and all((view == number).all() for number, view in held)


def test_slices_give_rows_as_they_were():
    pixels = np.random.default_rng(0).random((10, 2, 3))
    found = list(Loader(Slices({"x": pixels, "id": np.arange(10)}), 4, shuffle=True))
    assert sorted(flat(map(ids_of, found))) == list(range(10))
    assert all((batch["x"] == pixels[batch["id"]]).all() for batch in found)


def test_files_keep_their_labels_and_a_missing_one_raises_in_its_turn(tmp_path):
    paths = [tmp_path / f"{number}.bin" for number in range(40)]
    for number, path in enumerate(paths):
        path.write_bytes(bytes([number]) * number)
    source = Files(paths, {"label": range(40)})
    for batch in Loader(source, 7, shuffle=True):
        assert batch["data"].tolist() == [bytes([n]) * n for n in batch["label"].tolist()]
        assert batch["path"].tolist() == [str(paths[n]) for n in batch["label"]]
    found = []
    with Loader(source, 2) as opened, pytest.raises(FileNotFoundError, match="21.bin"):
        paths[21].unlink()
        for batch in opened:
            found += batch["label"].tolist()
    assert found == list(range(20))


def test_a_mix_takes_any_sources_and_passes_over_a_weight_of_zero(tmp_path):
    sources = [shards(tmp_path, [6]), Slices({"id": [100, 101]}), Slices({"id": [-1] * 4})]
    found = flat(batches(Mix(sources, [2, 1, 0]), 6, epochs=2))
    assert [n for n in found if n < 100] == [n % 6 for n in range(16)]
    assert [n for n in found if n >= 100] == [100, 101] * 4


def test_buckets_bring_padding_under_a_tenth(tmp_path):
    with prefetchd.Writer(tmp_path / "a.tfrecord") as writer:
        for number, length in enumerate(np.random.default_rng(0).integers(1, 513, 5000)):
            writer.write({"id": number, "tokens": np.ones(length, np.int64)})

    def run(**options):
        found = list(loader(tmp_path, 32, features=TOKENS, shuffle=True, **options))
        padding = 1 - sum(b["tokens"].sum() for b in found) / sum(b["tokens"].size for b in found)
        return padding, [batch["tokens"].shape[1] for batch in found]

    padding, widths = run(bucket_by="tokens")
    assert padding < 0.1 < 0.4 < run()[0]
    assert len(widths) == 157 and widths[:32] != sorted(widths[:32])


def test_a_pipe_streams_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[framed(*map(record, range(9)))]).start()
    with loader(pipe, 4) as opened:
        assert flat([ids_of(batch) for batch in opened]) == list(range(9))
        with pytest.raises(ValueError, match="only once"):
            iter(opened)


def test_making_a_loader_opens_nothing(tmp_path):
    missing = loader(tmp_path / "missing.tfrecord", 4)
    with pytest.raises(FileNotFoundError, match="missing.tfrecord"), missing:
        pass
    with pytest.raises(TypeError, match="state_dict"):
        pickle.dumps(missing)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"batch_size": 0}, ValueError),
        ({"batch_size": 2.0}, TypeError),
        ({"batch_size": True}, TypeError),
        ({"source": 3}, TypeError),
        ({"epochs": 0}, ValueError),
        ({"shuffle": "yes"}, ValueError),
        ({"shuffle_buffer": -1}, ValueError),
        ({"seed": None}, TypeError),
        ({"remainder": "wrap"}, ValueError),
        ({"transform": "module:function"}, TypeError),
        ({"max_skipped": -1}, ValueError),
        ({"rank": 2, "world_size": 2}, ValueError),
        ({"world_size": 2}, ValueError),
        ({"rank": "env"}, ValueError),
        ({"bucket_by": "id", "features": IDS}, ValueError),
        ({"strategy": "fast"}, ValueError),
        ({"workers": 0}, ValueError),
        ({"memory": "lots"}, ValueError),
        ({"compression": "zip"}, ValueError),
        ({"features": {"id": "int64"}}, TypeError),
        ({"features": {"valid": Fixed("int64")}, "remainder": "pad"}, ValueError),
    ],
)
def test_a_bad_argument_is_refused_by_name(options, error):
    with pytest.raises(error, match=next(iter(options))):
        Loader(**{"source": "unused", "batch_size": 4, **options})


def test_a_buffers_size_given_as_shuffle_is_pointed_to_shuffle_buffer():
    with pytest.raises(ValueError, match="goes in shuffle_buffer"):
        Loader("unused", 4, shuffle=1000)


def test_a_dataloaders_request_for_records_names_the_adapters():
    with pytest.raises(TypeError, match="transformers.Trainer.*TorchDataset"):
        Loader("unused", 4).__getitems__([0, 1])


def test_numpy_can_choose_among_loaders_without_reading_them(tmp_path):
    paths = shards(tmp_path, [8])
    with loader(paths, 4) as first, loader(paths, 2) as second:
        assert np.random.default_rng(0).choice([first, second], p=[0, 1]) is second
        assert (first.epoch, second.epoch) == (0, 0)


def test_a_transform_that_takes_no_rng_is_told_its_arguments(tmp_path):
    paths = shards(tmp_path, [8])
    with pytest.raises(TypeError, match=r"function of \(batch, rng\).*takes 1 positional"):
        list(loader(paths, 4, transform=lambda batch: batch))
    with pytest.raises(TypeError, match="^object of type 'int' has no len"):
        list(loader(paths, 4, transform=lambda batch, rng: len(1)))


def test_slices_of_a_ragged_batch_are_refused_with_the_cure(tmp_path):
    columns = prefetchd.read_columns(shards(tmp_path, [8]), {"id": Ragged("int64")})
    with pytest.raises(ValueError, match="'id' has its values end to end.*Padded"):
        Slices(columns)


def test_ranks_come_from_torchruns_variables_only_when_asked(tmp_path, monkeypatch):
    paths = shards(tmp_path, [8])
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert batches(paths, 4, rank="env") == [[4, 5, 6, 7]]
    with pytest.warns(UserWarning, match='rank="env"') as caught:
        assert len(Loader(paths, 4)) == 2
    assert caught[0].filename == __file__


def test_global_shuffle_refuses_compressed_files_with_the_cure(tmp_path):
    with pytest.raises(ValueError, match="prefetchd convert"):
        batches(shards(tmp_path, [8], "gzip"), 4, shuffle="global")


def test_transforms_run_at_once_and_come_in_order(tmp_path):
    meeting = threading.Barrier(3, timeout=30)

    def meet(batch, rng):
        meeting.wait()
        return batch

    assert flat(batches(shards(tmp_path, [12]), 2, transform=meet, workers=3)) == list(range(12))


def test_one_worker_never_transforms_beside_an_abandoned_for(tmp_path):
    running, is_abandoned, overlaps = threading.Lock(), threading.Event(), []

    def alone(batch, rng):
        overlaps.append(running.locked())
        with running:
            if ids_of(batch) == [2, 3] and not is_abandoned.is_set():
                is_abandoned.set()
                time.sleep(0.3)
        return batch

    with loader(shards(tmp_path, [8]), 2, transform=alone, workers=1) as opened:
        for _ in opened:
            assert is_abandoned.wait(30)
            break
        assert len(list(opened)) == 4
    assert not any(overlaps)


@pytest.mark.parametrize(
    ("transform", "error"),
    [
        (lambda batch, rng: None, TypeError),
        (lambda batch, rng: next(iter(())), RuntimeError),
        (lambda batch, rng: 1 / 0, ZeroDivisionError),
    ],
)
def test_a_failing_transform_never_looks_like_the_end(tmp_path, transform, error):
    stream = iter(loader(shards(tmp_path, [8]), 4, transform=transform))
    with pytest.raises(error):
        next(stream)
    with pytest.raises(RuntimeError, match="failed"):
        next(stream)


@pytest.mark.parametrize("shuffle", [False, True, "global"])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_rank_with_no_records_pads_endless_epochs(tmp_path, shuffle, is_mixed):
    paths = shards(tmp_path, [1, 1])
    source = Mix(paths, [1, 1]) if is_mixed else paths
    options = {"rank": 2, "world_size": 3, "remainder": "pad", "epochs": None}
    with loader(source, 4, shuffle=shuffle, **options) as opened:
        steps = iter(opened)
        assert [ids_of(next(steps)) for _ in range(20)] == [[]] * 20
        assert opened.epoch == 19


def test_a_transform_that_is_an_empty_container_still_runs(tmp_path):
    class Memo(dict):
        def __call__(self, batch, rng):
            return {"id": -batch["id"]}

    assert batches(shards(tmp_path, [3]), 3, transform=Memo()) == [[0, -1, -2]]
