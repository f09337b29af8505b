"""The server at the map's `origin`, which the workers and the proxies reach."""

import socket
from contextlib import suppress
from socketserver import ThreadingMixIn
from time import sleep
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import msgspec

from tests.chaos.checker import Refresh
from tests.chaos.hosting import REFUSING
from unstale.reader.orders import REPORT_TYPE, Report


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 100
    timeout = 0.05


class Handler(WSGIRequestHandler):
    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):  # the worker was killed
            super().handle()


def serve_origin(settings, middleware, site, note):
    """A worker's order goes to a middleware. The proxies get the site itself, with no cache."""

    def app(environ, start_response):
        cause, heads = environ.get("HTTP_UNSTALE_REFRESH"), []
        answer = middleware if "HTTP_UNSTALE_ORDER" in environ else site
        # This server sends no chunks, and gives a length only to a body of one part.
        body = b"".join(answer(environ, lambda *head: heads.append(head)))
        start_response(*heads[0])
        if cause:
            note(Refresh(cause, _is_stored(heads[0][1], body)))
        return [body]

    health = settings.site.health
    with socket.socket() as holder:  # keeps the port from other connections while nothing listens
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", settings.origin_port))
        while True:
            with make_server("127.0.0.1", settings.origin_port, app, Server, Handler) as server:
                while health.value != REFUSING:
                    server.handle_request()
            while health.value == REFUSING:
                sleep(0.05)


def _is_stored(headers, body):
    """Only a middleware tells. A page of the proxy's is stored by the worker, out of our sight."""
    if all(value != REPORT_TYPE for _, value in headers):
        return False
    report = msgspec.msgpack.decode(body, type=Report)
    return bool(report.rendered and not report.bypass)
