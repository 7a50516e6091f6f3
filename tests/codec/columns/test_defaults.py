import tracemalloc

import numpy as np
import pytest

from prefetchd import Fixed, Loader
from tests.support import decode, example, ints, write


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
@pytest.mark.parametrize("rows", [0, 1, 7, 3001])
@pytest.mark.parametrize("default", [5, [5], [1, 2, 3], [[[1, 2, 3], [4, 5, 6]]], [[1], [2]]])
def test_a_default_broadcasts_to_its_shape(path_kind, dtype, rows, default):
    shape = (rows, 2, 3)
    batch, faults = decode([example(b=ints(1))] * 2, {"a": Fixed(dtype, shape, default)})
    assert not faults
    np.testing.assert_array_equal(batch["a"], np.broadcast_to(default, (2, *shape)))


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize(
    ("dtype", "default"),
    [("int64", 7), ("float64", [1, 2]), ("int64", [[[1]], [[2]]]), ("bytes", b"a")],
)
def test_a_large_default_is_refused_before_it_is_expanded(
    tmp_path, path_kind, dtype, default, is_stored
):
    tracemalloc.start()
    try:
        features = {"a": Fixed(dtype, (2, 10_000_000, 2), default)}
        write(tmp_path / "a", [{"b": 1}], features=features if is_stored else None)
        options = {"features": None if is_stored else features, "memory": "50MB"}
        with pytest.raises(ValueError, match="memory"):
            next(iter(Loader(tmp_path / "a", 1, **options)))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
