"""Each text that we look for in obstore's errors, provoked from obstore itself.

The one for running out of descriptors is in test_web.py.
"""

import socket

import pytest

from prefetchd.storage.filesystems.remote import bucket, lazy_imports
from prefetchd.storage.filesystems.remote.clients import client_arguments
from prefetchd.storage.filesystems.remote.failures import Failure, Kind, guarded
from prefetchd.storage.filesystems.remote.settings import Settings
from tests.storage.remote.data import write_bytes
from tests.storage.remote.hub import add_headers, answer
from tests.storage.remote.server import Fault

_ENDPOINTS = {
    "S3Store": lambda url: {"endpoint": url},
    "GCSStore": lambda url: {"base_url": url},
    "AzureStore": lambda url: {"endpoint": url, "account_name": "dummy"},
}


def client_of(name, config, operation="read", **settings):
    arguments = client_arguments(Settings(**settings), operation, None)
    arguments["client_options"]["allow_http"] = True
    return getattr(lazy_imports.obstore().store, name)("bucket", config=config, **arguments)


def judged(call):
    with pytest.raises(Failure) as caught:
        guarded(call)
    return caught.value.kind, str(caught.value)


@pytest.fixture(params=_ENDPOINTS)
def failure_at(request, folder):
    write_bytes(folder / "a", 9000)

    def failure_at(url, **settings):
        config = {**_ENDPOINTS[request.param](url), "skip_signature": True}
        client = client_of(request.param, config, **settings)
        return judged(lambda: list(client.get("a", options={"range": (1, 8000)}).stream()))

    return failure_at


def test_statuses_and_their_codes(failure_at, server):
    for status, code, kind in [
        (404, "NoSuchKey", Kind.MISSING),
        (401, "NoAuthenticationInformation", Kind.REFUSED),
        (403, "AccessDenied", Kind.REFUSED),
        (400, "ExpiredToken", Kind.REFUSED),
        (400, "RequestTimeout", Kind.BUSY),
        (400, "InvalidArgument", Kind.REJECTED),
        (416, "InvalidRange", Kind.PAST_THE_END),
        (429, "TooManyRequests", Kind.BUSY),
        (503, "SlowDown", Kind.BUSY),
    ]:
        body = f'<?xml version="1.0"?>\n<Error><Code>{code}</Code></Error>'
        answer(server, status, times=1, body=body.encode())
        found, reason = failure_at(server.url)
        assert found is kind and reason.startswith(f"The server answered {status}")
        assert reason.endswith(f"({code})")


def test_a_status_after_obstores_own_retries(server):
    answer(server, 429)
    client = client_of(
        "S3Store", {"endpoint": server.url, "skip_signature": True}, "list", retries=2
    )
    assert judged(client.list_with_delimiter) == (
        Kind.BUSY,
        "The server answered 429 Too Many Requests",
    )
    assert len(server.requests) == 3


@pytest.mark.parametrize("after", [None, 100], ids=["headers", "body"])
def test_a_stall_and_a_drop(failure_at, server, after):
    server.faults += [Fault(after=after), Fault(after=after, stall=True)]
    assert failure_at(server.url) == (Kind.DROPPED, "The connection was dropped")
    assert failure_at(server.url, timeout=0.05) == (Kind.STALLED, "The server stopped answering")


def test_no_connection(failure_at):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        found = failure_at(f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert found == (Kind.UNREACHABLE, "Cannot connect (Connection refused)")
    # No query can hold so long a name, so no name server is asked.
    found = failure_at(f"http://{'a' * 64}.invalid")
    assert found == (Kind.UNREACHABLE, "Cannot connect (no such host)")


def test_an_untrusted_certificate(failure_at, secure):
    kind, reason = failure_at(secure.url)
    assert kind is Kind.OTHER and "certificate is not trusted (" in reason


def test_redirects(failure_at, server):
    answer(server, 301)
    assert failure_at(server.url) == (Kind.OTHER, "The bucket is in another region; set AWS_REGION")
    answer(server, 307, Location="/bucket/a")
    assert failure_at(server.url) == (Kind.OTHER, "The server redirects in a circle")


def test_what_obstore_passes_on_in_a_redirect(server, hub, folder):
    """The limit that docs/remote.md lists, and why web servers are read without it."""
    write_bytes(folder / "a", 9)
    answer(server, 307, Location=f"{hub.url}/a")
    config = {**_ENDPOINTS["AzureStore"](server.url), "sas_key": "sig=dummy"}
    client_of("AzureStore", config, headers={"X-Key": "dummy", "Authorization": "dummy"}).get("a")
    [sent] = [request.headers for request in hub.requests]
    assert "authorization" not in sent and "x-key" in sent and "sig=dummy" in sent["referer"]


def test_a_reply_with_no_tag(server, folder):
    write_bytes(folder / "a", 9)
    server.has_tags = False
    client = client_of("GCSStore", {"base_url": server.url, "skip_signature": True})
    assert bucket._NO_LENGTH.search(judged(lambda: client.get("a"))[1])


def test_a_key_that_spoils_a_listing(server, folder):
    write_bytes(folder / "a\tb", 9)
    client = client_of("S3Store", {"endpoint": server.url, "skip_signature": True})
    with pytest.raises(lazy_imports.obstore().exceptions.InvalidPathError) as caught:
        client.list_with_delimiter()
    assert bucket._REFUSED_KEY.search(str(caught.value))[1] == r"a\tb"


def test_a_range_that_is_ignored(failure_at, server):
    server.takes_ranges = False
    assert failure_at(server.url)[0] is Kind.RANGE_IGNORED


def test_a_reply_with_no_length(failure_at, server):
    add_headers(server, Content_Length=None)
    kind, reason = failure_at(server.url)
    assert kind is Kind.REJECTED and "no Content-Length" in reason


@pytest.mark.parametrize("header", ["Content-Disposition", "Content-Type"])
def test_a_header_that_is_not_ascii(failure_at, server, header):
    add_headers(server, **{header: "é"})
    kind, reason = failure_at(server.url)
    assert kind is Kind.OTHER and f"{header} is not ASCII; change that header" in reason


@pytest.mark.parametrize(("status", "kind"), [(400, Kind.REFUSED), (503, Kind.BUSY)])
def test_a_token_that_is_not_given(server, status, kind):
    server.faults.append(Fault(times=1e9, status=status))
    login = dict.fromkeys(["client_id", "client_secret", "tenant_id"], "dummy")
    config = {**_ENDPOINTS["AzureStore"](server.url), **login, "authority_host": server.url}
    found, reason = judged(lambda: client_of("AzureStore", config).get("a"))
    assert found is kind and reason.startswith("No credentials")
    assert [request.path for request in server.requests] == ["/dummy/oauth2/v2.0/token"]
