"""Stands for a site in another language: it has no framework, and none of our code."""

import os
import sys
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg

INDEX = "select slug, title from posts order by slug limit 10"
POST = "select p.title, a.name from posts p join authors a on a.id = p.author_id where p.slug = %s"


class Blog(BaseHTTPRequestHandler):
    def do_GET(self):
        slug = self.path.partition("/blog/")[2]
        with psycopg.connect(os.environ["DATABASE_URL"]) as db:
            rows = (db.execute(POST, [slug]) if slug else db.execute(INDEX)).fetchall()
        body = f"Welcome {rows} {SimpleCookie(self.headers['cookie']).get('session')}".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Blog).serve_forever()
