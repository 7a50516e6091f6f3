"""A Subset of remote files fetches little more than its records."""

import numpy as np
import pytest

from prefetchd import Loader, Payload, Subset, read_columns
from tests.storage.remote.data import write_records

DATA = {"data": Payload()}


@pytest.mark.parametrize(
    "numbers",
    [np.sort(np.random.default_rng(0).choice(5000, 50)), range(2500, 2550)],
    ids=["scattered", "slice"],
)
def test_a_hundredth_fetches_about_a_hundredth(server, folder, site, numbers):
    records = write_records(folder / "a.tfrecord", 5000)
    with Loader(Subset(f"{site}/a.tfrecord", numbers), 8, features=DATA) as loader:
        server.requests.clear()
        assert [row for batch in loader for row in batch["data"]] == [records[n] for n in numbers]
    assert server.fetched_bytes(".tfrecord") < 0.013 * (folder / "a.tfrecord").stat().st_size


@pytest.mark.parametrize(("compression", "takes_ranges"), [("gzip", True), (None, False)])
def test_a_file_that_cannot_be_picked_from_streams(server, folder, web, compression, takes_ranges):
    records = write_records(folder / "a.tfrecord", 1000, compression=compression)
    server.takes_ranges = takes_ranges
    found = read_columns(Subset(f"{web}/a.tfrecord", [900, 3, 3, 500]), DATA)
    assert found["data"].tolist() == [records[n] for n in (3, 3, 500, 900)]
