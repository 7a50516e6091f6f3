import base64
import logging

import pytest
from PIL import Image

import prefetchd
from prefetchd.storage.filesystems.locating import locate
from tests.storage.remote.data import file_at, is_read, read, write_bytes, write_records
from tests.storage.remote.leaks import SECRET, signed, told_by
from tests.storage.remote.server import Fault


def test_secrets_reach_the_server_unchanged(web, folder, server):
    records = write_records(folder / "k=a+b.tfrecord", 3)
    assert read(signed(web, "k%3Da%2Bb.tfrecord")) == records
    login = f"Basic {base64.b64encode(f'user:{SECRET}'.encode()).decode()}"
    assert {(r.method, r.target, r.headers["authorization"]) for r in server.requests} == {
        ("GET", f"/bucket/k%3Da%2Bb.tfrecord?X-Amz-Signature={SECRET}%2F", login)
    }


@pytest.mark.parametrize("when", [lambda request: True, is_read], ids=["opening", "reading"])
@pytest.mark.parametrize(
    "fault", [{"status": 403}, {"status": 404}, {"status": 400}, {"status": 503}, {}, {"stall": 1}]
)
def test_errors_and_logs_hold_no_secret(web, folder, server, caplog, when, fault):
    write_records(folder / "a.tfrecord", 3)
    server.faults.append(Fault(when, 1e9, **fault))
    url = signed(web, "a.tfrecord")
    with caplog.at_level(logging.DEBUG), pytest.raises(OSError) as caught:
        read(url, retries=1, timeout=0.1 if "stall" in fault else 20)
    assert caught.value.filename == f"{web}/a.tfrecord"
    assert SECRET not in told_by(caught.value) + caplog.text


@pytest.mark.parametrize(
    "url",
    [
        f"http://user:{SECRET}/x@127.0.0.1:1/a",
        f"http://user:{SECRET}@[127.0.0.1/a",
        f"s3://key:{SECRET}@bucket/a",
        f"s3://key:{SECRET}/x@bucket/a",
        f"az://container/a?sv=1&sig={SECRET}",
    ],
)
def test_a_malformed_url_is_not_quoted(url):
    with pytest.raises(ValueError) as caught:
        locate(url)
    assert SECRET not in told_by(caught.value)


def test_keys_data_errors_and_the_cache_hold_no_secret(web, folder, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PREFETCHD_CACHE_DIR", str(cache := tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("PREFETCHD_CACHE_BYTES", "10MB")
    write_records(folder / "a.tfrecord", 3)
    (folder / "a_tfrecord.prefetchd").unlink()
    with open(folder / "a.tfrecord", "ab") as file:
        file.write(b"cut")
    data = prefetchd.RandomAccess(signed(web, "a.tfrecord"), features={"key": prefetchd.Key()})
    assert data[0]["key"] in (f"{web}/a.tfrecord:0", f"{web}/a.tfrecord:0".encode())
    with pytest.raises(prefetchd.DataError) as caught:
        data[3]
    kept = [f"{path}{path.read_bytes()}" for path in cache.rglob("*") if path.is_file()]
    assert len(kept) >= 3 and SECRET not in f"{told_by(caught.value)}{data!r}{kept}"


def test_image_folders_hold_no_secret(web, folder, home):
    (folder / "photos/a cat").mkdir(parents=True)
    Image.new("RGB", (8, 8)).save(folder / "photos/a cat/1.png")
    prefetchd.pack(signed(web, "photos"), home / "packed")
    [example] = prefetchd.read_examples(home / "packed")
    assert example["image/filename"] == [b"a cat/1.png"]
    for name, error in (("photos", ValueError), ("missing", FileNotFoundError)):
        with pytest.raises(error) as caught:
            prefetchd.RandomAccess(prefetchd.ImageFolder(signed(web, name), ["dog"]))
        assert SECRET not in told_by(caught.value)


def test_a_new_signature_keeps_the_address_and_another_query_does_not(web, folder):
    write_bytes(folder / "a", 1)
    queries = ("id=1&sig=a&se=1", "id=1&sig=b&se=2", "id=2&sig=a&se=1")
    first, renewed, other = (file_at(f"{web}/a?{query}").address for query in queries)
    assert first == renewed != other


@pytest.mark.parametrize("status", [400, 403])
def test_a_signature_for_one_file_only(web, folder, server, status):
    write_records(folder / "a.tfrecord", 5)
    server.faults.append(Fault(lambda r: not r.path.endswith("/a.tfrecord"), 1e9, status))
    features = {"data": prefetchd.Payload()}
    assert len(prefetchd.RandomAccess(signed(web, "a.tfrecord"), features=features)) == 5


def test_https_checks_the_certificate(folder, secure, certificate):
    records = write_records(folder / "a.tfrecord", 3)
    assert read(f"{secure.url}/bucket/*.tfrecord", ca_bundle=certificate) == records
    with pytest.raises(OSError, match="certificate is not trusted"):
        read(f"{secure.url}/bucket/a.tfrecord")
