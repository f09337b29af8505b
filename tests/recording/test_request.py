"""What a bare WSGI or ASGI site reads of its request. `visitors/` has the frameworks."""

import copy
import logging
import pickle
import re
import runpy
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from unstale.recording.log import RenderLog
from unstale.recording.python.request import watch_environ, watch_scope

ADDRESS = "10.1.2.3"
ENVIRON = {"PATH_INFO": "/", "REMOTE_ADDR": ADDRESS, "HTTP_ACCEPT_LANGUAGE": "fr", "HTTP_COOKIE": "a=1"}
SCOPE = {"path": "/", "client": (ADDRESS, 80), "headers": [(b"x-forwarded-for", ADDRESS.encode())]}
logger = logging.getLogger(__name__)


def read(way, request):
    """The log, once the site is seen to have got what it would have got unwatched."""
    log = RenderLog(0)
    watch = watch_scope if request is SCOPE else watch_environ
    result = way(watch(copy.deepcopy(request), log))
    noted = copy.deepcopy(log)
    assert result == way(copy.deepcopy(request))
    return noted


@pytest.mark.parametrize(
    "way",
    [
        lambda environ: environ["HTTP_ACCEPT_LANGUAGE"],
        lambda environ: environ.get("HTTP_ACCEPT_LANGUAGE"),
        lambda environ: "HTTP_ACCEPT_LANGUAGE" in environ,
        lambda environ: environ.pop("HTTP_ACCEPT_LANGUAGE"),
        lambda environ: environ.setdefault("HTTP_ACCEPT_LANGUAGE", "en"),
        lambda environ: environ and environ.copy()["HTTP_ACCEPT_LANGUAGE"],
        lambda environ: "{HTTP_ACCEPT_LANGUAGE} {PATH_INFO}".format_map(environ),
    ],
)
def test_a_header_that_is_looked_up_is_named(way):
    log = read(way, ENVIRON)
    assert (log.headers, log.cookies, log.address) == ({"accept-language"}, set(), False)


@pytest.mark.parametrize(
    "way",
    [
        *(dict, list, len, sorted, copy.copy, copy.deepcopy),
        lambda environ: {**environ},
        lambda environ: {} | environ,
        lambda environ: list(environ.values()),
        lambda environ: {name: value for name, value in environ.items() if name.startswith("HTTP_")},
        lambda environ: {name: environ[name] for name in environ},
        lambda environ: [environ.get(f"HTTP_{number}") for number in range(200)] + [environ["HTTP_COOKIE"]],
    ],
)
def test_an_environ_that_is_read_whole_shows_everything(way):
    log = read(lambda environ: bool(way(environ)), ENVIRON)
    assert (log.headers, log.cookies) == (None, None)


@pytest.mark.parametrize(
    "way",
    [dict, list, len, tuple, lambda pairs: [] + pairs, lambda pairs: pairs[0]],  # noqa: RUF005
)
def test_a_scan_of_a_scope_s_headers_shows_everything_but_the_address(way):
    log = read(lambda scope: way(dict(scope)["headers"]), SCOPE)
    assert (log.headers, log.cookies, log.address) == (None, None, False)


def copied(environ):
    inner = dict(environ)
    inner["HTTP_X_REAL_IP"] = environ["REMOTE_ADDR"]
    return inner["PATH_INFO"]


def listed(scope):
    path, address = scope["path"], scope["client"][0]
    visits = []
    visits.append((path, address))


def printed(scope):
    host, port = scope["client"]
    print(f"{host}:{port}", file=sys.stderr)


def logged_from_a_scan(scope):
    headers = {name.decode(): value.decode() for name, value in scope["headers"]}
    logger.warning("from " + headers["x-forwarded-for"].split(",")[0])


@pytest.mark.parametrize(
    ("way", "request_"), [(copied, ENVIRON), (listed, SCOPE), (printed, SCOPE), (logged_from_a_scan, SCOPE)]
)
def test_an_address_that_is_only_copied_or_logged_does_not_count(way, request_):
    assert not read(way, request_).address


def moved_then_matched(environ):
    environ["HTTP_X_REAL_IP"] = environ["REMOTE_ADDR"]
    return bool(re.match("10", environ["HTTP_X_REAL_IP"]))


def in_a_closure(environ):
    address = environ["REMOTE_ADDR"]

    def get():
        return address

    logger.warning(address)
    return bool(re.match("10", get()))


@pytest.mark.parametrize(
    ("way", "request_"),
    [
        (moved_then_matched, ENVIRON),
        (in_a_closure, ENVIRON),
        (eval("lambda environ: environ['REMOTE_ADDR'] in '10.1.2.3'"), ENVIRON),  # it has no source
        (lambda environ: dict(environ)["REMOTE_ADDR"] == ADDRESS, ENVIRON),
        (lambda environ: "at " + SimpleNamespace(at=environ["REMOTE_ADDR"]).at, ENVIRON),
        (lambda environ: pickle.loads(pickle.dumps(environ)), ENVIRON),
        (lambda scope: bool(re.match("10", scope["client"][0])), SCOPE),
        (lambda scope: scope["client"] == (ADDRESS, 80), SCOPE),
        (lambda scope: dict(scope["headers"])[b"x-forwarded-for"].decode().startswith("10."), SCOPE),
        (
            lambda scope: bool(re.match(b"10", dict(scope["headers"])[b"x-forwarded-for"].split(b",")[0])),
            SCOPE,
        ),
        (lambda scope: copy.deepcopy(scope)["client"][0] in {ADDRESS}, SCOPE),
    ],
)
def test_any_other_use_of_the_address_counts(way, request_):
    assert read(way, request_).address


def test_an_address_counts_in_a_view_that_loguru_wraps():
    loguru = {"__name__": "loguru._logger"}
    exec("def catch_wrapper(view, environ): return view(environ)", loguru)
    assert read(partial(loguru["catch_wrapper"], lambda e: e["REMOTE_ADDR"] == ADDRESS), ENVIRON).address


def test_source_that_is_too_deep_to_follow_counts_and_fails_nothing(tmp_path):
    path = tmp_path / "view.py"
    path.write_text("def view(environ):\n    print(environ['REMOTE_ADDR']" + " + '.'" * 600 + ")")
    assert read(runpy.run_path(path)["view"], ENVIRON).address


def test_a_library_that_needs_a_plain_dict_gets_one(monkeypatch):
    monkeypatch.setitem(sys.modules, "webob", SimpleNamespace())
    log = read(lambda environ: type(environ) is dict and environ["REMOTE_ADDR"] == ADDRESS, ENVIRON)
    assert (log.headers, log.cookies, log.address) == (None, None, True)
    log = read(lambda scope: type(scope) is dict and scope["client"][0] == ADDRESS, SCOPE)
    assert (log.headers, log.cookies, log.address) == (None, None, True)
