"""`Steps` through the sidecar."""

from prefetchd import Loader, Steps
from prefetchd.codec.spec_dicts import to_dicts
from tests.episodes import WINDOWS, write_episodes
from tests.support import comparable


def test_batches_and_features_are_the_loaders(start, tmp_path):
    write_episodes(tmp_path / "episodes", [[3, 9], [4]])
    source = {"type": "steps", "source": "episodes", "key": "steps/id"}
    stream = {"source": source, "batch_size": 5, "shuffle": True, "features": to_dicts(WINDOWS)}
    ours = Loader(Steps(tmp_path / "episodes", "steps/id"), 5, shuffle=True, features=WINDOWS)
    with start({"train": stream}).ready().connect("train") as theirs, ours:
        assert [comparable(batch) for batch in theirs] == list(map(comparable, ours))
        assert theirs.features == WINDOWS and len(theirs) == 4
