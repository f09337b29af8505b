import gzip

from flask import Flask, Response, request, stream_with_context
from python_pages import LIFETIMES, note, page

from unstale.wsgi import AgentMiddleware

app = Flask(__name__)


@app.route("/note/<int:number>", methods=["GET", "POST"])
def show_note(number):
    return note(number), LIFETIMES


@app.get("/stream")
def stream():
    def parts():
        yield "first "
        yield request.headers["referer"]

    return stream_with_context(parts())


app.add_url_rule(
    "/gzipped", "gzipped", lambda: (gzip.compress(note(1).encode()), {"content-encoding": "gzip"})
)
app.add_url_rule("/empty", "empty", lambda: ("", 204))
app.add_url_rule("/events", "events", lambda: Response("data: 1\n\n", mimetype="text/event-stream"))
app.add_url_rule("/<name>", "page", lambda name: page(name, request.headers, request.cookies, request.args))

app.wsgi_app = AgentMiddleware(app.wsgi_app)
