"""What a render reads of Werkzeug's request, which is Flask's."""

from typing import Any

from unstale.recording.log import ALL
from unstale.recording.python.integration import Cost, Integration, Library
from unstale.recording.python.recorder import Recorder
from unstale.recording.python.request.containers import watch_multidict, watched_cookies
from unstale.recording.python.request.parsers import (
    as_parsing,
    header_by_name,
    in_environ,
    parser,
    watch_attribute,
)
from unstale.recording.python.request.watcher import RequestWatcher, parsing
from unstale.recording.python.set_cookies import hook_set_cookie
from unstale.recording.python.wrapping import around, before, preceded, replace, surrounded


def hook_request(module: Any) -> None:
    def address(_: Recorder, original: Any, request: Any) -> Any:
        if watcher := in_environ(request):
            watcher.address()
        with parsing():
            return original(request)

    def content_type(_: Recorder, request: Any) -> None:
        if watcher := in_environ(request):
            watcher.header("content-type")

    request = module.Request
    around(request, "__init__", as_parsing)  # of what we watch, the constructor keeps only the next two
    watch_attribute(request, "remote_addr", in_environ, RequestWatcher.address)
    watch_attribute(request, "query_string", in_environ, lambda watcher: watcher.parameter(ALL))

    cookies, args, route = request.cookies, request.args, request.access_route
    replace(request, "cookies", type(cookies)(surrounded(cookies.fget, parser(in_environ, watched_cookies))))
    replace(request, "args", type(args)(surrounded(args.fget, parser(in_environ, watch_multidict))))
    # These three cache their results, so report each access. Otherwise, once a tracer had read one, the
    # site's own read would go unseen.
    get_route = surrounded(route.__get__, address)
    replace(request, "access_route", property(get_route, route.__set__, route.__delete__))
    for name in ("mimetype", "mimetype_params"):
        replace(request, name, property(preceded(getattr(request, name).fget, content_type)))
    around(module.EnvironHeaders, "getlist", header_by_name(in_environ))


def hook_routing(module: Any) -> None:
    """The router takes the query from every request, but uses it only in a redirect."""

    def redirecting(recorder: Recorder, /, *_args: Any, **_kwargs: Any) -> None:
        RequestWatcher(recorder.log).parameter(ALL)

    around(module.Map, "bind_to_environ", as_parsing)
    before(module.MapAdapter, "make_redirect_url make_alias_redirect_url", redirecting)


def hook_responses(module: Any) -> None:
    hook_set_cookie(module.Response)


INTEGRATION = Integration(
    name="werkzeug",
    fits=(Library("Werkzeug", "werkzeug", oldest="2.2.0", newest="3.1"),),
    patches={
        "werkzeug.wrappers.request": hook_request,
        "werkzeug.routing.map": hook_routing,
        "werkzeug.sansio.response": hook_responses,
    },
    without=Cost.WHOLE_REQUEST,
    used_through={"werkzeug.wrappers": "Request.__init__"},
)
