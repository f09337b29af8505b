"""What a bare WSGI or ASGI site reads of its request. `visitors/` has the frameworks."""

import copy
import logging
import pickle
import re
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from unstale.recording.log import ALL, RenderLog
from unstale.recording.python.request import watch_environ, watch_scope

ADDRESS = "10.1.2.3"
ENVIRON = {
    "PATH_INFO": "/",
    "QUERY_STRING": "page=2",
    "REMOTE_ADDR": ADDRESS,
    "HTTP_ACCEPT_LANGUAGE": "fr",
    "HTTP_COOKIE": "a=1",
}
SCOPE = {
    "path": "/",
    "query_string": b"page=2",
    "client": (ADDRESS, 80),
    "headers": [(b"x-forwarded-for", ADDRESS.encode())],
}
logger = logging.getLogger(__name__)


def read(way, request, own=False):
    """The log, once the site is seen to have got what it would have got unwatched."""
    log = RenderLog(0)
    watch = watch_scope if request is SCOPE else watch_environ
    result = way(watch(copy.deepcopy(request), log, own=own))
    noted = copy.deepcopy(log)
    assert result == way(copy.deepcopy(request))
    return noted


def names(log):
    return log.headers, log.cookies, log.parameters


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
    assert names(log) == ({"accept-language"}, set(), set())
    assert not log.address


def test_the_content_type_is_a_header_too():
    assert read(lambda environ: environ.get("CONTENT_TYPE"), ENVIRON).headers == {"content-type"}


@pytest.mark.parametrize(
    "way",
    [
        *(dict, list, len, sorted, copy.copy, copy.deepcopy),
        lambda environ: {**environ},
        lambda environ: {} | environ,
        lambda environ: list(environ.values()),
        lambda environ: {name: value for name, value in environ.items() if name.startswith("HTTP_")},
    ],
)
def test_an_environ_that_is_read_whole_shows_everything_but_the_address(way):
    log = read(lambda environ: bool(way(environ)), ENVIRON)
    assert names(log) == ({ALL}, {ALL}, {ALL})
    assert not log.address


def test_a_whole_read_keeps_the_names_from_before_and_after_it():
    log = read(lambda environ: [environ.get("HTTP_A"), len(dict(environ)), environ.get("HTTP_B")], ENVIRON)
    assert log.headers == {"a", ALL, "b"}


def test_too_many_names_count_as_a_whole_read():
    log = read(lambda environ: [environ.get(f"HTTP_{number}") for number in range(200)], ENVIRON)
    assert {"0", ALL} <= log.headers
    assert "199" not in log.headers


@pytest.mark.parametrize(
    "way",
    [dict, list, len, tuple, lambda pairs: [] + pairs, lambda pairs: pairs[0]],  # noqa: RUF005
)
def test_a_scan_of_a_scope_s_headers_shows_them_all_but_not_the_address(way):
    log = read(lambda scope: bool(way(scope["headers"])), SCOPE)
    assert names(log) == ({ALL}, {ALL}, set())
    assert not log.address


@pytest.mark.parametrize(
    ("way", "request_"),
    [
        (lambda environ: environ["QUERY_STRING"], ENVIRON),
        (lambda environ: environ.get("RAW_URI"), ENVIRON),
        (lambda environ: environ.copy().get("REQUEST_URI"), ENVIRON),
        (lambda scope: scope["query_string"], SCOPE),
        (lambda scope: scope.get("query_string"), SCOPE),
        (lambda scope: scope.pop("query_string"), SCOPE),
        (lambda scope: scope.copy()["query_string"], SCOPE),
        (lambda scope: dict(scope)["query_string"], SCOPE),
        (lambda scope: {**scope, "path": "/other"}["query_string"], SCOPE),
        (lambda scope: [value for _, value in scope.items()][1], SCOPE),
    ],
)
def test_touching_the_raw_query_reads_every_parameter(way, request_):
    log = read(way, request_)
    assert names(log) == (set(), set(), {ALL})
    assert not log.address


