"""A cloud on loopback, for what a folder cannot imitate: odd keys, encodings, hosts and logins."""

import gzip
import html
import json
from typing import NamedTuple
from urllib.parse import parse_qsl, quote_plus, unquote, urlsplit

from tests.storage.remote.loopback import LoopbackServer, QuietHandler, xml

DATE = "Wed, 01 Jan 2025 00:00:00 GMT"


class Request(NamedTuple):
    url: str
    query: dict
    headers: dict
    body: str


class Cloud(LoopbackServer):
    """It has one bucket, `bucket`. As a proxy it answers itself, and opens no tunnel."""

    def __init__(self, tls=None):
        super().__init__(_Handler, tls)
        self.objects = {}  # by key
        self.gzipped = set()  # the keys that have Content-Encoding: gzip
        self.always_inflates = False  # as Google does for some content types
        self.logins = {}  # by path, a function that gives a status and JSON
        self.failures = []  # statuses for the next listings that obstore does not ask for
        self.requests, self.strays = [], []
        self.start()

    def asked(self, text):
        return [request for request in self.requests if text in request.url]


class _Handler(QuietHandler):
    def _serve(self):
        cloud, parts = self.server, urlsplit(self.path)
        headers = self.lower_case_headers()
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
        framing = {"Transfer_Encoding": "chunked"} if is_chunked else {"Content_Length": len(body)}
        self.send_status(status, {**framing, **headers})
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
        facts = xml("ETag", '"1"') + xml("LastModified", "2025-01-01T00:00:00.000Z")
        content = [xml("EncodingType", "url")] * is_encoded
        for key in sorted(page, key=lambda key: sizes[key] is None):
            if sizes[key] is None:
                content.append(xml("CommonPrefixes", xml("Prefix", spelt(key))))
            else:
                content.append(
                    xml("Contents", xml("Key", spelt(key)), xml("Size", sizes[key]), facts)
                )
        if page != keys:
            content.append(xml("NextContinuationToken", page[-1].encode().hex()))
        listing = xml("ListBucketResult", *content).replace(">", ' xmlns="urn:s3">', 1)
        self._reply(200, listing.encode())


def _azure_listing(sizes):
    def entry(key, size):
        if size is None:
            return xml("BlobPrefix", xml("Name", key))
        facts = xml("Last-Modified", DATE), xml("Content-Length", size), xml("Content-Type", "a")
        return xml("Blob", xml("Name", key), xml("Properties", *facts))

    return xml("EnumerationResults", xml("Blobs", *map(entry, sizes, sizes.values()))).encode()
