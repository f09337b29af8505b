"""The tests' Wagtail magazine, with no cache, wagtail-cache, `cache_page` and unstale."""

import json
import os
import shutil
import subprocess
import sys
from random import Random
from urllib.parse import urlencode

from bs4 import BeautifulSoup

from benchmarks.lab import execute
from benchmarks.sites.contender import NO_CACHE, NO_REFRESHES, OURS, Contender, our_hit
from benchmarks.sites.replay import replay
from benchmarks.sites.traffic import SECONDS, Edit, popular, schedule

APP = f"{__package__}.magazine_app"
RATE = 12  # reads a second. One core can answer each six times over, with time to spare
# The function that makes each one's application, and how to tell a hit.
CONTENDERS = {
    NO_CACHE: ("no_cache()", lambda headers: False),
    "wagtail-cache": ("with_wagtail_cache()", lambda headers: headers["x-wagtail-cache"] == "hit"),
    "cache_page, 15 min": ("with_cache_page(900)", lambda headers: "age" in headers),
    "cache_page, 30 s": ("with_cache_page(30)", lambda headers: "age" in headers),
    NO_REFRESHES: ("with_unstale()", our_hit),
    OURS: ("with_unstale()", our_hit),
}
PUBLISH = {"action-publish": "action-publish"}


def create(lab):
    """Fills the database that each contender copies. Returns the site's URLs and ids."""
    execute(lab.postgres.url(), "create database magazine")
    env = os.environ | {"DATABASE_URL": lab.postgres.url("magazine"), "FOLDER": str(lab.folder)}
    site = json.loads(subprocess.check_output([sys.executable, "-m", APP], env=env))
    execute(env["DATABASE_URL"], "analyze")
    return site


def compare(lab):
    site = create(lab)
    contenders = [start(lab, name) for name in CONTENDERS]
    for contender in contenders:
        contender.wait_until_up()
        for url in site["urls"][::8]:  # so that templates are compiled, under URLs that no visitor asks for
            contender.ask(f"{url.partition('?')[0]}?warm-up", {})

    random = Random(0)
    home, *others = site["urls"]
    urls = [home, *random.sample(others, len(others))]
    edits = Editor(random, contenders[0], site, urls).edits()
    turns = schedule(random, lab.size(SECONDS), RATE, urls, edits)
    return replay("Wagtail", contenders, turns, least_hits=95, most_p99=1)


def start(lab, name):
    factory, hit = CONTENDERS[name]
    contender = Contender(lab, name, "magazine", hit)
    shutil.copytree(lab.folder / "media", contender.folder / "media")
    if name in (OURS, NO_REFRESHES):
        contender.set_up_unstale()
    elif "cache_page" in name:
        contender.env["REDIS_URL"] = lab.redis().url
    options = f"--bind=127.0.0.1:{contender.site_port}", "--timeout=120", "--no-control-socket"
    env = {"FOLDER": str(contender.folder)}
    contender.start(sys.executable, "-m", "gunicorn", *options, f"{APP}:{factory}", env=env)
    return contender


class Editor:
    """Edits the articles that are read the most, the most."""

    def __init__(self, random, oracle, site, urls):
        self._random, self._oracle = random, oracle
        self._ids, self._sections = site["articles"], site["sections"]
        self._articles = [url for url in urls if url in self._ids]
        token = "x" * 32  # Django asks only that the cookie and the header agree
        self._headers = {"cookie": f"sessionid={site['session']}; csrftoken={token}", "x-csrftoken": token}

    def edits(self):
        in_admin = {
            self.rewrite: 4,
            self.retitle: 2,
            self.save_draft: 3,
            self.add_article: 2,
            self.unpublish: 1,
            self.rename_author: 1,
            self.change_notice: 1,
        }
        in_psql = {self.rewrite_in_psql: 3, self.retitle_in_psql: 2, self.rename_tag_in_psql: 1}
        return [edit for edit, times in (in_admin | in_psql).items() for _ in range(times)]

    def rewrite(self, word):
        url, id = self._article()
        return Edit(self._submit(f"pages/{id}/edit/", {"body": _rich_text(word), **PUBLISH}), url)

    def retitle(self, word):
        url, id = self._article()
        return Edit(self._submit(f"pages/{id}/edit/", {"title": word, **PUBLISH}), url)

    def save_draft(self, word):
        url, id = self._article()
        return Edit(self._submit(f"pages/{id}/edit/", {"body": _rich_text(word)}), url, shown=False)

    def add_article(self, word):
        url, id = self._random.choice(list(self._sections.items()))
        fields = {"title": word, "slug": word, "body": _rich_text(word), **PUBLISH}
        return Edit(self._submit(f"pages/add/wagtail_site/article/{id}/", fields), f"{url}{word}/")

    def unpublish(self, _word):
        url, id = self._article()
        self._articles.remove(url)
        return Edit(self._submit(f"pages/{id}/unpublish/", {}), url)

    def rename_author(self, word):
        url, id = self._article()
        query = f"select author_id from wagtail_site_article where page_ptr_id = {id}"
        [(author,)] = execute(self._oracle.env["DATABASE_URL"], query)
        return Edit(self._submit(f"snippets/wagtail_site/author/edit/{author}/", {"name": word}), url)

    def change_notice(self, word):
        """It is on every page."""
        return Edit(self._submit("snippets/wagtail_site/notice/edit/1/", {"text": word, **PUBLISH}), "/")

    def rewrite_in_psql(self, word):
        return self._psql(
            f"update wagtail_site_article set body = '<p>{word}</p>' where page_ptr_id = {{id}}"
        )

    def retitle_in_psql(self, word):
        return self._psql(f"update wagtailcore_page set title = '{word}' where id = {{id}}")

    def rename_tag_in_psql(self, word):
        tag = "select min(tag_id) from wagtail_site_articletag where content_object_id = {id}"
        return self._psql(f"update taggit_tag set name = '{word}' where id = ({tag})")

    def _article(self):
        url = popular(self._random, self._articles)
        return url, self._ids[url]

    def _psql(self, sql):
        url, id = self._article()
        return Edit(lambda contender: contender.psql(sql.format(id=id)), url)

    def _submit(self, path, changes):
        """Opens the admin's form on one copy, since all have the same rows, and sends it to each."""
        url = f"/admin/{path}"
        fields = _fields(self._oracle.ask(url, self._headers).text, url) | changes
        headers = self._headers | {"content-type": "application/x-www-form-urlencoded"}

        def submit(contender):
            response = contender.ask(url, headers, urlencode(fields))
            assert response.status == 302, BeautifulSoup(response.text, "html.parser").select(
                ".error-message"
            )

        return submit


def _fields(html, action):
    form = BeautifulSoup(html, "html.parser").select_one(f'form[action^="{action}"]')
    inputs = form.select("input[name]:not([type=checkbox]), input[name][checked]")
    return {field["name"]: field.get("value", "") for field in inputs} | {"csrfmiddlewaretoken": ""}


def _rich_text(text):
    block = {"key": "first", "type": "unstyled", "text": text, "depth": 0}
    return json.dumps({"blocks": [block | {"inlineStyleRanges": [], "entityRanges": []}], "entityMap": {}})
