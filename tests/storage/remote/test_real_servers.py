"""Against SeaweedFS (S3) and Azurite (Azure's emulator), which check signatures for real."""

import base64
import contextlib
import datetime
import hmac
import json
import os
import pathlib
import shutil
import socket
import subprocess
import time
import urllib.parse
import urllib.request

import pytest

import prefetchd
from prefetchd.storage.filesystems.locating import locate
from prefetchd.storage.filesystems.remote import bucket as buckets
from prefetchd.threads import parallel_map
from tests.storage.remote.data import MIB, drain, file_at, read, write_records

pytestmark = pytest.mark.peers

KEY = base64.b64encode(b"dummy").decode()


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [bound.getsockname()[1] for bound in sockets]


@contextlib.contextmanager
def running(program, arguments, folder, **variables):
    if not (path := shutil.which(program)):
        pytest.skip(f"{program} is not on PATH")
    variables |= {"HOME": str(folder), "PATH": os.environ["PATH"]}
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(
            [path, *arguments], cwd=folder, env=variables, stdout=log, stderr=log
        )
    try:
        yield
    finally:
        process.kill()
        process.wait()


def eventually(attempt):
    deadline = time.monotonic() + 90
    while True:
        try:
            return attempt()
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def s3_client(options):
    from obstore.store import S3Store

    limits = {"allow_http": True}
    return S3Store("bucket", config=options, client_options=limits, retry_config={"max_retries": 0})


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweed")
    credentials = [{"accessKey": "dummy", "secretKey": KEY}]
    actions = ["Admin", "Read", "Write", "List"]
    identities = [{"name": "tester", "credentials": credentials, "actions": actions}]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [
        f"{part}.port{rpc}" for part in ("master", "volume", "filer", "s3") for rpc in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = """
        -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
        -volume.max=32 -master.volumeSizeLimitMB=1000 -filer.localSocket=filer.sock
        -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock
    """
    arguments = ["server", *flags.split(), *(f"-{name}={port}" for name, port in ports.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    options = {"endpoint": endpoint, "access_key_id": "dummy", "secret_access_key": KEY}
    # Its usual seven volumes take it 15 s to make.
    with running("weed", arguments, folder, WEED_MASTER_VOLUME_GROWTH_COPY_1="1"):
        eventually(lambda: s3_client(options).put("ready", b"1"))  # which makes the bucket
        yield options
    for port in ports.values():
        for left_behind in pathlib.Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
            left_behind.unlink()


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    [port] = free_ports(1)
    arguments = (
        f"--blobHost 127.0.0.1 --blobPort {port} --inMemoryPersistence --disableTelemetry "
        "--skipApiVersionCheck --silent"
    ).split()
    folder, endpoint = tmp_path_factory.mktemp("azurite"), f"http://127.0.0.1:{port}/tester"
    # obstore cannot make a container, so this signs the one request that does.
    signed = {"sp": "c", "ss": "b", "srt": "c", "se": "2100-01-01T00:00:00Z", "sv": "2019-12-12"}
    text = f"tester\nc\nb\nc\n\n{signed['se']}\n\n\n{signed['sv']}\n"
    signed["sig"] = base64.b64encode(hmac.digest(b"dummy", text.encode(), "sha256"))
    url = f"{endpoint}/bucket?restype=container&{urllib.parse.urlencode(signed)}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with running("azurite-blob", arguments, folder, AZURITE_ACCOUNTS=f"tester:{KEY}"):
        eventually(lambda: opener.open(urllib.request.Request(url, method="PUT")).close())
        yield {"connection_string": f"AccountName=tester;AccountKey={KEY};BlobEndpoint={endpoint}"}


@pytest.fixture
def real(request, monkeypatch):
    """A new folder in a real bucket, reached through the store's usual variables."""
    options, folder = request.getfixturevalue(request.param), os.urandom(4).hex()
    if request.param == "azurite":
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", options["connection_string"])
        return f"az://bucket/{folder}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", options["endpoint"])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    return f"s3://bucket/{folder}"


on_both = pytest.mark.parametrize("real", ["seaweed", "azurite"], indirect=True)
on_s3 = pytest.mark.parametrize("real", ["seaweed"], indirect=True)


def put(url, content):
    store, path = locate(url)
    sink = store.create(path)
    sink.write(content)
    sink.finish()


def names_in(url):
    store, path = locate(url)
    return [file.basename for file in store.contents(path).files]


@on_both
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_what_is_written_is_read_by_every_name(real, compression):
    real += "/a b+é"
    records = write_records(f"{real}/train.tfrecord", compression=compression, shard_bytes=100_000)
    assert len(names_in(real)) == 5
    for name in ("", "/", "/train-*", "/train@4.tfrecord", "/train"):
        assert read(real + name) == records


@on_both
@pytest.mark.parametrize("shuffle", [True, "global"])
def test_the_batches_are_those_on_disk(real, tmp_path, shuffle):
    def batches(root):
        write_records(f"{root}/train.tfrecord", shard_bytes=100_000)
        options = {"features": {"data": prefetchd.Payload()}, "rank": 1, "world_size": 2}
        with prefetchd.Loader(
            f"{root}/train-*", 32, shuffle=shuffle, epochs=2, **options
        ) as loader:
            return [batch["data"].tolist() for batch in loader], loader.state_dict()

    assert batches(real) == batches(tmp_path)


@on_both
@pytest.mark.parametrize("most_copied_bytes", [MIB, 100 * MIB])
def test_a_file_of_several_parts(real, monkeypatch, most_copied_bytes):
    monkeypatch.setattr(buckets, "_MOST_COPIED_BYTES", most_copied_bytes)
    records = write_records(f"{real}/a.tfrecord", 12, MIB, storage_options={"part_bytes": "5MiB"})
    assert read(real) == records and len(names_in(real)) == 2


@on_both
def test_an_exception_leaves_nothing(real):
    options = {"shard_bytes": 7 * MIB, "storage_options": {"part_bytes": "5MiB"}}
    with pytest.raises(KeyError), prefetchd.Writer(f"{real}/a", **options) as writer:
        for _ in range(12):
            writer.write(bytes(MIB))
        raise KeyError
    assert names_in(real) == []


@on_both
def test_empty_missing_and_replaced_objects(real):
    put(f"{real}/empty", b"")
    assert read(f"{real}/empty") == []
    with pytest.raises(FileNotFoundError):
        read(f"{real}/missing.tfrecord")
    put(f"{real}/a", b"1" * 1000)
    file = file_at(f"{real}/a")
    put(f"{real}/a", b"2" * 1000)
    with pytest.raises(prefetchd.DataError, match="replaced"):
        drain(file.open())


@on_both
def test_a_wrong_key_is_a_refusal(real):
    wrong = {"key": "dummy", "secret": "d3Jvbmc=", "account_key": "d3Jvbmc="}
    wrong |= {
        "azure_endpoint": locate(real)[0]._access().config["endpoint"],
        "account_name": "tester",
    }
    with pytest.raises(PermissionError):
        read(f"{real}/a.tfrecord", **wrong)


@on_s3
def test_a_listing_of_more_than_one_page(real, seaweed):
    client, names = s3_client(seaweed), [f"{number:04}" for number in range(1100)]
    parallel_map(lambda name: client.put(f"{real.rpartition('/')[2]}/{name}", b""), names, 8)
    store, path = locate(real)
    assert names_in(real) == sorted(store.walk(path)) == names


@on_s3
def test_a_listing_past_a_key_that_obstore_refuses(real, seaweed):
    from botocore.session import Session

    real += "/a b+é"
    records = write_records(f"{real}/train.tfrecord", shard_bytes=100_000)
    client = Session().create_client("s3", endpoint_url=seaweed["endpoint"])
    client.put_object(Bucket="bucket", Key=f"{real.removeprefix('s3://bucket/')}/Icon\r", Body=b"")
    assert "Icon\r" in names_in(real) and read(f"{real}/train-*") == records


@pytest.mark.parametrize("real", ["azurite"], indirect=True)
def test_a_signature_beats_a_wrong_key_in_a_variable(real, monkeypatch):
    import obstore

    put(f"{real}/a", b"content")
    store, path = locate(f"{real}/a")
    url = obstore.sign(store._client("read"), "GET", store._key(path), datetime.timedelta(hours=1))
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "d3Jvbmc=")
    assert file_at(path, sas_token=url.partition("?")[2], anon=False).read(0, 7) == b"content"


@on_s3
def test_a_presigned_url(real, seaweed):
    import obstore

    records = write_records(f"{real}/k=a+b.tfrecord")
    key = f"{real.rpartition('/')[2]}/k=a+b.tfrecord"
    url = obstore.sign(s3_client(seaweed), "GET", key, datetime.timedelta(minutes=10))
    data = prefetchd.RandomAccess(url, features={"data": prefetchd.Payload()})
    assert read(url) == records and data[7]["data"] == records[7]
    with pytest.raises(PermissionError) as caught:
        read(url[:-4] + "0000")
    assert "X-Amz" not in str(caught.value)
