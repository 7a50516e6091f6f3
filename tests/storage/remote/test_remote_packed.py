import pytest

from prefetchd import Packed
from tests.packed import documents, run, stored


@pytest.mark.parametrize(("compression", "shuffle"), [(None, "global"), ("gzip", True)])
@pytest.mark.parametrize("whole", [False, True])
def test_remote_files_give_the_rows_of_local_ones(s3, folder, compression, shuffle, whole):
    for number in range(2):
        docs = documents([3, 0, 20, 7] * 5, first=1 + 1000 * number)
        stored(folder / f"part-{number}.tfrecord", docs, compression)
    remote, local = (Packed(at, "tokens", 8, whole=whole, truncate=True) for at in (s3, folder))
    options = {"shuffle": shuffle, "rank": 1, "world_size": 2}
    batches, states = run(local, **options)
    assert run(remote, **options)[0] == batches
    assert run(remote, state=states[0], **options)[0] == batches[1:]
