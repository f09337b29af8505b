"""An agent for the rig's site, so that the proxy gets a render log as the middlewares do."""

import json

import msgspec

from tests.recording.reading import install_all
from unstale.asgi import decode_headers, encode_headers
from unstale.proxy.agent import AGENT_HEADER, GREETING
from unstale.recording.python.recorder import Recorder, recording_to
from unstale.recording.python.request import watch_scope


class Agent:
    def __init__(self, site):
        self._site, self.release, self.framework = site, "first", ""
        install_all()

    async def __call__(self, scope, receive, send):
        asked = dict(decode_headers(scope["headers"])).get(AGENT_HEADER)
        if not asked:
            return await self._site(scope, receive, send)
        nonce, recorder = asked.split()[2], Recorder(keeps_values=False, recompute=())

        async def send_with_log(message):
            if message["type"] == "http.response.start":
                message = {**message, "headers": self._acknowledging(nonce, message["headers"])}
            elif not message.get("more_body"):
                log = msgspec.json.encode(recorder.stop())
                message = {**message, "body": message["body"] + b"\0" + nonce.encode() + log}
            await send(message)

        if scope["path"] == GREETING:
            await send_with_log({"type": "http.response.start", "status": 200, "headers": []})
            return await send({"type": "http.response.body"})
        headers = [header for header in scope["headers"] if header[0] != AGENT_HEADER.encode()]
        with recording_to(recorder):
            watched = watch_scope({**scope, "headers": headers}, recorder.log)
            return await self._site(watched, receive, send_with_log)

    def _acknowledging(self, nonce, raw_headers):
        headers = dict(decode_headers(raw_headers))
        said = {"nonce": nonce, "release": self.release, "framework": self.framework}
        if "content-length" in headers:
            said["length"] = int(headers.pop("content-length"))
        return encode_headers([*headers.items(), (AGENT_HEADER, json.dumps(said))])
