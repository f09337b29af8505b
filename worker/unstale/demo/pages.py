"""The blog's HTML. Whatever comes from the database goes through `escape` or `quote`."""

from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

Row = dict[str, Any]

_STYLE = Path(__file__).with_name("blog.css").read_text("utf-8")


def front(posts: Sequence[Row]) -> str:
    return _document("Latest posts", _list(posts))


def author(author: Row, posts: Sequence[Row]) -> str:
    return _document(author["name"], _block("p", author["bio"]) + _list(posts))


def post(post: Row, comments: Sequence[Row]) -> str:
    text = "".join(_block("p", line) for line in post["body"].splitlines() if line)
    cards = "".join(map(_comment, comments)) or "<p>None yet.</p>"
    return _document(post["title"], f"{_byline(post)}{text}<h2>Comments</h2>{cards}")


def error(message: str) -> str:
    return _document("Sorry", _block("p", message))


def post_url(post: Row) -> str:
    return f"/posts/{quote(post['slug'], safe='')}"


def author_url(post: Row) -> str:
    return f"/authors/{quote(post['author_slug'], safe='')}"


def _document(title: str, html: str) -> str:
    """It leaves out the closing tags, as HTML allows, so the demo can append its panel."""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)} · Still Warm</title>
<link rel="icon" href="data:,">
<style>{_STYLE}</style>
<div id="blog">
<header><a href="/">Still Warm</a> <span>Notes from a bakery that does not exist</span></header>
<main>{_block("h1", title)}{html}</main>
</div>
"""


def _list(posts: Sequence[Row]) -> str:
    return "".join(map(_summary, posts)) or "<p>There are no posts here.</p>"


def _summary(post: Row) -> str:
    title = f'<h2 dir="auto"><a href="{post_url(post)}">{escape(post["title"])}</a></h2>'
    return f"<article>{title}{_block('p', post['summary'])}{_byline(post)}</article>"


def _byline(post: Row) -> str:
    date = post["published_at"]
    name = f'<a href="{author_url(post)}">{escape(post["author"])}</a>'
    return f'<p class="byline"><bdi>{name}</bdi> · {date.day} {date:%B %Y}</p>'


def _comment(comment: Row) -> str:
    return f"<blockquote>{_block('b', comment['name'])}{_block('p', comment['body'])}</blockquote>"


def _block(tag: str, text: str) -> str:
    return f'<{tag} dir="auto">{escape(text)}</{tag}>'
