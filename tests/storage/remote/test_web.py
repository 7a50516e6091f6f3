import base64
import errno
import resource
import socket
import ssl
import subprocess
import sys

import pytest
import urllib3

from prefetchd.storage.filesystems.remote import authorities, connections
from prefetchd.storage.filesystems.remote.proxies import proxy_for
from prefetchd.storage.filesystems.remote.web_reply import WebReply
from tests.storage.remote.data import file_at, read, write_bytes, write_records
from tests.storage.remote.hub import add_headers, answer
from tests.storage.remote.leaks import SECRET, told_by
from tests.storage.remote.server import Server


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_headers_need_not_be_ascii(web, folder, server, encoding):
    records = write_records(folder / "a.tfrecord", 3)
    text = 'attachment; filename="Åé\x85"'.encode(encoding).decode("latin-1")
    add_headers(server, Content_Disposition=text, Content_Type=text, ETag=text, Last_Modified=text)
    assert read(f"{web}/a.tfrecord", headers={"X-Name": "日本"}) == records
    assert server.requests[0].headers["x-name"].encode("latin-1") == "日本".encode()


@pytest.mark.parametrize(
    "told", ["bytes 0-99/900", "bytes 100-198/900", "bytes 100-199/*", "pages 1-2/3", None]
)
def test_another_range_than_was_asked_for_is_refused(web, folder, server, told):
    write_bytes(folder / "a", 900)
    file = file_at(f"{web}/a")
    add_headers(server, Content_Range=told)
    with pytest.raises(OSError, match="Content-Range does not fit"):
        file.read(100, 100)


def test_a_body_must_be_as_long_as_its_range(web, server):
    answer(server, 206, body=bytes(900), Content_Range="bytes 0-63/900")
    with pytest.raises(OSError, match="Content-Range does not fit"):
        file_at(f"{web}/a")


def test_a_reply_that_is_dropped_unread_is_closed(web, folder):
    write_bytes(folder / "a", 900)
    response = urllib3.request("GET", f"{web}/a", preload_content=False)
    chunks = WebReply(response, None).stream(1)
    assert not response.closed
    del chunks
    assert response.closed


def test_a_whole_file_needs_a_length(web, folder, server):
    write_bytes(folder / "a", 900)
    server.takes_ranges = False
    add_headers(server, Content_Length=None)
    with pytest.raises(OSError, match="no Content-Length"):
        file_at(f"{web}/a")


def test_urls_share_a_connection_until_it_has_been_idle_for_long(web, folder, server, monkeypatch):
    content, ports = write_bytes(folder / "a", 900), set()
    answer(server, 500, lambda _: ports.update(c.getpeername() for c in server.connections))
    files = [file_at(f"{web}/a?X-Amz-Signature={number}") for number in range(5)]
    assert files[0].store.find(f"{web}/missing") is None
    assert [file.read(1, 900) for file in files] == [content[1:]] * 5 and len(ports) == 1
    monkeypatch.setattr(connections, "_IDLE_SECONDS", 0)
    assert files[0].read(1, 900) == content[1:] and len(ports) == 2


