"""What the tests' HTTP servers share."""

import http.server
import threading


class LoopbackServer(http.server.ThreadingHTTPServer):
    """It listens on a free port, and answers from `start` until `stop`."""

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"

    def start(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # clients hang up at will


class QuietHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def lower_case_headers(self):
        return {name.lower(): value for name, value in self.headers.items()}

    def send_status(self, status, headers):
        """A `_` in a header's name stands for a `-`."""
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()


def xml(name, *content):
    return f"<{name}>{''.join(map(str, content))}</{name}>"
