"""A cloud on loopback, for what a folder cannot imitate: odd keys, encodings, hosts and logins."""

import gzip
import html
import http.server
import json
import threading
from typing import NamedTuple
from urllib.parse import parse_qsl, quote_plus, unquote, urlsplit

DATE = "Wed, 01 Jan 2025 00:00:00 GMT"


class Request(NamedTuple):
    url: str
    query: dict
    headers: dict
    body: str


class Cloud(http.server.ThreadingHTTPServer):
    """It has one bucket, `bucket`. As a proxy it answers itself, and opens no tunnel."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.objects = {}  # by key
        self.gzipped = set()  # the keys that have Content-Encoding: gzip
        self.always_inflates = False  # as Google does for some content types
        self.logins = {}  # by path, a function that gives a status and JSON
        self.failures = []  # statuses for the next listings that obstore does not ask for
        self.requests, self.strays = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # clients hang up at will

    def asked(self, text):
        return [request for request in self.requests if text in request.url]


def _xml(name, *content):
    return f"<{name}>{''.join(map(str, content))}</{name}>"


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _serve(self):
        cloud, parts = self.server, urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0))).decode()
        query, host, path = dict(parse_qsl(parts.query)), headers["host"], unquote(parts.path)
        cloud.requests.append(Request(f"{host}{parts.path}?{parts.query}", query, headers, body))
        path = f"/bucket{path}" if host.startswith("bucket.") else path
        if path in cloud.logins:
            status, answer = cloud.logins[path]()
            self._reply(status, json.dumps(answer).encode(), Content_Type="application/json")
        elif self.command != "GET" or not f"{path}/".startswith("/bucket/"):
            cloud.strays.append(self.path)
            self._reply(400)
        elif "list-type" in query or "comp" in query:
            self._list(query)
        else:
            self._object(path.removeprefix("/bucket/"), headers)

    do_GET = do_POST = do_PUT = do_CONNECT = _serve

    def _reply(self, status, body=b"", is_chunked=False, **headers):
        self.send_response(status)
        framing = {"Transfer_Encoding": "chunked"} if is_chunked else {"Content_Length": len(body)}
        for name, value in {**framing, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if is_chunked else body)

    def _object(self, key, asked):
        cloud = self.server
        if (content := cloud.objects.get(key)) is None:
            return self._reply(404)
        headers, is_gzipped = {"ETag": '"1"', "Last_Modified": DATE}, key in cloud.gzipped
        if is_gzipped:
            if cloud.always_inflates or asked.get("accept-encoding") != "gzip":
                headers = {"Last_Modified": DATE, "x_goog_stored_content_encoding": "gzip"}
                return self._reply(200, gzip.decompress(content), True, **headers)
            headers["Content_Encoding"] = "gzip"
        if "range" not in asked:
            return self._reply(200, content, is_gzipped, **headers)
        first, _, last = asked["range"].removeprefix("bytes=").partition("-")
        if not (part := content[int(first) : int(last or len(content)) + 1]):
            return self._reply(416)
        extent = f"bytes {first}-{int(first) + len(part) - 1}/{len(content)}"
        self._reply(206, part, Content_Range=extent, **headers)

    def _list(self, query):
        cloud, prefix, is_encoded = self.server, query.get("prefix", ""), "encoding-type" in query
        if is_encoded and cloud.failures:
            return self._reply(cloud.failures.pop(0))
        sizes = {}  # a folder has none
        for key, content in sorted(cloud.objects.items()):
            name, slash, _ = key[len(prefix) :].partition("/")
            if key.startswith(prefix):
                is_folder = slash and "delimiter" in query
                sizes[f"{prefix}{name}/" if is_folder else key] = (
                    None if is_folder else len(content)
                )
        if "comp" in query:
            return self._reply(200, _azure_listing(sizes))
        keys = [key for key in sizes if key.encode().hex() > query.get("continuation-token", "")]
        spelt, page = quote_plus if is_encoded else html.escape, keys[:3]
        facts = _xml("ETag", '"1"') + _xml("LastModified", "2025-01-01T00:00:00.000Z")
        content = [_xml("EncodingType", "url")] * is_encoded
        for key in sorted(page, key=lambda key: sizes[key] is None):
            if sizes[key] is None:
                content.append(_xml("CommonPrefixes", _xml("Prefix", spelt(key))))
            else:
                content.append(
                    _xml("Contents", _xml("Key", spelt(key)), _xml("Size", sizes[key]), facts)
                )
        if page != keys:
            content.append(_xml("NextContinuationToken", page[-1].encode().hex()))
        listing = _xml("ListBucketResult", *content).replace(">", ' xmlns="urn:s3">', 1)
        self._reply(200, listing.encode())


def _azure_listing(sizes):
    def entry(key, size):
        if size is None:
            return _xml("BlobPrefix", _xml("Name", key))
        facts = _xml("Last-Modified", DATE), _xml("Content-Length", size), _xml("Content-Type", "a")
        return _xml("Blob", _xml("Name", key), _xml("Properties", *facts))

    return _xml("EnumerationResults", _xml("Blobs", *map(entry, sizes, sizes.values()))).encode()
