import os

import numpy as np
import pytest

from prefetchd import (
    DataError,
    FeatureList,
    Fixed,
    Loader,
    Payload,
    Ragged,
    Writer,
    pack,
)
from prefetchd.storage.filesystems.local import LocalStream
from prefetchd.tools.common.inputs import Inputs
from prefetchd.tools.head.records import first_records
from tests.commands import inspect
from tests.pictures import write_pets
from tests.support import (
    example,
    flipped,
    floats,
    framed,
    ints,
    numbered,
    packed,
    steps,
    strings,
    write_file,
)

RNG = np.random.default_rng(0)


def loaded_rows(path, features):
    with Loader(path, 1, features=features) as loader:
        return sum(1 for _ in loader)


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, real = [], LocalStream.readinto

    def readinto(stream, out):
        sizes.append(real(stream, out))
        return sizes[-1]

    monkeypatch.setattr(LocalStream, "readinto", readinto)
    return sizes


def test_it_measures_each_feature(tmp_path, path_kind):
    rows = [
        example({"s": steps(ints(1), ints(2, 3))}, n=ints(-5), x=floats(0.1, np.nan), u=b""),
        example({"s": steps()}, n=ints(2**62), t=strings(b"cat", "é".encode())),
    ]
    found = inspect(write_file(tmp_path / "a", rows, "zlib"))
    assert (found.records, found.compression, found.kind) == (2, ["zlib"], "SequenceExample")
    assert not found.is_sample and not found.is_estimate
    assert [(f.name, f.kind, f.present, f.lengths, f.range) for f in found.contents] == [
        ("n", "int64", 2, (1, 1), (-5, 2**62)),
        ("s", "int64", 2, (1, 2), (1, 3)),
        ("t", "bytes", 1, (2, 2), None),
        ("u", None, 1, (0, 0), None),
        ("x", "float32", 1, (2, 2), (0.1, 0.1)),
    ]
    _, s, t, _, x = found.contents
    assert (s.steps, t.sizes, t.seems, x.nans) == ((0, 2), (2, 3), "text", 1)
    assert found.features["s"] == FeatureList(Ragged("int64"))


def test_awkward_features_still_load(tmp_path):
    rows = [
        example({"a": steps(ints(1))}, a=ints(1, 2), a_offsets=ints(7), both=ints(1)),
        example({"a": steps(ints(1))}, a=ints(1), a_offsets=ints(8), both=floats(1)),
    ]
    found = inspect(path := write_file(tmp_path / "a", rows))
    assert found.features["a_offsets_"] == Fixed("int64", key="a_offsets")
    assert "both" not in found.features and "float32 and int64" in found.notes[0]
    assert loaded_rows(path, found.features) == 2


@pytest.mark.parametrize("rows", [[], [b"plain text", b"more"], [*numbered(3), b"\xff\xff"]])
def test_what_is_not_all_examples_is_read_as_payloads(tmp_path, rows):
    found = inspect(write_file(tmp_path / "a", rows))
    assert (found.features, found.records) == ({"data": Payload()}, len(rows))


def test_a_pack_shows_its_classes_and_stored_features(tmp_path):
    write_pets(tmp_path / "pets", 2)
    pack(tmp_path / "pets", tmp_path / "out", size=16)
    found = inspect(tmp_path / "out")
    with Loader(tmp_path / "out", 1) as loader:
        assert (found.classes, found.features) == (["cat", "dog"], loader.features)


def test_images_that_were_packed_as_they_are_get_a_spec_that_decodes_them(tmp_path):
    write_pets(tmp_path / "pets", 2)
    pack(tmp_path / "pets", tmp_path / "out")
    with Loader(tmp_path / "out", 4, features=inspect(tmp_path / "out").features) as loader:
        assert [image.shape[2] for image in next(iter(loader))["image"]] == [3] * 4


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_large_data_set_is_sampled_and_its_count_estimated(tmp_path, compression, bytes_read):
    rows = [example(data=strings(RNG.bytes(500) * 2)) for _ in range(4000)]
    first = write_file(tmp_path / "0.tfrecord", rows, compression)
    for number in range(1, 200):
        os.link(first, tmp_path / f"{number}.tfrecord")
    found = inspect(tmp_path)
    assert found.is_sample and found.is_estimate and sum(bytes_read) < 16e6
    assert found.records == pytest.approx(800_000, rel=0.02)


def test_stored_offsets_give_an_exact_count_and_a_sample_from_all_over(tmp_path, bytes_read):
    with Writer(tmp_path / "a.tfrecord") as writer:
        for number in range(4000):
            writer.write({"id": number, "data": bytes(10_000)})
    found = inspect(tmp_path)
    assert (found.records, found.is_estimate, found.is_sample) == (4000, False, True)
    assert found.contents[1].range[1] > 3700 and sum(bytes_read) < 16e6


def test_damage_in_a_terabyte_is_not_searched_to_the_end(tmp_path, bytes_read):
    os.truncate(path := write_file(tmp_path / "a", numbered(50)), 10**12)
    found = inspect(path)
    assert (found.sampled_records, found.faults[0].record, found.is_sample) == (50, 50, True)
    with pytest.raises(DataError, match="record 50"):
        list(first_records(Inputs(path, "auto", None), 99))
    assert sum(bytes_read) < 64e6


def test_records_larger_than_the_search_limit_are_read(tmp_path):
    rows = [example(data=strings(bytes(size))) for size in (40_000_000, 5)]
    (path := tmp_path / "a").write_bytes(packed(framed(*rows), "gzip"))
    assert [record.payload for record in first_records(Inputs(path, "auto", None), 5)] == rows
    assert inspect(path).contents[0].sizes == (5, 40_000_000)


def test_a_damaged_record_is_reported_beside_the_rest(tmp_path):
    (path := tmp_path / "a").write_bytes(flipped(framed(*numbered(9)), 20))
    found = inspect(path)
    assert (found.records, [fault.record for fault in found.faults]) == (8, [0])
