"""A site in this process that gives every URL the same page at once, and counts its renders."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


class Origin:
    def __init__(self, lab, headers, body):
        self.headers, self.body, self.renders = headers, body, 0
        self.prefix = lambda _path: b""  # of the body
        server = lab.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
        server.origin = self
        Thread(target=server.serve_forever, daemon=True).start()
        lab.callback(server.shutdown)
        self.port = server.server_port
        self.url = f"http://127.0.0.1:{self.port}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        origin = self.server.origin
        origin.renders += 1
        body = origin.prefix(self.path) + origin.body
        self.send_response(200)
        for header in (*origin.headers, ("content-length", len(body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
