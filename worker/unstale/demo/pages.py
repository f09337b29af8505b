"""The blog's HTML. Whatever comes from the database or a form goes through `_text` or `_segment`."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from html import escape as _text
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from unstale.demo.forms import COMMENT, EDITOR, BlogError, Form

Row = dict[str, Any]

PER_PAGE = 10
# Writes for the visitor to try: of a column that every page shows, and of one that none does.
EXPERIMENTS = {"title": "title = title || '!'", "views": "views = views + 1"}
# A cached page is the same for everyone. site.py fills these in for each response.
STAMP, PANEL, TICKET, BACK = "<!--stamp-->", "<!--panel-->", "<!--ticket-->", "<!--back-->"
SCRIPT, _STYLE = (Path(__file__).with_name(name).read_text("utf-8") for name in ("back.js", "style.css"))


class Page(NamedTuple):
    title: str
    html: str
    subject: str | None = None  # the slug of a post that it shows, to experiment on


def document(settings: Sequence[Row], page: Page) -> str:
    name, motto = (_text(settings[0]["name"]), _text(settings[0]["motto"])) if settings else ("The blog", "")
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{_text(page.title)} · {name}</title>
<link rel="icon" href="data:,">
<style>{_STYLE}</style>
<script>{SCRIPT}</script>
{STAMP}
<div id="columns">
<div>
<header><a href="/" dir="auto">{name}</a> <span dir="auto">{motto}</span></header>
<main>{page.html}</main>
</div>
<aside id="panel" aria-labelledby="panel-title">
  <h2 id="panel-title">What this page depends on</h2>
  {PANEL}
  {_experiments(page.subject) if page.subject else ""}
</aside>
</div>
<p id="written" role="status">The write is committed. The top bar says whether this page stayed cached.</p>
<footer>This is the demo of unstale. Posts and lists render slowly on purpose.</footer>
</html>
"""


def index(posts: Sequence[Row], number: int) -> Page:
    title = "Latest posts" if number == 1 else f"Older posts, page {number}"
    newer = "/" if number == 2 else f"/page/{number - 1}"
    # Asking whether there are more would make this page depend on them.
    links = f'<a rel="prev" href="{newer}">Newer posts</a>' * (
        number > 1
    ) + f'<a rel="next" href="/page/{number + 1}">Older posts</a>' * (len(posts) == PER_PAGE)
    html = f'<h1 class="unseen">{title}</h1>{_list(posts)}<nav>{links}</nav>'
    return Page(title, html, posts[0]["slug"] if posts else None)


def author(author: Row, posts: Sequence[Row]) -> Page:
    way = _direction(author["name"], author["bio"])
    about = _block("h1", author["name"], way) + _block("p", author["bio"], way)
    html = f'<div dir="{way}">{about}</div>{_list(posts)}'
    return Page(author["name"], html, posts[0]["slug"] if posts else None)


def post(post: Row, comments: Sequence[Row]) -> Page:
    way = _direction(post["title"], post["body"])
    html = f"""
<article dir="{way}">
  {_block("h1", post["title"], way)}
  {_byline(post)}
  {"".join(_block("p", line, way) for line in post["body"].splitlines() if line)}
  <a class="button" href="{post_url(post["slug"])}/edit">Edit this post</a>
</article>
<h2>Comments</h2>
{"".join(map(_comment, comments)) or "<p>None yet.</p>"}
{_comment_form(post["slug"], {}, None)}"""
    return Page(post["title"], html, post["slug"])


def editor(slug: str, form: Form, error: BlogError | None = None) -> Page:
    hidden = "".join(
        f'<input type="hidden" name="{name}" value="{_text(form[name])}">'
        for name in (f"{name}_was" for name in EDITOR)
        if name in form
    )
    html = f"""
<h1>Edit this post</h1>
<p>Saving runs a plain UPDATE. Lists show the title, but not the text. Watch the terminal for the pages that
each drops.</p>
<form method="post" action="{post_url(slug)}/edit">
  {_fields(EDITOR, form, error, rows=10)}{hidden}
  <button>Save</button>
  <a class="meta" href="{post_url(slug)}">Cancel</a>
</form>"""
    return Page(error.message if error else "Edit this post", html)


def unsent_comment(slug: str, form: Form, error: BlogError) -> Page:
    back = f'<p><a href="{post_url(slug)}">Back to the post</a></p>'
    return Page(error.message, f"<h1>Your comment</h1>{_comment_form(slug, form, error)}{back}")


