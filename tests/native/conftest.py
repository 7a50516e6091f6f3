import pytest

from prefetchd.native import ext


@pytest.fixture(autouse=True)
def _needs_the_extension(monkeypatch):
    assert ext is not None, "the C extension is not built"
    monkeypatch.setenv("PREFETCHD_NATIVE", "1")


@pytest.fixture(params=["special instructions", "plain C"])
def cpu(request):
    ext.select_cpu(request.param == "plain C")
    yield
    ext.select_cpu(False)
