import numpy as np
import pytest

from prefetchd.codec.arrays import object_array
from prefetchd.codec.sortedness import class_columns, count_classes, sorted_column


def verdict(columns, groups=16):
    names = class_columns(columns)
    parts = zip(*(np.array_split(columns[name], groups) for name in names), strict=True)
    return sorted_column(
        [count_classes(dict(zip(names, p, strict=True)), names) for p in parts], names
    )


def text(values, form=b"%d"):
    return object_array([form % value for value in values])


@pytest.mark.parametrize("classes", [2, 3, 20, 100])
@pytest.mark.parametrize("rows", [8, 64, 500])
def test_sorted_classes_are_found_as_numbers_and_as_names(classes, rows):
    labels = np.arange(16 * rows) * min(classes, 4 * rows) // (16 * rows)
    assert verdict({"n": np.arange(len(labels)), "y": labels}) == "y"
    assert verdict({"y": text(labels, b"breed %d")}) == "y"


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "rows"), [(8, 16), (16, 2), (16, 4), (8, 64), (16, 32)])
def test_shuffled_classes_raise_no_alarm_over_many_seeds(groups, rows):
    for seed in range(300):
        rng, size = np.random.default_rng(seed), groups * rows
        columns = {f"even{n}": rng.integers(n, size=size) for n in (1, 2, 3, 5, 10, 30, 100, 1000)}
        columns |= {f"rare{p}": rng.random(size) < p for p in (0.001, 0.01, 0.1, 0.3)}
        columns |= {f"zipf{a}": rng.zipf(a, size) % 1000 for a in (1.1, 1.5, 3)}
        assert verdict(columns, groups) is None, seed


def test_ids_constants_times_and_a_rare_class_are_not_sorted_classes():
    number = np.arange(4096)
    columns = {
        "n": number,
        "name": text(number),
        "version": number * 0,
        "created": 1_700_000_000 + number // 500,
        "written": text(1 + number // 500, b"2026-01-%02d"),
        "document": text(number // 500, b"%0100d"),
        "timestamp": number // 500,
        "episode_id": number // 500,
        "fraud": number > 4000,
    }
    assert verdict(columns) is None
    assert verdict(columns | {"width": number // 500, "class_id": number // 500}) == "class_id"
