"""An API whose agent behaves, or misbehaves, as the path of each call says."""

import gzip
import json
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from tests.conformance.wire import GREETING, sign

BODY = "an answer \0 with a false start \0"
LOG = {
    "began": 1.5,
    "queries": [{"sql": "select 1 from posts", "arguments": ["é"]}],
    "calls": [{"origin": "x"}],
}


class MockApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.greeting_status = 204
        self.last_target = self.last_headers = None

    def __enter__(self):
        Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    """It speaks HTTP/1.0, so a body ends with its connection, as one that breaks off does."""

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        nonce, status = self._nonce("1"), self.server.greeting_status
        assert self.path.startswith(GREETING)
        said = {"nonce": nonce, "release": "api-1", "apis": {"http://further": None}}
        self._head(status, {"unstale-agent": json.dumps(said)} if status == 204 else {})

    def do_GET(self):
        nonce, path = self._nonce("call", self.command), self.path.partition("?")[0]
        if not nonce or path == "/no-agent":
            self._head(200, {})
            return self._send(BODY.encode())
        if path == "/no-answer":
            return None
        nonce = "0" * 32 if path == "/repeated" else nonce
        said = {"nonce": nonce, "release": "api-1", "length": len(BODY), "cache_control": "max-age=60"}
        headers = {"unstale-agent": json.dumps(said), "cache-control": "no-store"}
        log = LOG | ({"padding": "x" * 1_000_000} if path == "/long" else {})
        whole = BODY.encode() + b"\0" + nonce.encode() + json.dumps(log).encode()
        if path == "/compressed-on-its-way":
            headers["content-encoding"], whole = "gzip", gzip.compress(whole)
        self._head(int(path[1:]) if path[1:].isdecimal() else 200, headers)
        if path == "/broken":
            return self._send(whole[:5])
        cut = len(BODY) + 10  # within the marker
        self._send(whole[:cut])
        time.sleep(0.05)  # so that a site which does not wait for the body goes on without it
        return self._send(whole[cut:])

    do_POST = do_GET

    def _nonce(self, kind, *method):
        self.server.last_target, self.server.last_headers = self.path, self.headers
        words, _, signature = self.headers.get("unstale-agent", "").rpartition(" ")
        is_signed = words.startswith(f"{kind} ") and signature == sign(" ".join([words, *method, self.path]))
        return words.split()[2] if is_signed else None

    def _head(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def _send(self, data):
        with suppress(OSError):
            self.wfile.write(data)
