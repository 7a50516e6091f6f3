import errno
import itertools
import os
import random

import numpy as np
import pytest

from prefetchd.storage.tfrecord.publish import Target
from prefetchd.storage.tfrecord.rollover import RollingShards
from tests.support import failing, framed


@pytest.mark.parametrize("shard_bytes", [None, 1, 64, 200])
def test_runs_are_cut_where_single_records_are(tmp_path, shard_bytes):
    rng = random.Random(0)
    records = [framed(rng.randbytes(rng.choice([0, 16, 48, 300]))) for _ in range(40)]
    singly, in_runs = (RollingShards(Target(tmp_path / name), None, shard_bytes) for name in "ab")
    for record in records:
        singly.write(record)
    for start, stop in itertools.pairwise([0, 1, 1, 8, 30, 40]):
        run = records[start:stop]
        in_runs.write_run(b"".join(run), np.cumsum(list(map(len, run))))
    shards = in_runs.finish()
    assert [s.offsets.tolist() for s in shards] == [s.offsets.tolist() for s in singly.finish()]
    assert b"".join((tmp_path / s.name).read_bytes() for s in shards) == b"".join(records)
    assert all(s.size <= (shard_bytes or s.size) or len(s.offsets) == 2 for s in shards)
    assert singly.records == in_runs.records == 40


def test_an_empty_shard_is_kept_only_if_it_was_started(tmp_path):
    shards = RollingShards(Target(tmp_path / "a"), None)
    shards.end_shard()
    shards.start_shard()
    shards.end_shard()
    shards.write(framed(b""))
    assert [shard.size for shard in shards.finish()] == [0, 16]


def test_the_error_of_an_overlapped_sync_is_not_lost(tmp_path):
    target = Target(tmp_path / "a")
    shards = RollingShards(target, None, 1)
    with failing("fsync", errno.ENOSPC, 1), pytest.raises(OSError, match="space"), shards:
        shards.write_run(framed(b"", b""), np.array([16, 32]))
        shards.finish()
    target.discard()
    assert not os.listdir(tmp_path)
