"""The site that a newcomer brings to each guide, and what they do to it beside pasting commands.

On each, / shows a title that `edit` changes, and `other_page` does not.
"""

import re
import shutil
from pathlib import Path

from tests.manual import section

SOURCES = Path(__file__).parent / "sites"
SCHEMA = """
create table authors (id int primary key, name text);
create table posts (slug text primary key, title text, author_id int default 1 references authors);
create index on posts (author_id);
insert into authors values (1, 'The editor');
insert into posts values ('hello', 'Hello'), ('other', 'Other');
"""


class StockSite:
    guide: str  # its heading
    sources: str  # its folder in sites/
    names_table: str  # the file that a deploy changes
    other_page = "/blog/other"
    signed_in_text = "ann-the-editor"
    streams = False
    reader = "middleware"

    def __init__(self, terminal, db):
        self.terminal, self.db = terminal, db
        self.steps = section(self.guide)
        self.table = "posts"

    def create(self):
        self.db.execute(SCHEMA)
        shutil.copytree(SOURCES / self.sources, self.terminal.folder, dirs_exist_ok=True)

    def prepare(self):
        """Takes the guide's steps before its last, which starts everything."""

    def start(self):
        self.terminal.paste(self.steps[-1])

    def deploy(self):
        """Changes the code, and returns some text that / will then show. Here it is from a new table."""
        self.db.execute(
            "create table articles (like posts including all);"
            "insert into articles values ('hello', 'Deployed'), ('other', 'Other')"
        )
        self.terminal.replace(self.names_table, "posts", "articles")
        self.table = "articles"
        return "Deployed"

    def sign_in(self, browser):
        browser.cookies["session"] = "ann-the-editor"

    def edit(self, browser, title):
        self.db.execute(f"update {self.table} set title = %s where slug = 'hello'", [title])

    def check_files(self, browser):
        pass


class Flask(StockSite):
    guide, sources, names_table = "Flask", "flask", "app.py"

    def prepare(self):
        self.terminal.write("cached.py", self.steps[0])


class FastAPI(Flask):
    guide, sources, names_table = "FastAPI and SQLAlchemy", "fastapi", "main.py"

    def create(self):
        super().create()
        example = "postgresql://site@localhost/site"
        self.terminal.examples[example] = self.terminal.examples[example].replace("://", "+asyncpg://")


class Django(StockSite):
    guide, sources, names_table = "Django and Wagtail", "django", "blog/models.py"

    def create(self):
        self.terminal.paste("django-admin startproject mysite .")
        super().create()
        self.terminal.append("mysite/settings.py", 'INSTALLED_APPS += ["blog"]\nROOT_URLCONF = "blog.urls"')
        del self.steps[1]  # Wagtail's choice of settings
        self.set_up("mysite/settings.py")

    def set_up(self, settings_file):
        settings, commands = section("A new Django or Wagtail project")
        self.terminal.append(settings_file, settings)
        self.terminal.paste(f"export DATABASE_URL=postgresql://site@localhost/site\n{commands}")
        self.terminal.paste(
            "DJANGO_SUPERUSER_PASSWORD=word python manage.py createsuperuser --noinput"
            " --username ann-the-editor --email ann@example.com"
        )

    def prepare(self):
        self.terminal.write("cached.py", self.steps[0])

    def submit(self, browser, page, **fields):
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get(page).text)[1]
        data = {"csrfmiddlewaretoken": token, **fields}
        response = browser.post(page, data=data, headers={"origin": "https://example.com"})
        assert response.status_code == 302, response.text
        return response

    def sign_in(self, browser):
        response = self.submit(browser, "/admin/login/", username="ann-the-editor", password="word")
        assert all("Secure" in cookie for cookie in response.headers.get_list("set-cookie"))

    def edit(self, browser, title):
        self.submit(browser, "/admin/blog/post/hello/change/", slug="hello", title=title)

    def check_files(self, browser):
        styles = re.findall(r'href="(/static/[^"]*\.css)', browser.get("/admin/login/").text)
        assert {browser.get(style).status_code for style in styles} == {200}
        for name, status in (("images/photo.txt", 200), ("documents/private.txt", 404)):
            (path := self.terminal.folder / "media" / name).parent.mkdir(parents=True)
            path.touch()
            assert browser.get(f"/media/{name}").status_code == status
        missing = browser.get("/no/such/page/")
        assert (missing.status_code, "DEBUG" in missing.text) == (404, False)
        assert browser.get("/", headers={"host": "example.org"}).status_code == 400


class Wagtail(Django):
    other_page = "/search/"
    signed_in_text = "wagtail-userbar"

    def create(self):
        self.terminal.paste(f"wagtail start mysite .\n{self.steps[1]}")
        self.set_up("mysite/settings/production.py")

    def deploy(self):
        self.terminal.replace("mysite/templates/base.html", "</body>", "Deployed</body>")
        return "Deployed"

    def edit(self, browser, title):
        comments = {"comments-TOTAL_FORMS": 0, "comments-INITIAL_FORMS": 0}
        self.submit(
            browser, "/admin/pages/3/edit/", title=title, slug="home", **{"action-publish": 1}, **comments
        )


class Express(StockSite):
    guide, sources, names_table = "Express", "express", "server.js"
    reader = "agent"

    def create(self):
        super().create()
        self.terminal.add_node_packages("express", "cookie-parser", "pg")


class Next(StockSite):
    guide, sources, names_table = "Next.js", "next", "app/post.js"
    streams = True
    reader = "agent"

    def create(self):
        super().create()
        self.terminal.add_node_packages("next", "react", "react-dom", "pg")


class Other(StockSite):
    guide, sources = "Any other site", "other"
    reader = "bare-proxy"
    COMMIT = "git -c user.name=test -c user.email=test@example.com commit --no-gpg-sign -m Site server.py"

    def create(self):
        super().create()
        self.terminal.paste(f"git init\ngit add .\n{self.COMMIT}")

    def prepare(self):
        self.terminal.write("unstale.toml", self.steps[0])

    def start(self):
        self.terminal.paste("python server.py 3000 &")
        super().start()

    def deploy(self):
        self.terminal.replace("server.py", "Welcome", "Deployed")
        self.terminal.paste(self.COMMIT)
        return "Deployed"