def test_a_site_that_reads_only_the_path_has_read_nothing():
    assert names(read(lambda scope: scope and scope.copy()["path"], SCOPE)) == (set(), set(), set())
    assert names(read(lambda environ: environ and environ["PATH_INFO"], ENVIRON)) == (set(), set(), set())


def tidied(scope):
    headers = {name.decode().lower(): value.decode().strip() for name, value in scope["headers"]}
    return headers.get("x-edition")


def logged_from_a_copy(environ):
    logger.warning("from %s", dict(environ)["REMOTE_ADDR"])


def logged_by_a_filter(environ):
    def add_address(record):
        record.msg += environ["REMOTE_ADDR"].split(",")[0] + environ.get("HTTP_X_REAL_IP", "")
        return True

    logger.addFilter(add_address)
    logger.warning("from ")
    logger.removeFilter(add_address)


@pytest.mark.parametrize(
    ("way", "request_"), [(tidied, SCOPE), (logged_from_a_copy, ENVIRON), (logged_by_a_filter, ENVIRON)]
)
def test_an_address_that_is_only_in_a_copy_or_inside_the_logger_does_not_count(way, request_):
    log = read(way, request_)
    assert not log.address
    assert log.headers <= {ALL}


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(
    ("way", "request_"),
    [
        (lambda environ: environ["REMOTE_ADDR"], ENVIRON),
        (lambda environ: environ.get("HTTP_CLOUDFRONT_VIEWER_ADDRESS"), ENVIRON),
        (lambda environ: "HTTP_CF_CONNECTING_IP" in environ, ENVIRON),
        (lambda environ: dict(environ) and environ["REMOTE_ADDR"], ENVIRON),
        (lambda environ: [environ[name] for name in environ], ENVIRON),
        (lambda scope: scope["client"][0], SCOPE),
        (lambda scope: [*scope["client"]], SCOPE),
        (lambda scope: scope["client"] == (ADDRESS, 80), SCOPE),
        (lambda scope: copy.deepcopy(scope)["client"][0], SCOPE),
    ],
)
def test_fetching_the_address_by_name_counts_at_once(way, request_, own):
    assert read(way, request_, own=own).address


def test_an_address_header_is_never_named_for_the_key():
    assert read(lambda environ: environ.get("HTTP_X_REAL_IP"), ENVIRON).headers == set()


@pytest.mark.parametrize(
    ("way", "request_"),
    [
        (lambda environ: dict(environ)["REMOTE_ADDR"] == ADDRESS, ENVIRON),
        (lambda environ: dict(environ)["REMOTE_ADDR"] in {ADDRESS}, ENVIRON),
        (lambda environ: "at " + dict(environ)["REMOTE_ADDR"], ENVIRON),
        (lambda environ: f"at {dict(environ)['REMOTE_ADDR']}", ENVIRON),
        (lambda environ: pickle.loads(pickle.dumps(environ)), ENVIRON),
        (lambda scope: dict(scope["headers"])[b"x-forwarded-for"].decode().startswith("10."), SCOPE),
        (lambda scope: [bool(re.match(b"10", value.split(b",")[0])) for _, value in scope["headers"]], SCOPE),
    ],
)
def test_using_the_address_from_a_copy_counts(way, request_):
    assert read(way, request_).address


def test_an_address_counts_in_a_view_that_loguru_wraps():
    loguru = {"__name__": "loguru._logger"}
    exec("def catch_wrapper(view, environ): return view(environ)", loguru)
    assert read(partial(loguru["catch_wrapper"], lambda e: e["REMOTE_ADDR"] == ADDRESS), ENVIRON).address


def test_a_library_that_needs_a_plain_dict_gets_one(monkeypatch):
    monkeypatch.setitem(sys.modules, "webob", SimpleNamespace())
    log = read(lambda environ: type(environ) is dict and environ["REMOTE_ADDR"] == ADDRESS, ENVIRON)
    assert (*names(log), log.address) == (None, None, None, True)
    log = read(lambda scope: type(scope) is dict and scope["client"][0] == ADDRESS, SCOPE)
    assert (*names(log), log.address) == (None, None, None, True)