@pytest.mark.slow
def test_80_presigned_urls_under_256_descriptors(web, folder, server):
    write_bytes(folder / "a", 900)
    server.latency = 0.01
    script = f"""
import resource
from prefetchd.threads import parallel_map
from tests.storage.remote.data import file_at
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
files = [file_at(f"{web}/a?X-Amz-Signature={{n}}", retries=0) for n in range(80)]
for file in files:  # several requests at once, as a stream has
    parallel_map(lambda start: file.read(start, 9), range(6), 6)
print(sum(parallel_map(lambda file: len(file.read(0, 9)), files * 4, 320)))
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"2880\n"
    assert server.most_active <= 256 // 4


def test_running_out_of_descriptors_is_said_so(site, folder, server):
    write_bytes(folder / "a", 900)
    add_headers(server, Connection="close")
    file = file_at(f"{site}/a", retries=1)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            file.read(0, 900)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert caught.value.errno == errno.EBUSY and "raise `ulimit -n`" in str(caught.value)


@pytest.mark.parametrize("variable", [None, "HTTP_PROXY", "all_proxy"])
def test_a_proxy(web, server, hub, monkeypatch, variable):
    proxy = hub.url.replace("://", "://me:p%40ss@")
    monkeypatch.setenv(variable or "UNRELATED", proxy)
    answer(hub, 200, body=b"proxied")
    options = {} if variable else {"proxy_url": proxy}
    assert file_at(f"{web}/a?b=%2f", **options).read(0, 9) == b"proxied"
    login = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    sent = {(request.target, request.headers["proxy-authorization"]) for request in hub.requests}
    assert sent == {(f"{web}/a?b=%2f", login)} and not server.requests


def test_a_proxy_that_is_reached_by_https(web, secure, certificate):
    answer(secure, 200, body=b"proxied")
    assert file_at(f"{web}/a", proxy_url=secure.url, ca_bundle=certificate).read(0, 9) == b"proxied"
    assert secure.requests[0].target == f"{web}/a"


@pytest.mark.parametrize("exempt", ["127.0.0.1", "example.invalid, 127.0.0.0/8", "*"])
def test_no_proxy(web, folder, hub, monkeypatch, exempt):
    write_bytes(folder / "a", 9)
    monkeypatch.setenv("HTTP_PROXY", hub.url)
    monkeypatch.setenv("NO_PROXY", exempt)
    assert file_at(f"{web}/a").size == 9 and not hub.requests


@pytest.mark.parametrize(
    ("variables", "proxy"),
    [
        ({"HTTP_PROXY": "upper", "http_proxy": "lower"}, "upper"),
        ({"HTTP_PROXY": "upper", "http_proxy": ""}, "upper"),
        ({"HTTP_PROXY": "", "http_proxy": "lower"}, None),
        ({"Http_Proxy": "mixed", "HTTPS_PROXY": "secure"}, None),
        ({"HTTP_PROXY": "not a url"}, None),
        ({"HTTP_PROXY": "ftp://old", "all_proxy": "http://all"}, "http://all"),
        ({"ALL_PROXY": "socks5://all"}, "socks5://all"),
        ({"HTTP_PROXY": "upper", "NO_PROXY": "127.0.0.2/8"}, None),
        ({"HTTP_PROXY": "upper", "NO_PROXY": "a.test, *"}, None),
        ({"HTTP_PROXY": "upper", "NO_PROXY": "127.0.0.1", "no_proxy": "a.test"}, None),
    ],
)
def test_the_variables_name_the_proxy_that_obstore_takes(monkeypatch, variables, proxy):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert proxy_for("http://127.0.0.1:1") == proxy


@pytest.mark.parametrize(("login", "sent"), [("me", "me:"), ("me:%E2%82%AC", "me:€")])
def test_a_proxys_login(web, hub, login, sent):
    answer(hub, 200, body=b"proxied")
    file_at(f"{web}/a", proxy_url=hub.url.replace("://", f"://{login}@"))
    assert base64.b64decode(hub.requests[0].headers["proxy-authorization"][6:]).decode() == sent


def test_the_user_agent_goes_with_a_redirect(hub, folder):
    write_bytes(folder / "a.tfrecord", 9)
    file_at(f"{hub.url}/a.tfrecord", headers={"user-agent": "mine"})
    assert {sent.headers["user-agent"] for sent in hub.requests + hub.cdn.requests} == {"mine"}


@pytest.mark.parametrize("where", ["SSL_CERT_FILE", "SSL_CERT_DIR", "system"])
def test_the_machines_authorities(secure, certificate, folder, monkeypatch, where):
    write_bytes(folder / "a", 9)
    for name, path in {"SSL_CERT_FILE": certificate, "SSL_CERT_DIR": certificate.parent}.items():
        monkeypatch.setenv(name, str(path) if name == where else "")
    if where == "system":
        monkeypatch.setattr(authorities, "_SYSTEM_BUNDLES", ["missing.pem", certificate])
    assert file_at(f"{secure.url}/bucket/a").size == 9


def test_an_intermediate_authority_is_enough(certificate, tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
    for name, more in [("root", ""), ("middle", "-CA root"), ("leaf", f"-CA middle {leaf}")]:
        arguments = f"{command} -subj /CN={name} -keyout {name} -out {name} {more}".split()
        subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "leaf")
    write_bytes(tmp_path / "a", 9)
    secure = Server(tmp_path, tls)
    try:
        assert file_at(f"{secure.url}/a", ca_bundle=tmp_path / "middle").size == 9
    finally:
        secure.stop()


def test_a_tunnel_through_a_proxy(secure, certificate, folder, hub):
    content, tunnels = write_bytes(folder / "a", 900), []

    def connect(self):
        """It answers inside the tunnel by itself, as the server would."""
        tunnels.append(
            (self.path, "Proxy-Authorization" in self.headers, SECRET in str(self.headers))
        )
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with secure.socket.context.wrap_socket(self.connection.dup(), server_side=True) as inner:
            secure.finish_request(inner, self.client_address)

    hub.RequestHandlerClass.do_CONNECT = connect
    options = {"proxy_url": hub.url.replace("://", "://me:pass@"), "headers": {"X-Key": SECRET}}
    file = file_at(f"{secure.url}/bucket/a?{SECRET}", ca_bundle=certificate, **options)
    assert file.read(1, 900) == content[1:]
    assert tunnels == [(secure.url.removeprefix("https://"), True, False)]
    assert "proxy-authorization" not in secure.requests[0].headers


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"headers": {"X-Key": f"{SECRET}\nmore"}}, "a header is malformed"),
        ({"proxy_url": f"socks5://me:{SECRET}@127.0.0.1:1"}, "the proxy's URL"),
        ({"ca_bundle": "missing.pem"}, "No such file.*missing.pem"),
        ({"ca_bundle": __file__}, "ca_bundle is no readable PEM file"),
    ],
)
def test_a_bad_option_is_named_and_not_quoted(secure, certificate, options, text):
    with pytest.raises(OSError, match=text) as caught:
        file_at(f"{secure.url}/bucket/a", **{"ca_bundle": certificate, **options})
    assert SECRET not in told_by(caught.value) and not secure.requests


def test_an_unknown_host(web, monkeypatch):
    def look_up(*_):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    with pytest.raises(ConnectionError, match=r"Cannot connect \(no such host\)"):
        file_at(f"{web}/a")
