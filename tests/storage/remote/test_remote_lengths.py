import pytest

from tests.lengths import listed, opened, write_files


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_remote_lengths_are_counted_once_for_each_version(s3, folder, server, compression):
    write_files(folder, [[2, 5] * 300, [4]], compression)
    assert listed(opened(s3)) == [[2, 5] * 300, [4]]
    server.requests.clear()
    assert listed(opened(s3)) == [[2, 5] * 300, [4]]
    assert server.fetched_bytes("part-0.tfrecord") <= 3 * 4096
    write_files(folder, [[5, 2] * 300], compression)
    assert listed(opened(s3))[0] == [5, 2] * 300
