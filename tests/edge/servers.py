"""A real Varnish, a relay that loses and delays its purges, and stand-ins for the CDNs' purge APIs."""

import json
import socket
import threading
import time
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from unstale.daemon.edge import varnish
from unstale.demo.servers import Server

TOKEN = "a-token-that-no-log-may-hold"


class Varnish(Server):
    def __init__(self, vcl, token=TOKEN):
        super().__init__()
        self.url, self._token = f"http://127.0.0.1:{self.port}", token
        (self.folder / "edge.vcl").write_text(vcl)

    def command(self):
        options = ["-F", "-jnone", "-Tnone", "-smalloc,100m", "-l2m", "-pthread_pool_min=20"]
        files = [f"-n{self.folder}/work", f"-f{self.folder}/edge.vcl"]
        return [
            "env",
            f"UNSTALE_EDGE_TOKEN={self._token}",
            "varnishd",
            *options,
            *files,
            f"-a127.0.0.1:{self.port}",
        ]

    def ping(self):
        """It listens before it has compiled its VCL, so this waits for an answer. It needs no reader."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            connection.sendall(b"PRI / HTTP/1.1\r\nHost: x\r\n\r\n")
            if not connection.recv(100):
                raise OSError("no answer")

    def purge(self, *keys):
        varnish.purge(self.url, TOKEN, keys)


def is_from_varnish(headers):
    """On a hit, X-Varnish also has the number of the request that fetched the page."""
    return len(headers["x-varnish"].split()) == 2


class LocalApi(ThreadingHTTPServer):
    """Subclasses answer with a status, headers and a body."""

    path = "/"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{self.path}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, headers, answer = self.server.answer(self, body)
        with suppress(ConnectionError):  # the worker has given up, or was killed
            self.send_response(status)
            for header in (*headers.items(), ("content-length", len(answer))):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer)

    do_PURGE = do_POST

    def log_message(self, *_):
        pass


class Relay(LocalApi):
    """Passes purges on to each of `ports`. One that it loses is answered as if it had worked."""

    def __init__(self):
        super().__init__()
        self.ports, self.loses, self.refuses, self.delay = [], False, False, 0

    def answer(self, request, _body):
        if self.refuses:
            return 503, {}, b""
        if not self.loses:
            time.sleep(self.delay)
            for port in self.ports:
                connection = HTTPConnection("127.0.0.1", port, timeout=60)
                connection.request(request.command, request.path, headers=request.headers)
                status = connection.getresponse().status
                connection.close()
                if status != 200:
                    return status, {}, b""
        return 200, {"unstale-purged": "0"}, b""


class Cdn(LocalApi):
    """`purges` has the keys of each request that it took, and `refused` the status of each other."""

    def __init__(self):
        super().__init__()
        self.purges, self.refused, self.next_answers = [], [], []
        self.is_open = threading.Event()  # until it is set, requests hang
        self.is_open.set()
        self._left, self._counted_at = self.bucket, time.monotonic()

    def answer(self, request, body):
        self.is_open.wait(60)
        if self.next_answers:
            return self.next_answers.pop(0)
        if (request.command, request.path) != ("POST", self.path):
            return self._refuse(404)
        if not self.is_authorized(request.headers):
            return self._refuse(401, f"no such token: {dict(request.headers)}")
        keys = (
            json.loads(body).get(self.field) if request.headers["content-type"] == "application/json" else []
        )
        if (
            not keys
            or len(keys) > self.most_keys
            or not all(key.isascii() and " " not in key for key in keys)
        ):
            return self._refuse(400)
        now = time.monotonic()
        self._left = min(self._left + (now - self._counted_at) * self.per_second, self.bucket)
        self._counted_at = now
        if self._left < self.cost(keys):
            return self._refuse(429)
        self._left -= self.cost(keys)
        self.purges.append(keys)
        return 200, {"content-type": "application/json"}, json.dumps(self.success(keys)).encode()

    def _refuse(self, status, why=""):
        self.refused.append(status)
        return status, {"content-type": "application/json"}, json.dumps(self.error(why)).encode()


class Fastly(Cdn):
    kind, path, field, most_keys = "fastly", "/service/SU1Z0isxPaozGVKXdv0eY/purge", "surrogate_keys", 256
    bucket, per_second = 100_000, 100_000 / 3600
    cost = staticmethod(len)

    def is_authorized(self, headers):
        return headers["fastly-key"] == TOKEN

    def success(self, keys):
        return {key: f"108-1391560174-{number}" for number, key in enumerate(keys)}

    def error(self, why):
        return {"msg": "Refused", "detail": why}

    @staticmethod
    def read(headers):
        """A response's keys and its directives."""
        return headers.get("surrogate-key", "").split(), headers.get("surrogate-control")


class Cloudflare(Cdn):
    """On the Free plan."""

    kind, field, most_keys = "cloudflare", "tags", 100
    path = "/client/v4/zones/023e105f4ecef8ad9ca31a8372d0c353/purge_cache"
    bucket, per_second = 25, 5 / 60

    def cost(self, _keys):
        return 1

    def is_authorized(self, headers):
        return headers["authorization"] == f"Bearer {TOKEN}"

    def success(self, _keys):
        return {"success": True, "errors": [], "messages": [], "result": {"id": "023e105f"}}

    def error(self, why):
        return {"success": False, "errors": [{"code": 10000, "message": why}], "messages": [], "result": None}

    @staticmethod
    def read(headers):
        assert "surrogate-control" not in headers  # with it, Cloudflare ignores Cache-Control
        tags = headers.get("cache-tag")
        return tags.split(",") if tags else [], headers.get("cloudflare-cdn-cache-control")
