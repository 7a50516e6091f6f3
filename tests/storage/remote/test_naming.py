import pickle
import sys

import pytest

import prefetchd
from prefetchd.storage.filesystems.locating import locate
from prefetchd.storage.tfrecord import discovery
from tests.storage.remote.data import file_at, read, write_bytes, write_records
from tests.storage.remote.server import Fault


@pytest.mark.parametrize(
    "name", ["set", "set/", "set/train-*", "set/train@4.tfrecord", "set/train", "*/train-*"]
)
def test_every_way_to_name_shards(site, folder, name):
    records = write_records(folder / "set/train.tfrecord", 40, shard_bytes=10_500)
    assert read(f"{site}/{name}") == records


@pytest.mark.parametrize(
    "pattern",
    ["*", "**", "**/*.x", "a/**", "*/*", "[ab]/b/*", "a/.*", "**/b/*", "o [1]/*", "a/*/c.x", "z*"],
)
def test_globs_match_what_they_match_on_disk(bucket, folder, pattern):
    for name in ("t.x", "a/1.x", "a/.h", "a/b/c.x", "a-b/c.x", "b/b/d", ".git/e.x", "o [1]/f"):
        write_bytes(folder / name, 1)

    def names(root):
        store, path = locate(f"{root}/{pattern}")
        return [file.name.removeprefix(str(root)) for file in store.match(path).files]

    assert names(bucket) == names(folder)
    assert names(bucket) or pattern == "z*"


def test_odd_names(site, folder):
    records = write_records(folder / "a b+é&=%20/c d+%.tfrecord", 3)
    escaped = "a%20b%2B%C3%A9%26=%2520" if site.startswith("http") else "a b+é&=%20"
    [file] = discovery.resolve(f"{site}/{escaped}")
    assert file.basename == "c d+%.tfrecord"
    assert read(file.path) == records


def test_listings_are_read_to_their_last_page(bucket, folder, server):
    records = write_records(folder / "train.tfrecord", 50, 10, shard_bytes=1)
    server.page_keys = 7
    server.faults.append(Fault(lambda r: "continuation-token" in r.query, times=3, status=503))
    assert read(f"{bucket}/train-*") == records
    pages = [request for request in server.requests if "continuation-token" in request.query]
    assert len(pages) == 7 + 3  # each retry asks for its own page, not for the first


def test_a_missing_shard_is_named(site, folder):
    write_records(folder / "train.tfrecord", 4, shard_bytes=1)
    (folder / "train-00002-of-00004.tfrecord").unlink()
    for name in ("train@4.tfrecord", ""):
        with pytest.raises(FileNotFoundError, match="train-00002-of-00004"):
            read(f"{site}/{name}")


def test_numbered_shards_need_no_right_to_list(site, folder, server):
    records = write_records(folder / "train.tfrecord", 40, 10, shard_bytes=1)
    # S3 then answers 403 for whatever is not there.
    server.faults.append(Fault(lambda r: not (server.root / r.path[1:]).is_file(), 1e9, 403))
    assert read(f"{site}/train@40.tfrecord") == records


def test_a_glob_on_a_server_that_lists_nothing_says_what_to_do(web, folder, server):
    write_records(folder / "a.tfrecord", 1)
    server.lists = False
    with pytest.raises(FileNotFoundError, match="use name@N or a list"):
        read(f"{web}/*.tfrecord")


def test_a_listing_that_is_cut_short_is_fetched_again(web, folder, server):
    records = write_records(folder / "train.tfrecord", 9, shard_bytes=1)
    server.faults.append(Fault(lambda request: request.path == "/bucket/", times=2, after=150))
    assert read(f"{web}/train-*") == records


def test_an_empty_file_has_no_records(site, folder):
    (folder / "empty.tfrecord").touch()
    assert read(f"{site}/empty.tfrecord") == []


def test_whole_files_and_image_folders(site, folder):
    contents = [write_bytes(folder / name, 100, name) for name in ("cat/1.png", "dog/x/2.jpg")]
    features = {"image": prefetchd.Fixed("bytes"), "label": prefetchd.Fixed("int64")}
    images = prefetchd.RandomAccess(prefetchd.ImageFolder(site), features=features)
    assert [(row["image"], row["label"]) for row in images] == [(contents[0], 0), (contents[1], 1)]
    [row] = prefetchd.RandomAccess(prefetchd.Files(f"{site}/c*/*.png"))
    assert (row["path"], row["data"]) == (f"{site}/cat/1.png", contents[0])


def test_a_pickled_file_is_the_same_version(site, folder):
    content = write_bytes(folder / "a", 100)
    pickled = pickle.dumps(file_at(f"{site}/a", retries=2))
    file = pickle.loads(pickled)
    assert (file.read(0, 200), file.store.settings.retries) == (content, 2)
    write_bytes(folder / "a", 101)
    with pytest.raises(prefetchd.DataError, match="replaced"):
        pickle.loads(pickled).read(0, 10)


def test_an_unknown_scheme_lists_the_known():
    with pytest.raises(ValueError, match="ftp:// is not .* s3://, gs://, az://, http://, https://"):
        locate("ftp://127.0.0.1/a")


@pytest.mark.parametrize("module", ["obstore", "botocore.session"])
def test_without_the_extra_the_error_says_what_to_install(s3, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r'pip install "\.\[remote\]"'):
        read(f"{s3}/a")
