"""What the stand-ins for the Hub and S3 share: a server that counts, and fails on demand."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, repeat


class Server(ThreadingHTTPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.reset()

    def reset(self, faults=()):
        """For each request in turn, `faults` has None, a status, (status, headers) or "cut"."""
        self.faults = iter(faults)
        self.requests = []  # (method, path)
        self.downloads = []  # (a file's path, the bytes sent of it)

    def be_unreliable(self):
        """Fail one request in ten, and cut as many."""
        self.reset(
            cycle(f for s in (429, 502, 503) for f in (s, *repeat(None, 4), "cut", *[None] * 4))
        )

    def fetched(self):
        """The bytes sent, by file."""
        return {p: sum(n for path, n in self.downloads if path == p) for p, _ in self.downloads}

    @contextmanager
    def running(self):
        with self:
            threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield self
            finally:
                self.shutdown()


class Handler(BaseHTTPRequestHandler):
    """A subclass has `answer`, which calls `send` once."""

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            self.server.requests.append((self.command, self.path))
            # Snakemake's plugin stores the results, and waits three seconds after each fault.
            self.fault = None if "/results/" in self.path else next(self.server.faults, None)
        if self.fault in (None, "cut"):
            return self.answer()
        status, headers = self.fault if isinstance(self.fault, tuple) else (self.fault, {})
        self.send(status, b"", headers)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def send(self, status, body, headers=None, file=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            body = body[: len(body) // 2] if self.fault == "cut" else body
            if file:
                self.server.downloads.append((file, len(body)))
            with suppress(ConnectionError):
                self.wfile.write(body)

    def log_message(self, *_):
        pass
