import pytest

from prefetchd import DataError, FeatureList, Fixed, Loader, Ragged
from prefetchd.codec import summary
from prefetchd.codec.summary import Summary
from prefetchd.storage.sources import inference, tfrecords
from tests.support import example, field, floats, in_block, ints, steps, strings, write_file

pytestmark = pytest.mark.usefixtures("path_kind")


def inferred(source):
    with Loader(source, 4) as loader:
        return loader.features


def test_every_feature_seen_becomes_a_column(tmp_path):
    usual = {"one": ints(1), "three": floats(1, 2, 3), "a/b": strings(b"x"), "none": ints()}
    rows = [example(**usual, uneven=ints(1), kindless=ints(1))] * 500
    rows.append(example(**usual, uneven=ints(1, 2), kindless=b"", rare=strings(b"")))
    write_file(tmp_path / "0.tfrecord", rows[:300], "gzip")
    write_file(tmp_path / "1.tfrecord", rows[300:])
    assert inferred(tmp_path) == {
        "one": Fixed("int64"),
        "three": Fixed("float32", 3),
        "a/b": Fixed("bytes"),
        "none": Fixed("int64", 0),
        "uneven": Ragged("int64"),
        "kindless": Ragged("int64"),
        "rare": Ragged("bytes"),
    }


def test_feature_lists(tmp_path):
    rows = [
        example({"a": steps(ints(1, 2)), "b": steps(floats(1), floats())}, a=ints(1)),
        example({"a": steps()}, a=ints(2)),
    ]
    assert inferred(write_file(tmp_path / "f", rows)) == {
        "a": Fixed("int64"),
        "a_steps": FeatureList(Fixed("int64", 2), key="a"),
        "b": FeatureList(Ragged("float32"), allow_missing=True),
    }


def test_the_first_kind_decides_whatever_the_layout():
    unpacked = field(3, b"\x08\x01")
    found = Summary()
    found.add_records(in_block([example(a=b""), example(a=unpacked), example(a=floats(1))]))
    assert found.features() == {"a": Ragged("int64")}


def test_a_record_past_the_sample_shows_the_features_to_write(tmp_path, monkeypatch):
    monkeypatch.setattr(tfrecords, "_INFERRED_WHOLE_BYTES", 1000)
    monkeypatch.setattr(tfrecords, "_INFERRED_BYTES", 500)
    rows = [example(a=ints(1), b=floats(1))] * 99 + [example(a=ints(1, 2), b=floats(1))]
    path = write_file(tmp_path / "f", rows)
    with pytest.raises(DataError) as raised, Loader(path, 4) as loader:
        list(loader)
    assert (raised.value.record, raised.value.feature) == (99, "a")
    advice = raised.value.cause.partition("features=")[2]
    assert advice == '{"a": Ragged("int64"), "b": Fixed("float32")}'
    with Loader(path, 4, features=eval(advice)) as loader:
        assert len(list(loader)) == 25


@pytest.mark.parametrize("payload", [b"\xff\xff", b"", b"\x28\x01"])
def test_other_records_are_pointed_to_payload(tmp_path, payload):
    with pytest.raises(DataError, match=r"Payload\(\)"):
        inferred(write_file(tmp_path / "f", [payload]))


def test_too_many_features(tmp_path, monkeypatch):
    for module in (summary, inference):
        monkeypatch.setattr(module, "MAX_FEATURES", 20)
    path = write_file(tmp_path / "f", [example(**{f"k{n}": ints(1)}) for n in range(99)])
    with pytest.raises(DataError, match="over 20 features"):
        inferred(path)
