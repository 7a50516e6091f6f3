"""Keys that obstore refuses."""

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import prefetchd
from prefetchd.storage.filesystems.locating import locate
from tests.storage.remote.data import read, write_bytes, write_records

LOGINS = {
    "s3": {"key": "dummy", "secret": "dummy", "token": "session", "request_payer": True},
    "gs": {"bearer_token": "dummy"},
    "az": {"account_name": "account", "anon": True},
}


@pytest.fixture(params=["s3", "gs"])
def scheme(request):
    return request.param


@pytest.fixture
def options(scheme, cloud):
    return {"endpoint": cloud.url, **LOGINS[scheme]}


@pytest.fixture
def records(cloud, tmp_path):
    """Those of `data/train-*`, which take two pages of a listing."""
    records = write_records(path := tmp_path / "a.tfrecord", 2, 10)
    cloud.objects = {f"data/train-{name}": path.read_bytes() for name in ("a b", "a+b", "é", "%41")}
    return records * 4


@pytest.mark.parametrize("key", ["Icon\r", "zz\x01", "/stray", "../stray", "old\n/a"])
def test_an_unrelated_key_does_not_stop_a_glob(scheme, cloud, options, records, key):
    cloud.objects[f"data/{key}"] = b"other"
    assert read(f"{scheme}://bucket/data/train-*", **options) == records


def test_files_are_described_as_obstore_does(scheme, cloud, options, records):
    store, path = locate(f"{scheme}://bucket/data", options)
    usual = [(file.path, file.size, file.version) for file in store.contents(path).files]
    cloud.objects["data//stray"] = b"other"
    assert [(file.path, file.size, file.version) for file in store.contents(path).files] == usual


def test_what_is_left_out_is_named(scheme, cloud, options, records, caplog):
    cloud.objects |= {"data/Icon\r": b"", "data//train-9": b"other"}
    assert read(f"{scheme}://bucket/data", **options) == records
    assert caplog.text.count(f"{scheme}://bucket/data// and any key like it is left out") == 1


def test_a_key_that_was_asked_for_is_an_error(scheme, cloud, options, records):
    cloud.objects["data/train-9\r"] = cloud.objects["data/train-é"]
    with pytest.raises(OSError, match=r"control character; rename it.*train-9\\r"):
        read(f"{scheme}://bucket/data/train-*", **options)
    with pytest.raises(OSError, match="control character"):
        locate(f"{scheme}://bucket", options)[0].create(f"{scheme}://bucket/new\r")


def test_a_walk(scheme, cloud, options):
    cloud.objects = {"d/": b"", "d/cat/": b"", "d/cat/Icon\r": b"", "d/cat/1": b"1", "d//2": b"2"}
    store, path = locate(f"{scheme}://bucket/d", options)
    assert list(store.walk(path)) == ["cat/1", "cat/Icon\r"]


def test_the_listing_has_the_same_login_and_patience(scheme, cloud, options, records):
    cloud.objects["data/Icon\r"], cloud.failures = b"", [500, 502]
    assert read(f"{scheme}://bucket/data/train-*", **options, headers={"X-Team": "a"}) == records
    url, _, headers, _ = cloud.asked("encoding-type")[-1]
    assert headers["x-team"] == "a"
    if scheme == "gs":
        assert headers["authorization"] == "Bearer dummy"
    else:  # what arrived is what was signed
        amazon = {name: value for name, value in headers.items() if name.startswith("x-")}
        assert {"x-amz-request-payer", "x-amz-security-token"} <= amazon.keys()
        request = AWSRequest("GET", f"http://{url}", amazon)
        request.context["timestamp"] = headers["x-amz-date"]
        auth = S3SigV4Auth(Credentials("dummy", "dummy"), "s3", "us-east-1")
        text = auth.string_to_sign(request, auth.canonical_request(request))
        assert headers["authorization"].endswith(f"Signature={auth.signature(text, request)}")
    cloud.failures = [403]
    with pytest.raises(PermissionError, match="403"):
        read(f"{scheme}://bucket/data/train-*", **options)


@pytest.mark.parametrize("scheme", ["az"])
@pytest.mark.parametrize(("key", "named"), [("/stray", "data//"), ("a\x7f", r"data/a\\u\{7f\}")])
def test_azure_names_the_key_and_the_way_round(cloud, options, records, key, named):
    files = [f"az://bucket/{key}" for key in cloud.objects]
    cloud.objects[f"data/{key}"] = b"other"
    with pytest.raises(OSError, match=f"with the key '{named}'.*give the files as a list"):
        read("az://bucket/data/train-*", **options)
    assert read(files, **options) == records
    with pytest.raises(OSError, match="cannot list a folder with the key"):
        prefetchd.Writer("az://bucket/data/new.tfrecord", storage_options=options)


def test_a_writer_beside_such_a_key(bucket, folder):
    write_bytes(folder / "data/Icon\r", 0)
    records = write_records(f"{bucket}/data/train.tfrecord", 20, shard_bytes=10_000)
    assert read(f"{bucket}/data") == records
