import pytest

from tests.sidecar.harness import Sidecar, stream, write_config, write_data


@pytest.fixture
def start(tmp_path):
    """Starts sidecars on the usual data, and kills them afterwards."""
    write_data(tmp_path)
    started = []

    def start(streams=None, process_options=None, **settings):
        config = write_config(tmp_path, streams or {"train": stream(epochs="endless")}, **settings)
        started.append(Sidecar(config, **(process_options or {})))
        return started[-1]

    yield start
    for sidecar in started:
        sidecar.kill()


@pytest.fixture(scope="module")
def sidecar(request, tmp_path_factory):
    """One sidecar for a whole module, with the streams that its `streams(folder)` returns."""
    folder = tmp_path_factory.mktemp("sidecar")
    write_data(folder)
    sidecar = Sidecar(write_config(folder, request.module.streams(folder)))
    try:
        yield sidecar.ready()
    finally:
        sidecar.kill()
