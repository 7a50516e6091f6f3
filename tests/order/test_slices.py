"""Slices written as text."""

import pytest

from prefetchd.order.slices import parse_bounds


def parse_slice(text, total):
    return parse_bounds(text).within([total])


@pytest.mark.parametrize(
    ("text", "start", "stop"),
    [
        ("10:20", 10, 20),
        ("-7:", 43, 50),
        (":-45", 0, 5),
        ("-50:50", 0, 50),
        (" 1_0 : 2_0 ", 10, 20),
        ("30:20", 30, 30),
        (":90%", 0, 45),
        (":1%", 0, 0),
        (":3%", 0, 2),
        (":5%", 0, 2),
        (":7%", 0, 4),
        ("-5%:", 48, 50),
        ("12.5%:33.3%", 6, 17),
        ("10:50%", 5, 25),
        ("10%:50", 5, 25),
        ("-100%:100%", 0, 50),
    ],
)
def test_a_slice_rounds_as_tfds_does(text, start, stop):
    taken = parse_slice(text, 50)
    assert (taken.start, taken.stop) == (start, stop)


def test_percentages_that_meet_lose_and_repeat_nothing():
    for total in range(120):
        for cut in (1, 12.5, 50, 99):
            head, tail = parse_slice(f":{cut}%", total), parse_slice(f"{cut}%:", total)
            assert [*head, *tail] == list(range(total))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *[
            (text, "is not a slice")
            for text in ("", ":", "5", "5%", "1:2:3", "a:", "1.5:", "1__0:", "%:", ":2shard", "٣:")
        ],
        ("9" * 5000 + ":", "is not a slice"),
        (":101%", "past 100%"),
        ("-100.5%:", "past 100%"),
        (":51", "past the 50 records"),
        ("-51:", "past the 50 records"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_slice_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_slice(text, 50)


def test_whole_shards():
    def taken(text):
        return parse_bounds(text, has_shards=True).within([3, 4, 0, 5])

    assert taken("1shard") == taken("1shard:2") == taken("-3shard") == range(3, 7)
    assert taken("0shard") == range(3)
    assert taken("-1shard") == taken("-1shard:") == range(7, 12)
    assert taken(":2shard") == range(7)
    assert not taken(":0shard")
    with pytest.raises(ValueError, match="past the 4 shards"):
        taken("4shard")
    with pytest.raises(ValueError, match="two units"):
        taken("10%:2shard")
