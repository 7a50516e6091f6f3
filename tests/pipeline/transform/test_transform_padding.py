"""A transform that drops `valid` turns filler into data."""

import collections
import warnings

import pytest

from tests.pipeline.helpers import loader, shards


@pytest.mark.parametrize(
    ("remainder", "result", "warns"),
    [
        ("pad", {"x": 1}, True),
        ("pad", collections.UserDict(x=1), True),
        ("pad", {"x": 1, "valid": 2}, False),
        ("pad", (1, 2), False),
        ("keep", {"x": 1}, False),
    ],
)
def test_a_dict_without_valid_warns_once_and_is_left_alone(tmp_path, remainder, result, warns):
    size = len(result)
    options = dict(remainder=remainder, transform=lambda *_: result)
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        loader(shards(tmp_path, [10]), 4, **options) as opened,
    ):
        assert [batch is result for _ in range(2) for batch in opened] == [True] * 6
    assert len(result) == size
    assert sum('without "valid"' in str(each.message) for each in caught) == warns
