"""A faulty server on loopback. It serves a folder as a web site, and by S3's and Google's API."""

import contextlib
import email.utils
import html
import os
import shutil
import socket
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote

from tests.storage.remote.loopback import LoopbackServer, QuietHandler, xml


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    target: str  # as it was sent
    start: int
    stop: int | None


@dataclass
class Fault:
    """Spoils the next `times` requests for which `when` holds."""

    when: object = lambda request: True
    times: float = 1
    status: int | None = None
    after: int | None = None  # the bytes of the body to send; without it, not even the headers
    stall: bool = False  # instead of dropping the connection


class Server(LoopbackServer):
    request_queue_size = 256

    def __init__(self, root, tls=None, handler=None):
        # A class of its own, so that a test can change how this server alone answers.
        super().__init__(type("Handler", (handler or _Handler,), {}), tls)
        self.root = root
        self.requests, self.faults, self.uploads = [], [], {}
        self.takes_ranges = self.has_tags = self.has_dates = self.lists = True
        self.latency, self.page_keys = 0, 1000
        self.active = self.most_active = 0
        self.lock, self.stopping = threading.Lock(), threading.Event()
        self.connections = set()
        self.start()

    def stop(self):
        self.stopping.set()
        super().stop()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def fetched(self, suffix=""):
        """The file, start and stop of each read of a file whose name ends in `suffix`."""
        return [
            (path.name, request.start, min(request.stop or 1 << 62, path.stat().st_size))
            for request in self.requests
            if request.method == "GET" and request.path.endswith(suffix)
            if (path := self.root / request.path[1:]).is_file()
        ]

    def fetched_bytes(self, suffix=""):
        return sum(stop - start for _, start, stop in self.fetched(suffix))


def _tag(path):
    status = path.stat()
    return f"{status.st_ino}-{status.st_mtime_ns}"


class _Handler(QuietHandler):
    def handle(self):
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def _serve(self):
        server = self.server
        route, _, query = self.path.partition("?")
        first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
        self.asked = request = Request(
            self.command,
            unquote(route),
            dict(parse_qsl(query, keep_blank_values=True)),
            self.lower_case_headers(),
            self.path,
            int(first),
            int(last) + 1 if last else None,
        )
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with server.lock:
            server.requests.append(request)
            self.fault = next((f for f in server.faults if f.times and f.when(request)), None)
            if self.fault:
                self.fault.times -= 1
            server.active += 1
            server.most_active = max(server.most_active, server.active)
        time.sleep(server.latency)
        with server.lock:
            server.active -= 1
        if self.fault and self.fault.status:
            # Real servers quote the request in their errors too.
            self._reply(self.fault.status, f"<Error><Code>Fault</Code>{self.path}</Error>".encode())
        elif self.fault and self.fault.after is None:
            self._fail()
        else:
            getattr(self, f"_{self.command.lower()}")(server.root / request.path[1:])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def _fail(self):
        if self.fault.stall:
            self.server.stopping.wait()
        self.close_connection = True

    def _reply(self, status, body=b"", **headers):
        self.send_status(status, {"Content_Length": len(body), **headers})
        is_cut = self.fault and self.fault.after is not None and self.fault.after < len(body)
        self.wfile.write(body[: self.fault.after] if is_cut else body)
        if is_cut:
            self._fail()

    def _head(self, path):
        self._reply(403)  # as for a presigned URL

    def _get(self, path):
        server, request = self.server, self.asked
        if "list-type" in request.query:
            return self._list(path)
        is_web = request.headers.get("authorization", "Basic").startswith("Basic")
        if path.is_dir() and server.lists and is_web:
            return self._page(path)
        if not path.is_file():
            return self._reply(404)
        size, headers = path.stat().st_size, {}
        if server.has_tags:
            headers["ETag"] = f'"{_tag(path)}"'
        if server.has_dates:
            headers["Last_Modified"] = email.utils.formatdate(path.stat().st_mtime, usegmt=True)
        if "range" not in request.headers or not server.takes_ranges:
            return self._reply(200, path.read_bytes(), **headers)
        if request.start >= size:
            return self._reply(416)
        stop = min(request.stop or size, size)
        with open(path, "rb") as file:
            body = os.pread(file.fileno(), stop - request.start, request.start)
        self._reply(206, body, Content_Range=f"bytes {request.start}-{stop - 1}/{size}", **headers)

    def _page(self, folder):
        if not self.asked.path.endswith("/"):
            return self._reply(301, Location=quote(self.asked.path) + "/")
        names = [quote(path.name) + "/" * path.is_dir() for path in folder.iterdir()]
        links = ["../", "?C=N", "/", "mailto:", *names, *names]
        page = "<html>" + "".join(f'<a href="{link}">a</a>' for link in links)
        self._reply(200, page.encode(), Content_Type="text/html")

    def _list(self, bucket):
        query, entries = self.asked.query, {}
        prefix = query.get("prefix", "")
        if not bucket.is_dir():
            return self._reply(404, b"<Error><Code>NoSuchBucket</Code></Error>")
        for path in bucket.rglob("*"):
            if path.is_file() and (key := str(path.relative_to(bucket))).startswith(prefix):
                name, slash, _ = key[len(prefix) :].partition("/")
                if slash and "delimiter" in query:
                    folder = xml("Prefix", html.escape(f"{prefix}{name}/"))
                    entries[f"{prefix}{name}/"] = xml("CommonPrefixes", folder)
                    continue
                when = time.strftime("%Y-%m-%dT%H:%M:%S.250Z", time.gmtime(path.stat().st_mtime))
                facts = {"Key": html.escape(key), "Size": path.stat().st_size, "ETag": _tag(path)}
                content = "".join(map(xml, [*facts, "LastModified"], [*facts.values(), when]))
                entries[key] = xml("Contents", content)
        keys = [key for key in sorted(entries) if key > query.get("continuation-token", "")]
        page = keys[: self.server.page_keys]
        content = "".join(sorted(entries[key] for key in page))
        if page != keys:
            content += xml("NextContinuationToken", html.escape(page[-1]))
        self._reply(200, xml("ListBucketResult", content).encode())

    def _put(self, path):
        query, headers = self.asked.query, self.asked.headers
        if "uploadId" in query:
            self.server.uploads[query["uploadId"]][int(query["partNumber"])] = self.body
            return self._reply(200, ETag='"part"')
        path.parent.mkdir(parents=True, exist_ok=True)
        if source := headers.get("x-amz-copy-source") or headers.get("x-goog-copy-source"):
            shutil.copyfile(self.server.root / unquote(source), path)
        else:
            path.write_bytes(self.body)
        self._reply(200, ETag=f'"{_tag(path)}"')

    def _post(self, path):
        if "uploads" in self.asked.query:
            self.server.uploads[name := os.urandom(4).hex()] = {}
            return self._reply(200, xml("Result", xml("UploadId", name)).encode())
        if "delete" in self.asked.query:
            key = self.body.decode().partition("<Key>")[2].partition("</Key>")[0]
            (path / html.unescape(key)).unlink(missing_ok=True)
            deleted = xml("Deleted", xml("Key", key))
            return self._reply(200, xml("DeleteResult", deleted).encode())
        parts = self.server.uploads.pop(self.asked.query["uploadId"])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join(parts[number] for number in sorted(parts)))
        self._reply(200, xml("Result", xml("ETag", _tag(path))).encode())

    def _delete(self, path):
        if "uploadId" in self.asked.query:
            del self.server.uploads[self.asked.query["uploadId"]]
        elif path.is_file():
            path.unlink()
        else:
            return self._reply(404)
        self._reply(204)
