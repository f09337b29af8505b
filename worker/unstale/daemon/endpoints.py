"""/metrics, /healthz and /readyz."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from unstale.errors import Problem


@contextmanager
def serve_endpoints(
    host: str, port: int, registry: CollectorRegistry, readiness: Callable[[], tuple[bool, str]]
) -> Iterator[int]:
    """Yields the port."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    encode, content_type = choose_encoder(self.headers.get("Accept", ""))
                    self.answer(200, encode(registry), content_type)
                case "/healthz":
                    self.answer(200, b"alive\n")
                case "/readyz":
                    ready, state = readiness()
                    self.answer(200 if ready else 503, f"{state}\n".encode())
                case _:
                    self.answer(404, b"try /metrics, /healthz or /readyz\n")

        do_HEAD = do_GET

        def answer(self, status: int, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes and scrapes would drown the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise Problem(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another with --listen"
        ) from None
    with server:
        Thread(target=server.serve_forever, args=(0.1,), name="endpoints", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
