"""The tests' Next.js blog, with no cache, ISR and unstale."""

import json
import shutil
from random import Random

from benchmarks.lab import execute, wait_for
from benchmarks.sites.contender import NO_CACHE, NO_REFRESHES, OURS, Contender, our_hit
from benchmarks.sites.replay import replay
from benchmarks.sites.traffic import SECONDS, Edit, Read, popular, schedule
from tests.agent.running import NEXT, PACKAGE, QUIET, SECRET, SITES, build

RATE = 25  # reads a second. One core can answer each five times over, with time to spare
POSTS, AUTHORS = 100, 10
SCHEMA = f"""
create table authors (id int primary key, name text not null);
create table posts (
  id serial primary key, slug text unique, title text, published_at timestamptz,
  author_id int references authors
);
create table comments (id serial primary key, post_id int references posts, body text);
create index on posts (published_at);
create index on comments (post_id);
insert into authors select n, 'Author ' || n from generate_series(1, {AUTHORS}) n;
insert into posts (slug, title, published_at, author_id)
  select 'post-' || n, 'Title ' || n, now() - n * interval '1 day', 1 + n % {AUTHORS}
  from generate_series(1, {POSTS}) n;
insert into comments (post_id, body) select 1 + n % {POSTS}, 'Comment ' || n from generate_series(1, 500) n;
"""
# The same pages, under routes that set `revalidate`.
REGENERATED = {"ISR, 1 h": "/regenerated/hourly", "ISR, 30 s": "/regenerated/often"}
BEHIND_OUR_PROXY = (NO_REFRESHES, OURS)


def compare(lab):
    build()
    execute(lab.postgres.url(), "create database blog")
    execute(lab.postgres.url("blog"), SCHEMA, "analyze")
    contenders = [start(lab, name) for name in (NO_CACHE, *REGENERATED, *BEHIND_OUR_PROXY)]

    random = Random(0)
    posts = [f"/posts/post-{id}" for id in range(1, POSTS + 1)]  # the newest are read the most
    urls = ["/", *posts]
    for id in range(1, AUTHORS + 1):
        urls.insert(random.randrange(10, len(urls)), f"/authors/{id}")
    # This warms each Node process. It also leaves ISR with every page, as `generateStaticParams` would.
    for contender in contenders:
        contender.wait_until_up()
        for url in urls:
            assert contender.read(Read(url, {})).status == 200
    for contender in contenders:
        if contender.name in BEHIND_OUR_PROXY:
            start_proxy(contender)
    edits = Editor(random).edits()
    turns = schedule(random, lab.size(SECONDS), RATE, urls, edits)
    return replay("Next.js", contenders, turns, least_hits=98)


def start(lab, name):
    contender = Contender(lab, name, "blog", our_hit if name in BEHIND_OUR_PROXY else _regenerated_hit)
    contender.prefix = REGENERATED.get(name, "")
    # ISR writes its pages into the build.
    shutil.copytree(SITES / ".next", contender.folder / ".next", symlinks=True, ignore=lambda *_: ["cache"])
    for file in ("node_modules", "package.json", "next.config.mjs"):
        (contender.folder / file).symlink_to(SITES / file)
    env = QUIET | {
        "PORT": str(contender.site_port),
        "DRIVER": "pg",
        "COMMENTS": "1",
        "REGENERATED": contender.prefix,
    }
    if name in BEHIND_OUR_PROXY:
        contender.env["UNSTALE_AGENT_SECRET"] = SECRET
        contender.set_up_unstale()
        env["NODE_OPTIONS"] = f'--require "{PACKAGE / "register.js"}"'
    contender.start("env", f"--chdir={contender.folder}", "node", *NEXT, env=env)
    return contender


def start_proxy(contender):
    contender.start_our_proxy()
    wait_for(lambda: contender.ask("/?warm-up", {}).hit, pause=0.1)


def _regenerated_hit(headers):
    return headers["x-nextjs-cache"] in ("HIT", "STALE")


class Editor:
    """Edits the posts that are read the most, the most."""

    def __init__(self, random):
        self._random = random

    def edits(self):
        in_admin = {self.add_comment: 7, self.retitle: 4, self.add_post: 2, self.rename_author: 1}
        in_psql = {self.retitle_in_psql: 3, self.delete_comment_in_psql: 2, self.rename_author_in_psql: 1}
        return [edit for edit, times in (in_admin | in_psql).items() for _ in range(times)]

    def add_comment(self, word):
        return self._submit("comment", self._slug(), word)

    def retitle(self, word):
        return self._submit("retitle", self._slug(), word)

    def add_post(self, word):
        return self._submit("publish", word, word)

    def rename_author(self, word):
        return self._submit("renameAuthor", self._slug(), word)

    def retitle_in_psql(self, word):
        return self._psql(f"update posts set title = '{word}' where slug = '{{slug}}'")

    def delete_comment_in_psql(self, _word):
        last = "select max(c.id) from comments c join posts p on p.id = post_id where slug = '{slug}'"
        return self._psql(f"delete from comments where id = ({last})")

    def rename_author_in_psql(self, word):
        author = "select author_id from posts where slug = '{slug}'"
        return self._psql(f"update authors set name = '{word}' where id = ({author})")

    def _slug(self):
        return f"post-{popular(self._random, range(1, POSTS + 1))}"

    def _psql(self, sql):
        slug = self._slug()
        return Edit(lambda contender: contender.psql(sql.format(slug=slug)), f"/posts/{slug}")

    def _submit(self, action, slug, text):
        def submit(contender):
            body = json.dumps({"action": action, "slug": slug, "text": text})
            assert contender.ask("/admin", {"content-type": "application/json"}, body).status == 204

        return Edit(submit, f"/posts/{slug}")
