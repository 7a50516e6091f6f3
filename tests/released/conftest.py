import contextlib

import pytest

from tests.released import programs
from tests.released.cases import write_sources
from tests.released.release import COMMIT, Release, unpack


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release").resolve()
    if not unpack(folder):
        pytest.skip(f"no git history with commit {COMMIT}")
    with contextlib.closing(Release(folder)) as started:
        assert started.run(programs.home) == str(folder) != programs.home()
        yield started


@pytest.fixture(scope="session")
def sources(release, tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("sources"), release)
