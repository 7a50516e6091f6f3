"""A slower route is never taken in silence."""

import pytest

from prefetchd import EncodedImage, FeatureList, Fixed, Loader, Window, native
from prefetchd.codec.images import jpeg
from prefetchd.codec.routes import routes_in_use
from prefetchd.pipeline.explain import explain
from tests.fast_routes import require_fast_routes
from tests.pictures import encoded, noise
from tests.support import write

pytestmark = pytest.mark.skipif(native.ext is None, reason="the extension is not built")


@pytest.fixture(autouse=True)
def _native(monkeypatch):
    monkeypatch.setenv("PREFETCHD_NATIVE", "1")


def test_the_instructions_named_are_those_in_use():
    try:
        native.ext.select_cpu(True)
        plain = routes_in_use(with_jpeg=False)
    finally:
        best = native.ext.select_cpu(False)
    assert (plain["CRC32C"], plain["Varints and resizing"]) == ("by table (slower)", "plain C")
    assert best in routes_in_use(with_jpeg=False)["CRC32C"]


def test_an_extension_that_is_switched_off_is_named(monkeypatch):
    assert routes_in_use(with_jpeg=True)["C extension"] == "in use"
    monkeypatch.setenv("PREFETCHD_NATIVE", "0")
    routes = routes_in_use(with_jpeg=True)
    assert "PREFETCHD_NATIVE is 0" in routes["C extension"] and "slower" in routes["JPEG"]


def test_an_extension_that_is_missing_is_named_and_fails_ci(monkeypatch):
    monkeypatch.setattr(native, "ext", None)
    monkeypatch.setattr(native, "load_failure", "it was not built")
    assert routes_in_use(with_jpeg=True)["C extension"].endswith("as it was not built")
    with pytest.raises(pytest.exit.Exception, match="not built"):
        require_fast_routes()


def test_a_libjpeg_that_is_not_bound_is_named_and_fails_ci(monkeypatch):
    monkeypatch.setattr(jpeg, "has_libjpeg", lambda: False)
    monkeypatch.setattr(jpeg, "simplejpeg", lambda: None)
    assert "cannot be decoded" in routes_in_use(with_jpeg=True)["JPEG"]
    monkeypatch.setattr(jpeg, "simplejpeg", object)
    assert "cannot be bound" in routes_in_use(with_jpeg=True)["JPEG"]
    with pytest.raises(pytest.exit.Exception, match="cannot be bound"):
        require_fast_routes()


def test_explain_speaks_of_images_only_where_there_are_some(tmp_path):
    write(tmp_path / "a", [{"n": 1, "image": encoded(noise(8, 8), "JPEG")}] * 4)
    image = EncodedImage(8)
    for features, has_images in (({"n": Fixed("int64")}, False), ({"image": image}, True)):
        with Loader(tmp_path / "a", 1, features=features) as loader:
            list(loader)
        routes = loader.explain().splitlines()[-1]
        assert routes.startswith("C extension: in use; CRC32C: ")
        assert ("JPEG" in routes) == has_images
    stats = loader.stats() | {"workers": 1, "cores": 1}
    stats["compute_loop"]["wait_share"], stats["producers"]["work_seconds"] = 1, 0
    assert "fewer features, or use more cores" in explain(stats, {"n": Fixed("int64")})
    for spec in (image, FeatureList(image), Window(image)):
        assert "store images smaller" in explain(stats, {"image": spec})
