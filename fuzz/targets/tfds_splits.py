"""TFDS's split expressions."""

import re

from prefetchd.storage.tfds.info import Split
from prefetchd.storage.tfds.splits import select

COUNTS = {"train": [12, 0, 13, 25], "test": [10], "none": []}
SPLITS = {
    name: Split(name, counts, sum(counts), len(counts), 0, [""]) for name, counts in COUNTS.items()
}


def seeds(rng):
    yield from (b"all", b"test + train", b"none", b"train[1shard]", b"train[-1shard:]+test[:2]")
    yield from (b"train[10:20]", b"train[-7:]", b"train[:90%]", b"train[12.5:33.3%]")


def check(data):
    expression = data.decode(errors="replace")
    try:
        whole = _records(expression)
    except ValueError as error:
        assert "'train' (50 records)" in str(error)
        return
    assert whole and all(0 <= number < SPLITS[name].records for name, number in whole)
    # A known first part keeps an empty term from being refused.
    terms = [_records(f"test[:1]+{term}")[1:] for term in expression.split("+")]
    assert whole == [record for term in terms for record in term]
    if plain := re.fullmatch(r"(train|test)\[(-?[0-9]+)?:(-?[0-9]+)?\]", expression):
        name, start, stop = plain.groups()
        numbers = range(SPLITS[name].records)[start and int(start) : stop and int(stop)]
        assert whole == [(name, number) for number in numbers]


def _records(expression):
    return [
        (split.name, sum(split.counts[:shard]) + record)
        for split, shard, records in select(expression, SPLITS)
        for record in records
    ]
