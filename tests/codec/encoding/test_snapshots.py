"""A mapping that refills one buffer for every value is stored as a dict of copies would be."""

import array
import collections
import itertools
import types

import numpy as np
import pandas as pd
import pytest
from google.protobuf import descriptor_pb2

from prefetchd import FeatureList, Fixed, Padded, Ragged, Raw, Writer, read_records
from prefetchd.codec.encoding import named_values

FILLINGS = {"a": 1, "b": 2}
SECOND = np.array([False, True])


def objects(items):
    return np.fromiter(items, object)


def pyarrow():
    return pytest.importorskip("pyarrow")


def arrow(values, **options):
    return pyarrow().array(values, **options)


def with_arrow(column):
    return pytest.param(column, marks=pytest.mark.peers)


# Each makes a column of two rows that shares the memory of an int64 buffer of 2 by 2.
COLUMNS = {
    "array": lambda buffer: buffer,
    "view": lambda buffer: buffer[0],
    "list": list,
    "tuple": tuple,
    "objects": objects,
    "memoryviews": lambda buffer: [row.data for row in buffer],
    "nested memoryviews": lambda buffer: [[[row.data]] for row in buffer],
    "nested deques": lambda buffer: [[collections.deque([row])] for row in buffer],
    "series": lambda buffer: pd.Series(buffer[0], copy=False),
    "index": lambda buffer: pd.Index(buffer[0], copy=False),
    "series of objects": lambda buffer: pd.Series(objects(buffer), copy=False),
    "list of series": lambda buffer: [pd.Series(row, copy=False) for row in buffer],
    "nullable": lambda buffer: pd.arrays.IntegerArray(buffer[0], SECOND),
    "nullable series": lambda buffer: pd.Series(
        pd.arrays.IntegerArray(buffer[0], SECOND), copy=False
    ),
    "objects in pandas": lambda buffer: pd.Series(objects(buffer), copy=False).array,
    "categories": lambda buffer: pd.Categorical.from_codes(
        [0, -1], pd.Index(buffer[0, :1], copy=False)
    ),
    "arrow dictionary": with_arrow(
        lambda buffer: pyarrow().DictionaryArray.from_arrays([0, 1], buffer[0])
    ),
    "arrow": with_arrow(lambda buffer: arrow(buffer[0])),
    "arrow with nulls": with_arrow(lambda buffer: arrow(buffer[0], mask=SECOND)),
    "arrow in pandas": with_arrow(lambda buffer: pd.arrays.ArrowExtensionArray(arrow(buffer[0]))),
}


def by_lookup(filled):
    class Refilling(collections.UserDict):
        def __getitem__(self, name):
            return filled(self.data[name])

    return Refilling(FILLINGS)


def by_items(filled):
    class Refilling(dict):
        def items(self):
            return ((name, filled(filling)) for name, filling in FILLINGS.items())

    return Refilling(FILLINGS)


def refilling(mapping, buffer, column):
    def filled(filling):
        buffer[:] = filling
        return column(buffer)

    return mapping(filled)


def as_copies(column):
    return {name: column(np.full((2, 2), filling)) for name, filling in FILLINGS.items()}


@pytest.fixture
def stored(tmp_path):
    def stored(given, features=None, write=Writer.write_batch):
        with Writer(tmp_path / "out.tfrecord", features=features) as writer:
            write(writer, given)
        return list(read_records(writer.paths))

    return stored


@pytest.mark.parametrize("features", [None, dict.fromkeys(FILLINGS, Ragged("int64"))])
@pytest.mark.parametrize("mapping", [by_lookup, by_items])
@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_a_batch_may_refill_one_buffer_for_every_column(stored, column, mapping, features):
    given = refilling(mapping, np.zeros((2, 2), np.int64), column)
    assert stored(given, features) == stored(as_copies(column), features)


@pytest.mark.parametrize("features", [None, {"a": Ragged("int64")}])
@pytest.mark.parametrize("mapping", [by_lookup, by_items])
@pytest.mark.parametrize("value", ["view", "list", "series", "list of series"])
def test_a_record_may_refill_one_buffer_for_every_value(stored, value, mapping, features):
    given = refilling(mapping, np.zeros((2, 2), np.int64), COLUMNS[value])
    expected = stored(as_copies(COLUMNS[value]), features, Writer.write)
    assert stored(given, features, Writer.write) == expected


@pytest.mark.parametrize("kind", [list, bytearray, lambda values: array.array("q", values)])
def test_the_buffer_may_be_one_of_pythons_own(stored, kind):
    buffer = kind([0])

    def filled(filling):
        buffer[0] = filling
        return [[buffer]]

    assert stored(by_lookup(filled)) == stored({"a": [[kind([1])]], "b": [[kind([2])]]})


def test_the_buffer_may_be_a_memory_map(stored, tmp_path):
    mapped = np.memmap(tmp_path / "buffer", np.int64, "w+", shape=(2, 2))
    view = COLUMNS["view"]
    assert stored(refilling(by_lookup, mapped, view)) == stored(as_copies(view))


