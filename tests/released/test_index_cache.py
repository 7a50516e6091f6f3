"""What the release has scanned is not scanned again."""

import pytest

from prefetchd import Payload, RandomAccess
from prefetchd.storage.index import scan
from tests.released.programs import Call, train
from tests.support import numbered, open_files, write_file

pytestmark = pytest.mark.slow


def test_its_entries_are_found_and_opened(release, tmp_path, monkeypatch):
    path = write_file(tmp_path / "a.tfrecord", payloads := numbered(30))
    loader = Call("Loader", str(path), 10, features={"record": Call("Payload")})
    release.run(train, loader, asks_length=True)
    monkeypatch.setenv("PREFETCHD_CACHE_DIR", release.variables["PREFETCHD_CACHE_DIR"])
    monkeypatch.delattr(scan, "scan")
    assert open_files(path).total() == 30
    assert list(RandomAccess(path, features={"record": Payload()}))[29]["record"] == payloads[29]
