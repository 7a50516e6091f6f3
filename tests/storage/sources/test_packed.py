"""`Packed`, against the model in `tests/packed.py`."""

import json
import logging
import pickle
import random

import numpy as np
import pytest

from prefetchd import (
    DataError,
    Fixed,
    Loader,
    Mix,
    Packed,
    Ragged,
    RandomAccess,
    Slices,
    Subset,
    read_columns,
)
from prefetchd.order import packing
from prefetchd.storage.filesystems.base import File
from prefetchd.storage.sources import packed_layouts, rows
from tests.packed import (
    COLUMNS,
    documents,
    expected,
    model,
    one_batch,
    read,
    rows_of,
    run,
    stored,
)
from tests.pipeline.helpers import flat
from tests.support import (
    example,
    field,
    flipped,
    floats,
    ints,
    offsets_of,
    on_path,
    steps,
    strings,
    varint,
    write,
    write_file,
)


@pytest.fixture
def small_steps(monkeypatch):
    """So that a few records cross every edge."""
    monkeypatch.setattr(packing, "MOST_GROUP_ROWS", 3)
    monkeypatch.setattr(packing, "_RECORDS_AT_ONCE", 8)
    monkeypatch.setattr(packed_layouts, "_BRIDGED_RECORDS", 2)
    monkeypatch.setattr("prefetchd.storage.sources.lengths._MOST_KEPT_RECORDS", 0)
    monkeypatch.setattr(rows, "_PIECES_AT_ONCE", 12)


def test_rows_are_frozen(tmp_path, path_kind):
    path = stored(tmp_path / "a", documents([3, 0, 6, 1, 2, 1]))
    batch, _ = one_batch(Packed(path, "tokens", 4))
    assert {name: (column.dtype.name, column.tolist()) for name, column in batch.items()} == {
        "tokens": ("int64", [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12], [13, 0, 0, 0]]),
        "segment_ids": ("int32", [[1, 1, 1, 2], [1, 1, 1, 1], [1, 2, 3, 3], [1, 0, 0, 0]]),
        "positions": ("int32", [[0, 1, 2, 0], [0, 1, 2, 3], [0, 0, 0, 1], [0, 0, 0, 0]]),
    }
    batch, _ = one_batch(Packed(path, "tokens", 4, whole=True, truncate=True))
    assert batch["tokens"].tolist() == [[1, 2, 3, 10], [4, 5, 6, 7], [11, 12, 13, 0]]


@pytest.mark.parametrize(
    ("whole", "layout", "first_values"),
    [(False, "joined", [5, 9, 105, 1, 101, 113]), (True, "whole", [5, 11, 105, 1, 101, 113])],
)
def test_a_saved_state_resumes_in_every_release(tmp_path, whole, layout, first_values):
    state = {
        "version": 1,
        "order": 1,
        "data": f"8 rows of 4 from {layout} records (e7e8afa2ae9f65f8) of "
        "2 files, 436 bytes, content 6b4b7c84f3c2bf47",
        "seed": 1,
        "shuffle": True,
        "shuffle_buffer": None,
        "bucket_by": None,
        "epoch": 0,
        "first_epoch": 0,
        "stints": [[1, 2, "keep", 1]],
        "mark": [],
        "window": 305040,
    }
    paths = [stored(tmp_path / str(n), documents([3, 1, 6, 0, 2, 4], 1 + 100 * n)) for n in (0, 1)]
    source = Packed(paths, "tokens", 4, whole=whole, truncate=True)
    assert json.loads(run(source, 2, shuffle=True, seed=1)[1][0])["window"] == state["window"]
    rest = read(source, batch_size=2, state=json.dumps(state), shuffle=True, seed=1)
    assert [values[0] for values, _, _ in rest] == first_values


