import collections
import logging
import os

import pytest

import prefetchd
from prefetchd.storage.filesystems.remote import web_client
from prefetchd.threads import parallel_map
from tests.storage.remote.data import MIB, drain, file_at, read, write_bytes, write_records
from tests.storage.remote.hub import SIGNATURE, SIGNATURE_SECONDS, answer
from tests.storage.remote.leaks import SECRET, signed, told_by
from tests.storage.remote.server import Fault

KEY = {"X-Api-Key": SECRET}


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_an_epoch_from_the_hub_takes_two_redirects_a_file_at_most(hub, folder, shuffle):
    records = write_records(folder / "a.tfrecord", 96, 100_000, shard_bytes=1_250_000)
    hub.quota = 40  # it counts the questions for an index too
    options = {"features": {"data": prefetchd.Payload()}, "shuffle": shuffle, "memory": "24MB"}
    options |= {"shuffle_buffer": 16} if shuffle is True else {}
    source = f"{hub.url}/a@8.tfrecord"
    with prefetchd.Loader(source, 4, storage_options={"quota_wait": 0}, **options) as loader:
        assert sorted(bytes(data) for batch in loader for data in batch["data"]) == sorted(records)
    redirects = collections.Counter(name for name, _, _ in hub.grants)
    assert len(redirects) == 8 and max(redirects.values()) <= 2
    assert len(hub.cdn.requests) > 2 * 8


def test_a_site_that_is_known_to_redirect_costs_one_redirect_a_file(hub, folder):
    content = [write_bytes(folder / name, 900) for name in ("a.tfrecord", "b.tfrecord", "c")]
    files = [file_at(f"{hub.url}/{name}") for name in ("a.tfrecord", "b.tfrecord", "c")]
    for start in (100, 200):
        assert [file.read(start, 70) for file in files] == [c[start:][:70] for c in content]
    assert [grant[:2] for grant in hub.grants] == [
        ("a.tfrecord", "bytes=0-63"),
        ("b.tfrecord", None),
        ("a.tfrecord", None),
    ]
    assert all(file.takes_ranges for file in files)


def test_many_requests_renew_an_expired_redirect_once(hub, folder):
    content = write_bytes(folder / "a.tfrecord", 1600)
    file = file_at(f"{hub.url}/a.tfrecord", retries=0)
    hub.latency = 0.02
    for hours in (1, 2):
        hub.now += SIGNATURE_SECONDS
        parts = parallel_map(lambda start: file.read(start, 100), range(0, 1600, 100), 16)
        assert (b"".join(parts), len(hub.grants)) == (content, 1 + hours)


def test_a_redirect_that_expires_inside_a_reply(hub, folder):
    content = write_bytes(folder / "a.tfrecord", 9000)
    file = file_at(f"{hub.url}/a.tfrecord")
    file.read(0, 1)
    expire = Fault(lambda _: setattr(hub, "now", SIGNATURE_SECONDS))
    hub.cdn.faults += [Fault(after=1000), expire]
    assert file.read(10, 8000) == content[10:8010]
    assert [request.start for request in hub.cdn.requests[-3:]] == [10, 1010, 1010]


@pytest.mark.parametrize("status", [302, 400, 404, 410, 503, None])
def test_a_target_that_fails_in_any_way_is_asked_for_again(hub, folder, status):
    content = write_bytes(folder / "a.tfrecord", 900)
    file = file_at(f"{hub.url}/a.tfrecord", retries=1)
    file.read(0, 1)
    if status:
        answer(hub.cdn, status, lambda request: request.query["grant"] == "1", Location="/login")
    else:
        hub.cdn.faults.append(Fault(lambda request: request.query["grant"] == "1", 1e9))
    assert (file.read(5, 800), len(hub.grants)) == (content[5:805], 3)


def test_targets_that_serve_only_once(hub, folder):
    content = write_bytes(folder / "a.tfrecord", 6 * MIB)
    hub.is_single_use = True
    assert drain(file_at(f"{hub.url}/a.tfrecord", retries=0).open(0, None, 3 * MIB)) == content


@pytest.mark.parametrize("size", [900, 10])
def test_a_file_replaced_behind_a_kept_redirect(hub, folder, size):
    old = write_bytes(folder / "a.tfrecord", 900)
    file = file_at(f"{hub.url}/a.tfrecord")
    file.read(0, 1)
    new = write_bytes(folder / "new", size, seed=1)
    os.replace(folder / "new", folder / "a.tfrecord")
    assert file.read(100, 800) == old[100:]
    hub.now += SIGNATURE_SECONDS
    with pytest.raises(prefetchd.DataError, match="replaced"):
        file.read(100, 800)
    assert file_at(f"{hub.url}/a.tfrecord").read(0, size) == new


