"""An aiohttp client that adds nothing to a request, and changes nothing in it or in the response."""

import aiohttp
from aiohttp import http_writer
from multidict import CIMultiDict

from unstale.proxy.interim import SiteResponse
from unstale.proxy.limits import CONNECT_SECONDS, MAX_HEAD_BYTES

SITE_ERRORS = (aiohttp.ClientError, TimeoutError)
_DROPPED = (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError)


def pooled_session(single_use: aiohttp.ClientSession) -> aiohttp.ClientSession:
    """For requests that have no body, and may be sent twice."""

    async def repeat_afresh(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Repeats a request on a new connection if the site had closed the pooled one.

        aiohttp would only try another pooled connection, and a site closes its idle ones together.
        """
        try:
            return await send(request)
        except aiohttp.ClientConnectorError:  # a new connection failed, so another would too
            raise
        except _DROPPED:
            return await single_use.request(
                request.method, request.url, headers=request.headers, allow_redirects=False
            )

    return _session(aiohttp.TCPConnector(limit=0), repeat_afresh)


def single_use_session(*middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
    """Each request gets a connection of its own, and is sent once."""
    return _session(aiohttp.TCPConnector(limit=0, force_close=True), *middlewares, _never_repeat)


def _session(
    connector: aiohttp.TCPConnector, *middlewares: aiohttp.ClientMiddlewareType
) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        middlewares=middlewares,
        response_class=SiteResponse,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        max_line_size=MAX_HEAD_BYTES,
        max_field_size=MAX_HEAD_BYTES,
    )


async def _never_repeat(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Keeps aiohttp from retrying. It would send a PUT or DELETE again, without the body that it used up."""
    try:
        return await send(request)
    except _DROPPED as error:
        raise aiohttp.ClientConnectionError(str(error)) from error


def header_text(value: str) -> str:
    """Turns a header's Latin-1, as on the wire, into the text that aiohttp will write as those bytes."""
    return value.encode("latin-1").decode(errors="surrogateescape")


def _serialize_any_bytes(line: str, headers: CIMultiDict[str]) -> bytes:
    """Writes headers with any bytes, as a cookie may hold. aiohttp itself can write only UTF-8."""

    def latin(text: str) -> str:
        return text.encode(errors="surrogateescape").decode("latin-1")

    if all(map(str.isascii, headers.values())):
        return _serialize_utf8(line, headers)
    fields = CIMultiDict((latin(name), latin(value)) for name, value in headers.items())
    return _serialize_utf8(latin(line), fields).decode().encode("latin-1")


_serialize_utf8 = http_writer._serialize_headers
http_writer._serialize_headers = _serialize_any_bytes  # type: ignore[assignment]
