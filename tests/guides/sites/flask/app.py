import os

import psycopg
from flask import Flask, request

app = Flask(__name__)


@app.get("/")
@app.get("/blog/<slug>")
def post(slug="hello"):
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        (title,) = db.execute("select title from posts where slug = %s", [slug]).fetchone()
    return {"title": title, "visitor": request.cookies.get("session")}
