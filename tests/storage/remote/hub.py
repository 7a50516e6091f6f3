"""The Hugging Face Hub on loopback: a site with a quota, which redirects to signed URLs on another.

As there, the quota has fixed windows and is told in `RateLimit`, a signature lasts an hour and
names one version of a file, and one that was asked for with a `Range` opens no other range.
"""

import os
from urllib.parse import quote

from tests.storage.remote.server import Server, _Handler, _tag

WINDOW_SECONDS, SIGNATURE_SECONDS = 300, 3600
SIGNATURE = "5igned%2fby~the+hub"


class Hub(Server):
    """Its time is `now`, which only the tests move."""

    def __init__(self, root, blobs):
        super().__init__(root, handler=_HubHandler)
        self.cdn = Server(blobs, handler=_CdnHandler)
        self.cdn.hub = self
        self.now, self.quota, self.spent = 0, 3000, {}
        self.grants = []  # for each redirect: the file's name, the range, and when it expires
        self.is_single_use = False

    def stop(self):
        super().stop()
        self.cdn.stop()


class _HubHandler(_Handler):
    def _get(self, path):
        hub = self.server
        window, into = divmod(int(hub.now), WINDOW_SECONDS)
        with hub.lock:
            spent = hub.spent[window] = hub.spent.get(window, 0) + 1
        limit = f'"resolvers";r={max(0, hub.quota - spent)};t={WINDOW_SECONDS - into}'
        if spent > hub.quota:
            return self._reply(429, RateLimit=limit)
        if not path.is_file():
            return self._reply(404, RateLimit=limit)
        if ".tfrecord" not in path.name:  # small files are served by the Hub itself
            return super()._get(path)
        with hub.lock:
            if not (blob := hub.cdn.root / _tag(path)).exists():
                os.link(path, blob)
            hub.grants.append((path.name, self.headers["Range"], hub.now + SIGNATURE_SECONDS))
            query = f"grant={len(hub.grants) - 1}&Signature={SIGNATURE}"
        target = f"{hub.cdn.url}/{quote(blob.name)}?{query}"
        self._reply(302, b"Found. Redirecting", Location=target, RateLimit=limit)


class _CdnHandler(_Handler):
    def _get(self, path):
        hub, number = self.server.hub, int(self.asked.query["grant"])
        with hub.lock:
            name, extent, expiry = hub.grants[number]
            if hub.is_single_use:
                hub.grants[number] = name, extent, 0
        is_signed = self.path.endswith(SIGNATURE) and extent in (None, self.headers["Range"])
        if not is_signed or hub.now >= expiry:
            return self._reply(403, f"Auth failed: {self.path}".encode())
        super()._get(path)


def answer(server, status, when=lambda request: True, times=1e9, body=b"", **headers):
    """Has `server` give this reply to the next `times` reads for which `when` holds."""
    handler, left = server.RequestHandlerClass, [times]
    usual = handler._get

    def get(self, path):
        with server.lock:
            applies = left[0] > 0 and when(self.asked)
            left[0] -= bool(applies)
        return self._reply(status, body, **headers) if applies else usual(self, path)

    handler._get = get


def add_headers(server, **added):
    """To each of its replies. A header that is `None` is left out."""
    handler = server.RequestHandlerClass
    usual, send = handler._reply, handler.send_header

    def reply(self, status, body=b"", **headers):
        usual(self, status, body, **{**headers, **added})
        self.close_connection |= added.get("Content_Length", 0) is None

    handler._reply = reply
    handler.send_header = lambda self, name, value: value is None or send(self, name, value)
