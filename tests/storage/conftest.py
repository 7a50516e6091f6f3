import pytest

from prefetchd.storage.index import length_scan, scan


@pytest.fixture
def scans(monkeypatch):
    """The name of each file that is scanned, for lengths or for offsets."""
    names, whole_reader = [], scan.whole_reader

    def noting(shard, options):
        names.append(shard.file.basename)
        return whole_reader(shard, options)

    for module in (scan, length_scan):
        monkeypatch.setattr(module, "whole_reader", noting)
    return names
