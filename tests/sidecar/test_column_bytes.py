import numpy as np
import pytest

from prefetchd.codec.arrays import object_array
from prefetchd.ipc.ring import Ring
from prefetchd.sidecar import column_bytes


@pytest.fixture
def ring():
    yield (ring := Ring(others_write=True, refusal=MemoryError))
    ring.close()


def test_object_columns_cross_with_their_types(ring):
    items = [b"", b"a\0", "é\udcff", np.arange(6).reshape(2, 3), np.float32(2), [1, None]]
    column = np.fromiter(items, object, 6).reshape(2, 3)
    part = column_bytes.write_column("things", column, ring)
    assert ring.locate(part)
    assert repr(column_bytes.read_objects(part.data, (2, 3))) == repr(column)


def test_an_array_with_no_axes_is_not_taken_for_a_scalar(ring):
    items = [np.array(1, np.uint8), np.uint8(1)]
    part = column_bytes.write_column("a", object_array(items), ring)
    assert list(map(repr, column_bytes.read_objects(part.data, (2,)))) == list(map(repr, items))


def test_what_cannot_cross_is_named(ring):
    with pytest.raises(TypeError, match="column 'odd' holds a set"):
        column_bytes.write_column("odd", object_array([{1}]), ring)
    with pytest.raises(TypeError, match="must return a dict .* not tuple"):
        column_bytes.as_arrays((1, 2))
    assert column_bytes.as_arrays({"a": [b"x\0"]})["a"].tolist() == [b"x\0"]
    assert column_bytes.as_arrays({"a": [[b"x\0"]]})["a"].tolist() == [[b"x\0"]]
