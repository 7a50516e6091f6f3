import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.fast_routes import require_fast_routes

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("repeatable")

SHARED = Path(__file__).resolve().parents[2] / "shared"
LAUNCHER_VARIABLE = re.compile(r"(LOCAL_|NODE_)?(RANK|WORLD_SIZE)|MASTER_ADDR|(SLURM|OMPI)_.*")


def pytest_sessionstart():
    if os.environ.get("PREFETCHD_TEST_FAST_ROUTES") == "1":
        require_fast_routes()


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PREFETCHD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    for name in list(filter(LAUNCHER_VARIABLE.fullmatch, os.environ)):
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def shared():
    """Real public files, which are not part of the project."""
    if not (SHARED / "corpus").is_dir():
        pytest.skip("../shared is absent")
    return SHARED


@pytest.fixture(params=["native", "portable"])
def path_kind(request, monkeypatch):
    monkeypatch.setenv("PREFETCHD_NATIVE", "1" if request.param == "native" else "0")
    return request.param
