"""Records that are listed by number, and read from their files into the batch."""

import random

import numpy as np
import pytest

from prefetchd import Fixed, Loader, Raw, native
from prefetchd.codec.arrays import BufferPool
from prefetchd.storage.index import extents
from prefetchd.storage.tfrecord.picking import Picker
from tests.support import example, flipped, ints, open_files, strings, unpacked, write_file

pytestmark = pytest.mark.skipif(not native.enabled(), reason="only the C reads unread records")


@pytest.mark.parametrize("kept_bytes", [0, 1 << 20])
def test_listing_gives_the_records_that_picking_does(tmp_path, monkeypatch, kept_bytes):
    monkeypatch.setattr(extents, "_MOST_KEPT_BYTES", kept_bytes)
    rng = random.Random(0)
    files = [[rng.randbytes(rng.randrange(40)) for _ in range(n)] for n in (0, 90, 1, 0, 50, 7)]
    for number, payloads in enumerate(files):
        write_file(tmp_path / f"{number}.tfrecord", payloads)
    payloads = [payload for some in files for payload in some]
    dataset = open_files(tmp_path)
    dataset.prepare_numbers()
    for count in (1, 3, 20, 200):
        numbers = np.array(rng.choices(range(len(payloads)), k=count))
        listed, picked = dataset.list_numbers(numbers), dataset.read_numbers(numbers, BufferPool())
        assert unpacked(listed.in_memory()) == [payloads[number] for number in numbers]
        assert all(listed.origin(row) == picked.origin(row) for row in range(count))
        assert len(listed.blocks) == len({listed.origin(row).path for row in range(count)})


# Read straight into its row; copied there past the cache; one or the other, as suits the CPU;
# and read there in chunks.
@pytest.mark.parametrize(
    ("row_bytes", "count"), [(40_000, 8), (60_000, 40), (200_000, 12), (600_000, 8)]
)
def test_a_large_row_is_checked_however_it_gets_to_its_batch(tmp_path, row_bytes, count):
    rng = random.Random(0)
    rows = [rng.randbytes(row_bytes) for _ in range(count)]
    payloads = [example(id=ints(number), row=strings(row)) for number, row in enumerate(rows)]
    path = write_file(tmp_path / "a.tfrecord", payloads)
    path.write_bytes(flipped(path.read_bytes(), row_bytes // 2))
    features = {"id": Fixed("int64"), "row": Raw("uint8", row_bytes)}
    with Loader(path, count // 2, features=features, shuffle="global", max_skipped=1) as loader:
        found = {
            number: row.tobytes()
            for batch in loader
            for number, row in zip(batch["id"].tolist(), batch["row"], strict=True)
        }
    assert found == dict(list(enumerate(rows))[1:])


def test_a_damaged_batch_is_read_again_with_one_pick_for_each_file(tmp_path, monkeypatch):
    path = write_file(tmp_path / "a.tfrecord", [example(id=ints(n)) for n in range(500)])
    content = path.read_bytes()
    path.write_bytes(flipped(content, len(content) - 6))
    picks, pick = [], Picker.pick
    monkeypatch.setattr(Picker, "pick", lambda *given: picks.append(given) or pick(*given))
    features = {"id": Fixed("int64")}
    with Loader(path, 500, features=features, shuffle="global", max_skipped=1) as loader:
        [batch] = loader
    assert sorted(batch["id"]) == list(range(499))
    assert len(picks) == 1
