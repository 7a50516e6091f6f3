import pytest

import prefetchd
from tests.pictures import write_pets


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.peers)])
def with_torch(request):
    return request.param


@pytest.fixture
def pets(tmp_path):
    """The tutorial's folders of photos."""
    write_pets(tmp_path / "data/train", 24)
    write_pets(tmp_path / "data/validation", 10, seed=100)


@pytest.fixture
def numbered(tmp_path):
    """`data/train`: 1,000 records with an `id` and some `tokens`."""
    with prefetchd.Writer(tmp_path / "data/train.tfrecord", shard_bytes="20kB") as writer:
        for number in range(1000):
            writer.write({"id": number, "tokens": [7] * (1 + number % 30)})
