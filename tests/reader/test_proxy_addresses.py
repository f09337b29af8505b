"""The site learns who the visitor is as if the proxy were not between it and the load balancer."""

import pytest

from tests.reader.rig import HOST, opened

BALANCER, STRANGER = "127.0.0.2", "127.0.0.7"
HANDSHAKE = {
    "connection": "Upgrade",
    "upgrade": "websocket",
    "sec_websocket_version": "13",
    "sec_websocket_key": "A" * 22 + "==",
}


@pytest.fixture(params=["page", "pass", "websocket"])
def heard(request, make_rig):
    """Sends one request, and gives the values that the site got of each header."""
    rig, asked = make_rig("proxy"), []
    rig.restart(f'trusted_proxies = ["{BALANCER}"]')

    async def site(scope, receive, send):
        asked.append(scope["headers"])
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await rig.site.asgi(scope, receive, send)

    def heard(source, **headers):
        target = "/posts/a" if request.param == "page" else "/account"
        handshake = HANDSHAKE if request.param == "websocket" else {}
        with opened(rig.port, target, source=source, **handshake, **headers):
            values = {}
            for name, value in asked[0]:
                values.setdefault(name.decode(), []).append(value.decode())
            return values

    rig.origin.app = site
    return heard


@pytest.mark.parametrize("chain", ["192.0.2.1", "10.0.0.1,192.0.2.1"])
def test_a_trusted_proxys_headers_reach_the_site_as_they_were(heard, chain):
    got = heard(BALANCER, x_forwarded_for=chain, x_real_ip="192.0.2.2", forwarded="for=192.0.2.3")
    assert got["x-forwarded-for"] == [chain]
    assert (got["x-real-ip"], got["forwarded"]) == (["192.0.2.2"], ["for=192.0.2.3"])


@pytest.mark.parametrize(
    ("headers", "address"),
    [
        ({"x_real_ip": "192.0.2.1"}, "192.0.2.1"),
        ({"forwarded": 'for=127.0.0.1, For="192.0.2.1:4711";by=10.0.0.1'}, "192.0.2.1"),
        ({"forwarded": 'for="[2001:db8::1]:4711"'}, "2001:db8::1"),
        ({"forwarded": "for=127.0.0.1, proto=http"}, BALANCER),
        ({"x_forwarded_for": ""}, BALANCER),
        ({}, BALANCER),
    ],
    ids=repr,
)
def test_a_trusted_proxy_is_taken_for_the_visitor_only_if_it_names_none(heard, headers, address):
    assert heard(BALANCER, **headers)["x-forwarded-for"] == [address]


def test_what_the_proxy_adds_agrees_with_a_trusted_proxys_forwarded(heard):
    got = heard(BALANCER, forwarded='for=192.0.2.1;proto=https;host="public.test:8443"')
    assert (got["x-forwarded-proto"], got["x-forwarded-host"]) == (["https"], ["public.test:8443"])


def test_a_stranger_cannot_claim_to_be_someone_else(heard):
    got = heard(STRANGER, x_forwarded_for="127.0.0.1", x_real_ip="127.0.0.1", forwarded="for=127.0.0.1")
    assert (got["x-forwarded-for"], got["x-forwarded-host"]) == ([STRANGER], [HOST])
    assert not {"x-real-ip", "forwarded"} & got.keys()