def waiting(post: Row, comments: Sequence[Row]) -> Page:
    url = post_url(post["slug"])
    button = '<button name="id" value="{id}">Approve</button>'
    cards = "".join(_comment(comment, button.format(id=comment["id"])) for comment in comments)
    html = f"""
<h1>Waiting for approval</h1>
<p>No page shows these comments yet, so <a href="{url}"><bdi>{_text(post["title"])}</bdi></a>
stays in the cache until you approve one.</p>
<form method="post" action="{url}/approve">{cards or "<p>None are waiting.</p>"}</form>"""
    return Page("Waiting for approval", html)


def error(error: BlogError) -> Page:
    back = '<p><a href="/">Back to the latest posts</a></p>'
    return Page(error.message, f"<h1>{_text(error.message)}</h1><p>{_text(error.advice)}</p>{back}")


def post_url(slug: str) -> str:
    return f"/posts/{_segment(slug)}"


def _experiments(slug: str) -> str:
    where = _text("where slug = '{}'".format(slug.replace("'", "''")))
    title, views = (
        f"<code>update posts set <b>{_text(change)}</b> {where}</code>"
        f'<button name="column" value="{column}">Change {column}</button>'
        for column, change in EXPERIMENTS.items()
    )
    return f"""
<form method="post" action="{post_url(slug)}/try">{BACK}
  <h2>Try a write, here or in psql</h2>
  <p>This drops the page, since <b>title</b> is listed above.</p><div class="write">{title}</div>
  <p>This leaves it cached, since <b>views</b> is not.</p><div class="write">{views}</div>
</form>"""


def _list(posts: Sequence[Row]) -> str:
    return (
        f'<ul class="posts">{"".join(map(_item, posts))}</ul>' if posts else "<p>There are no posts here.</p>"
    )


def _item(post: Row) -> str:
    way = _direction(post["title"], post["summary"])
    return f"""
<li dir="{way}">
  {_block("h2", post["title"], way, post_url(post["slug"]))}
  {_block("p", post["summary"], way)}
  {_byline(post)}
</li>"""


def _byline(post: Row) -> str:
    date = post["published_at"]
    name = f'<a href="/authors/{_segment(post["author_slug"])}">{_text(post["author"])}</a>'
    return f'<p class="meta"><bdi>{name}</bdi> · <bdi>{date.day} {date:%B %Y}</bdi></p>'


def _comment(comment: Row, button: str = "") -> str:
    return f"""
<div class="comment" dir="{_direction(comment["body"])}">
  <b class="meta"><bdi>{_text(comment["name"])}</bdi></b><p>{_text(comment["body"])}</p>{button}
</div>"""


def _comment_form(slug: str, form: Form, error: BlogError | None) -> str:
    return f"""
<form method="post" action="{post_url(slug)}/comments">
  {_fields(COMMENT, form, error, rows=3)}{TICKET}
  <button>Send for approval</button>
  <a class="meta" href="{post_url(slug)}/comments">See the comments that wait</a>
</form>"""


def _fields(labels: dict[str, str], form: Form, error: BlogError | None, rows: int) -> str:
    html = ""
    if error:
        html = f'<p id="error" role="alert"><b>{_text(error.message)}.</b> {_text(error.advice)}</p>'
    way = _direction(*(form.get(name, "") for name in labels))
    for name, label in labels.items():
        if error and error.status == 409 and (theirs := form.get(f"{name}_now")) is not None:
            html += _comment({"name": f"Their “{label}”, which saving will replace", "body": theirs})
        text = form.get(name, "")
        attributes = f'name="{name}" dir="{way if len(_words(text)) > 1 else "auto"}" required'
        if error and error.field == name:
            attributes += ' aria-invalid="true" aria-describedby="error" autofocus'
        if name == "body":
            html += f'<label>{label} <textarea {attributes} rows="{rows}">{_text(text)}</textarea></label>'
        else:
            html += f'<label>{label} <input {attributes} value="{_text(text)}"></label>'
    return html


def _block(tag: str, text: str, around: str, link: str = "") -> str:
    """A text of both directions follows the post `around` it. `dir="auto"` goes by the first letter."""
    own = "" if around in _words(text) else ' dir="auto"'
    html = f'<a href="{link}">{_text(text)}</a>' if link else _text(text)
    return f"<{tag}{own}>{html}</{tag}>"


def _direction(*texts: str) -> str:
    """That of most words."""
    words = _words(" ".join(texts))
    return "rtl" if words["rtl"] >= max(words["ltr"], 1) else "ltr"


def _words(text: str) -> Counter[str]:
    """How many run each way."""
    kinds = (set(map(unicodedata.bidirectional, word)) for word in text.split())
    return Counter("rtl" if kind & {"R", "AL"} else "ltr" for kind in kinds if kind & {"L", "R", "AL"})


def _segment(text: str) -> str:
    return quote(text, safe="")
