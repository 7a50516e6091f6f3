"""`Steps` of remote files."""

import pytest

from prefetchd import Loader, Steps
from tests.episodes import WINDOWS, write_episodes
from tests.support import comparable


@pytest.mark.parametrize(("compression", "shuffle"), [("gzip", True), (None, "global")])
def test_they_give_the_batches_of_local_ones(folder, site, compression, shuffle):
    paths, _ = write_episodes(folder, [[3, 9, 20], [4, 7]], compression)
    options = {"features": WINDOWS, "shuffle": shuffle, "rank": 1, "world_size": 2}
    remote = Loader(Steps([f"{site}/{path.name}" for path in paths]), 5, **options)
    with remote, Loader(Steps(paths), 5, **options) as local:
        assert list(map(comparable, remote)) == list(map(comparable, local)) and len(remote) == 5
