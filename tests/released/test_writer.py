"""A Writer stores what the release stored, and refuses only what it refused."""

import pytest

from tests.released.writings import stored

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def released(release, tmp_path_factory):
    return release.run(stored, str(tmp_path_factory.mktemp("released")))


def test_the_same_records_features_and_files(released, tmp_path, path_kind):
    ours = stored(str(tmp_path))
    assert [name for name in released if ours[name] != released[name]] == []
    assert all(any(ours[name][0]) == name.startswith("after_refusals") for name in ours)
