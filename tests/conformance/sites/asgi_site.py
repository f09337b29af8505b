import gzip

from python_pages import LIFETIMES, note, page
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from unstale.asgi import AgentMiddleware


def show_note(request):
    return Response(note(request.path_params["number"]), headers=LIFETIMES)


def stream(request):
    def parts():
        yield "first "
        yield request.headers["referer"]

    return StreamingResponse(parts())


def show_page(request):
    return Response(page(request.path_params["name"], request.headers, request.cookies, request.query_params))


routes = [
    Route("/note/{number:int}", show_note, methods=["GET", "POST"]),
    Route("/stream", stream),
    Route(
        "/gzipped", lambda _: Response(gzip.compress(note(1).encode()), headers={"content-encoding": "gzip"})
    ),
    Route("/empty", lambda _: Response(status_code=204)),
    Route("/events", lambda _: Response("data: 1\n\n", media_type="text/event-stream")),
    Route("/{name}", show_page),
]
application = AgentMiddleware(Starlette(routes=routes))
