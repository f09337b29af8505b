"""The blog's HTML. Whatever comes from the database goes through `_text` or `_segment`."""

import unicodedata
from collections.abc import Sequence
from html import escape as _text
from pathlib import Path
from typing import Any
from urllib.parse import quote

Row = dict[str, Any]
Page = tuple[str, str]  # its title as text, and its content as HTML

# A cached page cannot know how it was served. Each response gets that written here.
STAMP = "<!--stamp-->"
_STYLE = Path(__file__).with_name("style.css").read_text(encoding="utf-8")


def document(settings: Sequence[Row], page: Page) -> str:
    title, content = page
    name, motto = (_text(settings[0][key]) if settings else "" for key in ("name", "motto"))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{_text(title)} · {name}</title>
<link rel="icon" href="data:,">
<style>{_STYLE}</style>
{STAMP}
<header><a href="/" dir="auto">{name}</a> <span dir="auto">{motto}</span></header>
<main>{content}</main>
<footer>This is the demo of unstale. Posts and lists render slowly on purpose. Each stays in the cache until
a row that it shows is changed, from here or from psql.</footer>
</html>
"""


def index(posts: Sequence[Row]) -> Page:
    return "Latest posts", _list(posts)


def author(author: Row, posts: Sequence[Row]) -> Page:
    name, bio = _text(author["name"]), _text(author["bio"])
    return author["name"], f'<h1 dir="auto">{name}</h1><p dir="auto">{bio}</p>{_list(posts)}'


def post(post: Row, comments: Sequence[Row]) -> Page:
    url = post_url(post["slug"])
    byline = f'<a href="/authors/{_segment(post["author_slug"])}">{_text(post["author"])}</a>'
    body = "".join(f'<p dir="auto">{_text(part)}</p>' for part in post["body"].splitlines() if part)
    content = f"""
<article dir="{_direction(post["title"])}">
  <h1>{_text(post["title"])}</h1>
  {_meta(byline, post)}
  {body}
  <a class="button" href="{url}/edit">Edit this post</a>
</article>
<h2>Comments</h2>
{"".join(map(_comment, comments)) or "<p>None yet.</p>"}
<form method="post" action="{url}/comments">
  <label>Name <input name="name" dir="auto" required></label>
  <label>Comment <textarea name="body" dir="auto" rows="3" required></textarea></label>
  <button>Send for approval</button>
  <a class="meta" href="{url}/comments">See the comments that wait</a>
</form>"""
    return post["title"], content


def editor(post: Row) -> Page:
    content = f"""
<h1>Edit this post</h1>
<p>Saving runs a plain UPDATE. Watch the terminal for the pages that it drops.</p>
<form method="post">
  <label>Title, which the lists show too
    <input name="title" dir="auto" required value="{_text(post["title"])}"></label>
  <label>Text, which only the post shows
    <textarea name="body" dir="auto" rows="10" required>{_text(post["body"])}</textarea></label>
  <button>Save</button>
  <a class="meta" href="{post_url(post["slug"])}">Cancel</a>
</form>"""
    return "Edit this post", content


def waiting(post: Row, comments: Sequence[Row]) -> Page:
    url = post_url(post["slug"])
    button = '<button name="id" value="{id}">Approve</button>'
    cards = "".join(_comment(comment, button.format(id=comment["id"])) for comment in comments)
    content = f"""
<h1>Waiting for approval</h1>
<p>No page shows these comments yet, so <a href="{url}"><bdi>{_text(post["title"])}</bdi></a>
stays in the cache until you approve one.</p>
<form method="post" action="{url}/approve">{cards or "<p>None are waiting.</p>"}</form>"""
    return "Waiting for approval", content


def error(message: str) -> Page:
    return message, f'<h1>{_text(message)}</h1><p><a href="/">Back to the latest posts</a></p>'


def stamp(cache_status: str, seconds: float) -> str:
    kind, words = ("hit", "From the cache") if "; hit" in cache_status else ("miss", "Rendered")
    fate = "" if kind == "hit" else ", and stored" if "; stored" in cache_status else ", and not stored"
    if "detail=spot-check" in cache_status:
        fate = ", as a spot check"
    took = f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
    return (
        f'<div id="stamp" class="{kind}" title="Cache-Status: {_text(cache_status)}">'
        f'<b>{words}</b> in {took}{fate} <a href="">Load again</a></div>'
    )


def post_url(slug: str) -> str:
    return f"/posts/{_segment(slug)}"


def _list(posts: Sequence[Row]) -> str:
    items = "".join(
        f"""
<li dir="{_direction(post["title"])}">
  <h2><a href="{post_url(post["slug"])}">{_text(post["title"])}</a></h2>
  <p dir="auto">{_text(post["summary"])}</p>
  {_meta(_text(post["author"]), post)}
</li>"""
        for post in posts
    )
    return f'<ul class="posts">{items}</ul>'


def _meta(byline: str, post: Row) -> str:
    date = post["published_at"]
    return f'<p class="meta"><bdi>{byline}</bdi> · <bdi>{date.day} {date:%B %Y}</bdi></p>'


def _comment(comment: Row, button: str = "") -> str:
    return f"""
<div class="comment" dir="{_direction(comment["body"])}">
  <b class="meta"><bdi>{_text(comment["name"])}</bdi></b><p>{_text(comment["body"])}</p>{button}
</div>"""


def _direction(text: str) -> str:
    """That of the first letter, for a block that holds more than this text."""
    first = next((kind for kind in map(unicodedata.bidirectional, text) if kind in ("L", "R", "AL")), "L")
    return "ltr" if first == "L" else "rtl"


def _segment(text: str) -> str:
    return quote(text, safe="")