def test_opening_again_finds_the_current_version(hub, folder):
    write_bytes(folder / "a.tfrecord", 900)
    file = file_at(f"{hub.url}/a.tfrecord")
    new = write_bytes(folder / "new", 900, seed=1)
    os.replace(folder / "new", folder / "a.tfrecord")
    assert file.store.file(file.path).version != file.version
    assert file.store.file(file.path).read(0, 900) == new


def test_only_so_many_routes_are_kept(hub, folder, monkeypatch):
    monkeypatch.setattr(web_client, "_MOST_ROUTES", 1)
    content = write_bytes(folder / "a.tfrecord", 900)
    files = [file_at(f"{hub.url}/a.tfrecord?copy={number}") for number in range(2)]
    assert [file.read(1, 900) for file in files * 2] == [content[1:]] * 4
    assert len(hub.grants) == 2 + 4


def test_secrets_stay_with_their_origin(hub, folder, caplog):
    records = write_records(folder / "a.tfrecord", 3)
    with caplog.at_level(logging.DEBUG):
        assert read(signed(hub.url, "a.tfrecord"), headers=KEY) == records
    assert all({"x-api-key", "authorization"} <= r.headers.keys() for r in hub.requests)
    sent = {name for request in hub.cdn.requests for name in request.headers}
    assert sent == {"host", "accept", "accept-encoding", "user-agent", "range"}
    assert SECRET not in repr(hub.cdn.requests)
    assert caplog.text and SECRET not in caplog.text and "Signature" not in caplog.text


@pytest.mark.parametrize("name", ["a.tfrecord", "*.tfrecord"])
def test_a_file_or_a_listing_that_begins_to_redirect(server, secure, certificate, folder, name):
    records = write_records(folder / "a.tfrecord", 3)
    for path in ("/bucket/", "/bucket/a.tfrecord"):
        moved = lambda request, path=path: request.path == path and request.stop != 64  # noqa: E731
        answer(server, 307, moved, Location=secure.url + path)
    url = signed(f"{server.url}/bucket", name)
    assert read(url, headers=KEY, ca_bundle=certificate) == records
    assert secure.requests and SECRET not in repr(secure.requests)
    assert not any("authorization" in request.headers for request in secure.requests)


@pytest.mark.parametrize("link", ["é b?v=1", "%c3%a9%20b?v=1", "../bucket/./é b?v=1#top"])
def test_a_redirect_within_the_origin_keeps_the_headers(web, server, folder, link):
    content = write_bytes(folder / "é b", 900)
    answer(server, 308, lambda r: r.path == "/bucket/a", Location=link.encode().decode("latin-1"))
    assert file_at(f"{web}/a", headers=KEY).read(1, 900) == content[1:]
    assert [request.headers["x-api-key"] for request in server.requests] == [SECRET] * 3
    escaped = "%c3%a9%20b" if "%" in link else "%C3%A9%20b"
    assert server.requests[-1].target == f"/bucket/{escaped}?v=1"


@pytest.mark.parametrize(
    ("fault", "error", "text"),
    [
        ({"status": 403}, PermissionError, "403 Forbidden .* is sent no password or headers"),
        ({"status": 503}, OSError, "503"),
        ({}, ConnectionResetError, "dropped"),
    ],
)
def test_a_target_that_goes_on_failing_is_named_without_its_signature(
    hub, folder, caplog, fault, error, text
):
    write_bytes(folder / "a.tfrecord", 900)
    file = file_at(signed(hub.url, "a.tfrecord"), retries=1)
    hub.cdn.faults.append(Fault(times=1e9, **fault))
    with caplog.at_level(logging.DEBUG), pytest.raises(error, match=text) as caught:
        file.read(0, 900)
    assert f"after a redirect to {hub.cdn.url}," in str(caught.value)
    assert (caught.value.filename, len(hub.grants)) == (f"{hub.url}/a.tfrecord", 2)
    told = told_by(caught.value) + caplog.text
    assert SECRET not in told and SIGNATURE not in told


@pytest.mark.parametrize(
    ("link", "text"),
    [
        (f"/bucket/a?{SECRET}", "in a circle"),
        (f"file:///{SECRET}", "no valid http"),
        (f"https://127.0.0.1:{SECRET}/", "no valid http"),
        (f"{{plain}}/bucket/a?{SECRET}", "from HTTPS to plain HTTP"),
        ("", "302 Found"),
    ],
)
def test_a_bad_redirect(server, secure, certificate, link, text):
    answer(secure, 302, Location=link.format(plain=server.url))
    with pytest.raises(OSError, match=text) as caught:
        file_at(f"{secure.url}/bucket/a", ca_bundle=certificate)
    assert SECRET not in told_by(caught.value) and not server.requests