@pytest.mark.parametrize("seed", range(12))
def test_every_value_comes_once_repeatably_in_step_and_across_resumes(tmp_path, small_steps, seed):
    rng = random.Random(seed)
    length, whole, shuffle = rng.choice([1, 5, 16]), seed % 2, [False, True, "global"][seed % 3]
    compression = None if shuffle == "global" else rng.choice([None, "gzip"])
    sizes = [0, 0, 1, 2, 3, length // 2, length, length + 1, 4 * length]
    files, first = [], 1
    for count in rng.sample([0, 1, 9, 40], 3):
        files.append(documents(rng.choices(sizes, k=count), first))
        first += 10_000
    source = [stored(tmp_path / str(n), docs, compression) for n, docs in enumerate(files)]
    if rng.random() < 0.4:
        masks = [[rng.random() < 0.8 for _ in docs] for docs in files]
        source = Subset(source, flat(masks))
        files = [[d for d, kept in zip(*pair) if kept] for pair in zip(files, masks)]  # noqa: B905
    source = Packed(source, "tokens", length, whole=whole, truncate=True)
    wanted = flat(expected(docs, length, whole) for docs in files)
    if rng.random() < 0.4:
        numbers = sorted(rng.choices(range(len(wanted)), k=len(wanted) // 2 + 6))
        source, wanted = Subset(source, numbers), [wanted[number] for number in numbers]
    order = {"shuffle": shuffle, "seed": seed, "shuffle_buffer": 7, "remainder": "pad"}
    world, size = rng.randint(1, 3), rng.randint(1, 4)

    ranks = [run(source, size, rank=r, world_size=world, **order) for r in range(world)]
    found = flat(flat(batches for batches, _ in ranks))
    assert sorted(found) == sorted(wanted) and (shuffle or found == wanted)
    batches, states = ranks[0]
    assert all(others == states for _, others in ranks)
    with on_path("portable"):
        assert run(source, size, rank=0, world_size=world, workers=1, **order) == ranks[0]

    step = rng.randrange(len(states))
    with on_path(rng.choice(["native", "portable"])):
        again, _ = run(source, size, states[step], rank=0, world_size=world, **order)
        assert again == batches[step + 1 :]
        rest = [run(source, 3, states[step], rank=r, world_size=2, **order)[0] for r in range(2)]
    before = flat(flat(batches[: step + 1] for batches, _ in ranks))
    assert sorted(before + flat(flat(rest))) == sorted(wanted) and len(rest[0]) == len(rest[1])


@pytest.mark.parametrize("whole", [False, True])
def test_rows_span_the_blocks_of_a_large_file(tmp_path, whole):
    lengths = np.random.default_rng(0).lognormal(np.log(60), 1.2, 4000).astype(int)
    docs = np.split(np.arange(1, lengths.sum() + 1), lengths.cumsum()[:-1])
    write(tmp_path / "a.tfrecord", ({"tokens": doc} for doc in docs))
    source = Packed(tmp_path / "a.tfrecord", "tokens", 512, whole=whole, truncate=True)
    found = []
    for rank in range(2):
        with Loader(source, 8, memory="1MB", rank=rank, world_size=2) as loader:
            found += [batch["tokens"] for batch in loader]
    wanted = [flat(row) for row in model([doc.tolist() for doc in docs], 512, whole)]
    assert np.concatenate(found).tolist() == [row + [0] * (512 - len(row)) for row in wanted]


def test_each_feature_is_packed_in_its_own_dtype(tmp_path, path_kind):
    docs = documents([3, 0, 4])
    payloads = [
        example(
            tokens=ints(*doc),
            signed=ints(*(-v for v in doc)),
            mask=ints(*(v % 2 for v in doc)),
            weight=floats(*(v / 2 for v in doc)),
            words=strings(*(b"w" * v for v in doc)),
        )
        for doc in docs
    ]
    values = np.array([[1, 2, 3, 4], [5, 6, 7, 0]])
    wanted = {
        "tokens": (Ragged("uint16"), values),
        "again": (Ragged("int32", key="tokens"), values),
        "signed": (Ragged("int8"), -values),
        "bits": (Ragged("uint64", key="signed", wrap=True), (-values).view(np.uint64)),
        "mask": (Ragged("bool"), values % 2),
        "weight": (Ragged("float32"), values / 2),
        "half": (Ragged("float16", key="weight"), values / 2),
        "double": (Ragged("float64", key="weight"), values / 2),
        "words": (Ragged("bytes"), [[b"w" * v for v in row] for row in values]),
    }
    source = Packed(write_file(tmp_path / "a", payloads), "tokens", 4)
    for names in (wanted, ["weight"]):
        batch, _ = one_batch(source, features={name: wanted[name][0] for name in names})
        assert list(batch) == [*names, "segment_ids", "positions"]
        for name in names:
            spec, column = wanted[name]
            assert batch[name].dtype == (object if name == "words" else spec.dtype)
            assert batch[name].tolist() == np.array(column, batch[name].dtype).tolist()


def test_by_default_the_key_alone_comes_as_it_was_written(tmp_path):
    records = [{"ids": np.arange(n, dtype=np.uint16), "w": [0.5] * n} for n in (1, 2, 3)]
    write(path := tmp_path / "a.tfrecord", records)
    for key, dtype in (("ids", "uint16"), ("w", "float32")):
        with Loader(Packed(path, key, 6), 1) as loader:
            assert loader.features == {key: Ragged(dtype)}
            assert next(iter(loader))[key].dtype == dtype


def test_values_in_an_unusual_layout_are_packed_too(tmp_path, path_kind):
    unpacked = field(3, b"".join(b"\x08" + varint(value) for value in (3, 4, 5)))
    path = write_file(tmp_path / "a", [example(tokens=ints(1, 2)), example(tokens=unpacked)])
    assert read(Packed(path, "tokens", 3)) == expected(documents([2, 3]), 3)


@pytest.mark.parametrize(
    ("tokens", "other", "dtype", "cause"),
    [
        (4, ints(1, 1, 1), "int64", "it holds 3 values, but 'tokens' holds 4"),
        (0, ints(1), "int64", "it holds 1 values, but 'tokens' holds 0"),
        (4, floats(1, 1, 1, 1), "int64", "it holds float32 values, but its spec needs int64"),
        (4, ints(1, 1, 1, 2**31), "int32", "the value 2147483648 does not fit int32"),
        (4, ints(1, 1, 1, -1), "uint64", "the value -1 does not fit uint64"),
        (4, ints(1, 1, 1, 256), "uint8", "the value 256 does not fit uint8"),
        (4, ints(1, 1, 1, 2), "bool", "the value 2 does not fit bool"),
    ],
)
def test_a_record_that_does_not_fit_is_padding_in_all_its_rows(
    tmp_path, path_kind, tokens, other, dtype, cause
):
    docs = documents([2, tokens, 2])
    others = [ints(1, 1), other, ints(1, 1)]
    payloads = [example(tokens=ints(*d), other=o) for d, o in zip(docs, others, strict=True)]
    source = Packed(path := write_file(tmp_path / "a", payloads), "tokens", 3)
    features = {"tokens": Ragged("int64"), "other": Ragged(dtype)}
    with pytest.raises(DataError, match=cause) as raised:
        read(source, features=features)
    assert (raised.value.path, raised.value.record, raised.value.feature) == (str(path), 1, "other")
    batch, skipped = one_batch(source, features=features, max_skipped=1)
    assert rows_of(batch) == expected(docs, 3, lost=docs[1]) and skipped == 1
    assert (batch["other"] == (batch["tokens"] > 0)).all()


@pytest.fixture
def rot(monkeypatch):
    """Damages a record as a disk would: the file's version stays, so it is not counted again."""
    real = File.__init__
    monkeypatch.setattr(File, "__init__", lambda *arguments: real(*arguments[:-1], "the same"))

    def damage(path, docs, record):
        end = offsets_of([example(tokens=ints(*doc)) for doc in docs])[record + 1]
        path.write_bytes(flipped(path.read_bytes(), end - 5))

    return damage


@pytest.mark.parametrize("shuffle", [False, True, "global"])
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("is_counted_first", [False, True])
def test_a_damaged_record_is_one_skip_in_each_epoch(
    tmp_path, rot, shuffle, whole, is_counted_first
):
    # The damage lies beyond the bytes at either end by which a file is known.
    docs = documents([500, 2, 40, 0, 3, 500], first=1 << 60)
    source = Packed(path := stored(tmp_path / "a", docs), "tokens", 16, whole=whole, truncate=True)
    if is_counted_first:
        read(source, batch_size=1000, shuffle=shuffle)
    rot(path, docs, 2)
    left = docs if is_counted_first else docs[:2] + docs[3:]
    wanted = sorted(expected(left, 16, whole, lost=docs[2]))
    with Loader(source, 3, shuffle=shuffle, max_skipped=1) as loader:
        for epoch in range(2):
            assert sorted(flat(map(rows_of, loader))) == wanted
            assert loader.stats()["skipped"] == epoch + 1
    with pytest.raises(DataError) as raised:
        read(source, batch_size=50, shuffle=shuffle)
    assert (raised.value.path, raised.value.record) == (str(path), 2)


def test_a_record_without_the_key_is_empty_and_says_so(tmp_path, caplog):
    payloads = [example(tokens=ints(1, 2)), example(other=ints(9)), example(tokens=ints(3))]
    path = write_file(tmp_path / "a", payloads)
    assert read(Packed(path, "tokens", 2)) == expected(documents([2, 1]), 2)
    assert "1 of the 3 records have no feature 'tokens'" in caplog.text
    assert f"the first is record 1 of {path}" in caplog.text
    with pytest.raises(DataError, match="did you mean 'tokens'"):
        read(Packed(path, "token", 2))
    empty = write_file(tmp_path / "b", [example(tokens=ints()), example(other=ints(9))])
    assert read(Packed(empty, "tokens", 2)) == read(Packed(empty, "tokens", 2, whole=True)) == []


def test_a_longer_record_is_refused_on_opening_or_cut_with_a_warning(tmp_path, caplog):
    paths = [
        stored(tmp_path / "a", documents([4])),
        stored(tmp_path / "b", documents([9, 4, 5, 7])),
    ]
    source = Subset(paths, [0, 2, 3, 4])
    with pytest.raises(DataError, match=r"holds 5 values.* longest record holds 7") as raised:
        len(Loader(Packed(source, "tokens", 4, whole=True), 1))
    assert (raised.value.path, raised.value.record) == (str(paths[1]), 2)
    with caplog.at_level(logging.WARNING):
        read(Packed(source, "tokens", 7, whole=True, truncate=True))
        assert not caplog.text
        read(Packed(source, "tokens", 4, whole=True, truncate=True))
    assert "leaves out 4 of the 20 values of 'tokens', from the ends of 2 records" in caplog.text
    assert f"the first is record 2 of {paths[1]}" in caplog.text


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_a_mix_draws_rows_in_proportion(tmp_path, shuffle):
    web, code = documents([5] * 24), documents([3, 1] * 5, first=1000)
    joined = Packed(stored(tmp_path / "web", web), "tokens", 4)
    whole = Packed(stored(tmp_path / "code", code), "tokens", 4, whole=True)
    mix = Mix([joined, whole], [3, 1], epoch_size=40)
    batches, states = run(mix, shuffle=shuffle)
    assert sorted(flat(batches)) == sorted(expected(web, 4) + 2 * expected(code, 4, whole=True))
    assert run(mix, state=states[3], shuffle=shuffle)[0] == batches[4:]


def test_the_sources_of_a_mix_may_have_other_keys(tmp_path, path_kind):
    web, code = documents([5, 3]), documents([2, 6], first=100)
    payloads = [example(ids=ints(*doc), tokens=ints(*[7] * len(doc))) for doc in code]
    paths = stored(tmp_path / "web", web), write_file(tmp_path / "code", payloads)
    sources = [Packed(paths[0], "tokens", 4), Packed(paths[1], "ids", 4)]
    found = read(Mix(sources, [1, 1], keys=[{}, {"tokens": "ids"}]))
    assert sorted(found) == expected(web, 4) + expected(code, 4)
    with pytest.raises(DataError, match=r"web, record 0.*no such feature; its keys are 'tokens'"):
        read(Mix(sources[::-1], [1, 1]))


def test_read_columns_gives_all_the_rows(tmp_path, path_kind):
    docs = documents([3, 50, 0, 2])
    source = Packed(stored(tmp_path / "a", docs), "tokens", 8)
    assert rows_of(read_columns(source)) == expected(docs, 8)
    none = read_columns(Subset(source, []))
    assert {name: column.shape for name, column in none.items()} == dict.fromkeys(COLUMNS, (0, 8))


def test_random_access_gives_any_row_and_can_be_pickled(tmp_path, path_kind):
    docs = documents([3, 50, 0, 2])
    data = RandomAccess(Packed(stored(tmp_path / "a", docs), "tokens", 8))
    items = pickle.loads(pickle.dumps(data)).__getitems__([6, 0, 3, 0])
    found = [tuple(tuple(item[name].tolist()) for name in COLUMNS) for item in items]
    assert len(data) == 7 and found == [expected(docs, 8)[row] for row in (6, 0, 3, 0)]


def test_a_state_of_other_rows_is_refused(tmp_path):
    path = stored(tmp_path / "a", documents([3, 5] * 4))
    state = run(Packed(path, "tokens", 8), 1)[1][0]
    for other in (Packed(path, "tokens", 9), Packed(path, "tokens", 8, whole=True)):
        with pytest.raises(ValueError, match="4 rows of 8 from joined records"):
            run(other, 1, state)


def test_misuse_is_refused_with_advice(tmp_path):
    payload = example({"list": steps(ints(1))}, tokens=ints(1, 2), text=strings(b"ab"))
    source = Packed(path := write_file(tmp_path / "a", [payload]), "tokens", 4)
    for error, text, call in [
        (TypeError, "not Slices", lambda: Packed(Slices({"a": np.ones(3)}), "a", 4)),
        (TypeError, "not Packed", lambda: Packed(source, "tokens", 4)),
        (ValueError, "length", lambda: Packed(path, "tokens", 0)),
        (TypeError, "length", lambda: Packed(path, "tokens", 2.5)),
        (TypeError, "whole must be", lambda: Packed(path, "tokens", 4, whole="no")),
        (TypeError, "needs Ragged", lambda: read(source, features={"tokens": Fixed("int64")})),
        (ValueError, "adds a column", lambda: read(source, features={"positions": Ragged("int8")})),
        (ValueError, "is a feature list", lambda: read(Packed(path, "list", 4))),
        (ValueError, "bytes or text; write a copy", lambda: read(Packed(path, "text", 4))),
    ]:
        with pytest.raises(error, match=text):
            call()


@pytest.mark.parametrize("features", [None, {"tokens": Fixed("int64", (4,))}])
def test_a_mix_names_the_source_that_is_not_packed_alike(tmp_path, features):
    source = Packed(path := stored(tmp_path / "a", documents([4, 4])), "tokens", 4)
    with pytest.raises(ValueError, match="source 2 of the Mix is Packed, but source 1 is not"):
        read(Mix([path, path, Subset(source, [0])], [0, 1, 1]), features=features)
    with pytest.raises(ValueError, match="rows of 4 values, but source 1 has rows of 5"):
        read(Mix([source, Packed(path, "tokens", 5)], [1, 1]), features=features)


def test_memory_must_hold_the_records_of_a_group(tmp_path):
    """They weigh far more than their rows if they have a large feature that is not read."""
    docs, image = documents([3, 1, 2, 2] * 64), strings(bytes(40_000))
    path = write_file(tmp_path / "a", [example(tokens=ints(*doc), image=image) for doc in docs])
    assert read(Packed(path, "tokens", 4), memory="6MB") == expected(docs, 4)
    whole = Packed(path, "tokens", 4, whole=True)
    with pytest.raises(ValueError, match=r"10\.\d MB of records that are being packed") as raised:
        read(whole, memory="6MB")
    advised = str(raised.value).split('"')[1]
    assert read(whole, memory=advised) == expected(docs, 4, whole=True)
    assert len(read(whole, memory="6MB", shuffle="global")) == 128
