import os

import psycopg
from flask import Flask, redirect, request, session

from unstale.wsgi import CacheMiddleware

app = Flask(__name__)
app.secret_key = "for tests"


def query(sql, *params):
    with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
        return connection.execute(sql, params).fetchone()


@app.route("/posts/<slug>", methods=["GET", "POST"])
def post(slug):
    if request.method == "POST":
        query("update posts set title = %s where slug = %s returning 1", request.get_data(as_text=True), slug)
        return redirect(request.path, 303)
    (title,) = query("select slow_title(%s)", slug)
    return f"<h1>{title}</h1><p>{session.get('name', 'stranger')}</p>", 200 if title else 404


@app.get("/login/<name>")
def login(name):
    session["name"] = name
    return redirect("/")


app.wsgi_app = CacheMiddleware(app.wsgi_app)