def test_a_copy_keeps_the_mask_of_objects(stored):
    masked = np.ma.array(objects([1, 2]), mask=SECOND)
    with pytest.raises(ValueError, match="masked"):
        stored(types.MappingProxyType({"a": [masked]}))


@pytest.mark.parametrize("mapping", [dict, types.MappingProxyType])
@pytest.mark.parametrize("spec", [None, Ragged("int64"), Raw("int64", ("width",))])
def test_a_dataframes_steps_are_its_rows(stored, mapping, spec):
    def as_steps(writer, steps):
        writer.write({}, mapping({"a": steps}))

    rows, features = np.array([[5, 6, 7], [8, 9, 10]]), spec and {"a": FeatureList(spec)}
    expected = stored(rows, features, as_steps)
    assert stored(pd.DataFrame(rows), features, as_steps) == expected
    if features:
        assert stored(mapping({"a": [pd.DataFrame(rows)]}), features) == stored(
            {"a": [rows]}, features
        )


def test_a_dataframes_rows_are_cut_to_their_step_lengths(stored):
    features, rows = {"a": FeatureList(Padded("int64"))}, [[5, 6], [8, 9]]
    batch = {"a": [pd.DataFrame(rows)], "a_length": [2], "a_step_length": [[2, 1]]}
    assert stored(batch, features) == stored({"a": [[[5, 6], [8]]]}, features)


@pytest.mark.parametrize("write", [Writer.write, Writer.write_batch])
@pytest.mark.parametrize("other", [1.0, np.uint64(1)])
@pytest.mark.parametrize("spec", [Ragged("int64"), FeatureList(Ragged("int64"))])
def test_integers_that_a_dataframe_has_rounded_are_refused(stored, write, other, spec):
    def given(integer):
        return {"a": pd.DataFrame({"x": [integer], "y": [other]})}

    with pytest.raises(ValueError, match="lost digits"):
        stored(given(2**53 + 1), {"a": spec}, write)
    exact = {"a": np.array([[2**53 - 1, 1]])}
    assert stored(given(2**53 - 1), {"a": spec}, write) == stored(exact, {"a": spec}, write)


@pytest.mark.usefixtures("path_kind")
@pytest.mark.parametrize("mapping", [dict, types.MappingProxyType])
@pytest.mark.parametrize("write", [Writer.write, Writer.write_batch])
@pytest.mark.parametrize(
    ("spec", "nest"),
    [
        *itertools.product([None, Ragged("bytes")], [lambda one: one, lambda one: [one, one]]),
        (FeatureList(Ragged("bytes")), lambda one: [one, one]),
    ],
)
def test_a_protobufs_strings_keep_their_trailing_nuls(stored, mapping, spec, write, nest):
    strings, features = ["a\0", "b"], spec and {"a": spec}
    field = descriptor_pb2.FileDescriptorProto(dependency=strings).dependency
    if not hasattr(field, "__array__"):
        pytest.skip("a Writer refuses the fields of this protobuf")
    expected = stored({"a": nest(strings)}, features, write)
    assert stored(mapping({"a": nest(field)}), features, write) == expected


def test_the_steps_may_be_a_dicts_values(stored):
    def column(buffer):
        return [dict(enumerate(buffer)).values()]

    features = dict.fromkeys(FILLINGS, FeatureList(Ragged("int64")))
    given = refilling(by_lookup, np.zeros((2, 2), np.int64), column)
    assert stored(given, features) == stored(as_copies(column), features)


@pytest.mark.peers
def test_the_copy_of_an_arrow_slice_leaves_the_rest_behind():
    whole = arrow(np.arange(1 << 20))
    [copied] = named_values(types.MappingProxyType({"a": whole[:2]})).values()
    assert copied.to_pylist() == [0, 1] and copied.get_total_buffer_size() < 1000


def test_a_null_among_steps_is_not_copied_as_nan(stored):
    features = dict.fromkeys(FILLINGS, FeatureList(Fixed("float32")))
    rows = [pd.Series([1.5, None], dtype="Float32")]
    expected = stored(dict.fromkeys(FILLINGS, rows), features)
    assert stored(by_lookup(lambda _: rows), features) == expected


@pytest.mark.peers
def test_an_arrow_type_that_has_no_take_is_accepted(stored):
    column = arrow(["x", None], type="string_view")
    assert stored(by_lookup(lambda _: column)) == stored(dict.fromkeys(FILLINGS, ["x", None]))


def test_a_plain_mapping_and_a_read_only_memory_map_are_not_copied(tmp_path):
    column = np.zeros(3)
    for mapping in (dict, collections.OrderedDict):
        assert named_values(mapping(a=column))["a"] is column
    column.tofile(tmp_path / "column")
    mapped = np.memmap(tmp_path / "column", mode="r")
    assert named_values(by_lookup(lambda _: mapped))["a"] is mapped
    assert named_values(by_lookup(lambda _: [mapped]))["a"][0] is mapped
