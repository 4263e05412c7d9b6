import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from requests import Session


class Server(ThreadingHTTPServer):
    """Serves offered bytes on loopback, and records the paths that were asked for."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.headers = {}, [], {}
        self.flowing = threading.Event()  # while clear, replies stop half way
        self.flowing.set()

    def offer(self, name, content, claimed_size=None):
        self.files[f"/{name}"] = content, claimed_size or len(content)
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def handle_error(self, request, client_address):
        """A client that a test kills leaves a broken pipe."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        content, size = self.server.files[self.path]
        self.send_response(200)
        for header in (self.server.headers | {"Content-Length": str(size)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content[: size // 2])
        self.server.flowing.wait()
        self.wfile.write(content[size // 2 :])

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty download cache. A test that would fill it from beyond loopback fails instead."""
    real_send = Session.send

    def send_to_loopback(session, request, **options):
        if urlsplit(request.url).hostname != "127.0.0.1":
            pytest.fail(f"The test would download {request.url}")
        return real_send(session, request, **options)

    folder = tmp_path_factory.mktemp("home") / "cache"
    monkeypatch.setattr(Session, "send", send_to_loopback)
    monkeypatch.setenv("UNPOOLX_DATA", str(folder))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return folder


@pytest.fixture
def server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.flowing.set()
        server.shutdown()


@pytest.fixture
def closed_port_url():
    """An address on loopback that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}/data.zip"
