import os
import shutil
import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from prefetchd.storage.filesystems.remote import clients, failures
from tests.storage.remote.cloud import Cloud
from tests.storage.remote.hub import Hub
from tests.storage.remote.server import Server

_STORE_VARIABLES = ("AWS_", "AZUR", "GOOGLE_", "CLOUDSDK_", "STORAGE_EMULATOR_", "BOTO_")


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path_factory):
    """Nothing of the user's is read, and nothing asks a metadata service or a proxy."""
    for name in list(os.environ):
        if name.startswith(_STORE_VARIABLES) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("SERVICE_ACCOUNT", raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("home")))
    return folder


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    for module in (failures, clients):
        monkeypatch.setattr(module, "FIRST_PAUSE_SECONDS", 0.001)
        monkeypatch.setattr(module, "LONGEST_PAUSE_SECONDS", 0.02)


@pytest.fixture
def server(tmp_path):
    (tmp_path / "bucket").mkdir()
    server = Server(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def cloud(monkeypatch):
    """It also stands in for every other host and the machine's identity, which none may ask."""
    cloud = Cloud()
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "AZURE_MSI_ENDPOINT"):
        monkeypatch.setenv(name, cloud.url)
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, cloud.host)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield cloud
    cloud.stop()
    assert not cloud.strays


@pytest.fixture
def hub(folder, tmp_path_factory):
    hub = Hub(folder, tmp_path_factory.mktemp("blobs"))
    yield hub
    hub.stop()


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """One for 127.0.0.1, with its key in the same file."""
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificate")
    path = tmp_path_factory.mktemp("tls") / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:false"
    arguments = [*f"{command} {extensions}".split(), "-keyout", path, "-out", path]
    subprocess.run(arguments, check=True, capture_output=True)
    return path


@pytest.fixture
def secure(server, certificate):
    """The files of `server`, over HTTPS."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    secure = Server(server.root, tls)
    yield secure
    secure.stop()


@pytest.fixture
def folder(server):
    """What `site` serves."""
    return server.root / "bucket"


@pytest.fixture
def web(server):
    return f"{server.url}/bucket"


@pytest.fixture
def s3(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    return "s3://bucket"


@pytest.fixture
def gs(server, monkeypatch):
    monkeypatch.setenv("GOOGLE_BASE_URL", server.url)
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "dummy")
    return "gs://bucket"


@pytest.fixture(params=["s3", "gs"])
def bucket(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["s3", "gs", "web"])
def site(request):
    return request.getfixturevalue(request.param)


class Place(NamedTuple):
    url: str
    folder: Path


@pytest.fixture(params=["disk", "s3", "web"])
def place(request, tmp_path):
    """A folder, and the source that reads it, on disk and in each kind of store."""
    if request.param == "disk":
        return Place(str(tmp_path), tmp_path)
    return Place(request.getfixturevalue(request.param), request.getfixturevalue("folder"))
