"""The magazine's pages, and what editors do to them."""

from datetime import UTC, datetime
from io import BytesIO

from django.contrib.auth.models import User, update_last_login
from django.core.files.images import ImageFile
from django.core.management import call_command
from PIL import Image as Bitmap
from wagtail.contrib.redirects.models import Redirect
from wagtail.images.models import Image
from wagtail.models import Collection, Locale, Page, PageViewRestriction, Site

from .models import Article, Author, Footer, HomePage, Notice, Plain, Question, Section, Survey

SECTIONS = ("news", "travel", "food")
TAGS = ("spring", "summer", "autumn", "winter", "night")
# Beside each page's own URL: lists, and pages that do not exist yet.
LISTS = ("/news/?page=2", "/travel/?page=2", "/news/?tag=spring")
MISSING = ("/news/scoop/", "/offers/", "/privacy/cookies/", "/fr/news/story-15/")


def image(title):
    file = BytesIO()
    Bitmap.new("RGB", (80, 60), "teal").save(file, "PNG")
    return Image.objects.create(title=title, file=ImageFile(file, name=f"{title}.png"))


def publish(parent, page):
    parent.add_child(instance=page)
    page.save_revision().publish()
    return page


def question(label):
    return Question(label=label, field_type="singleline")


def translate(slug):
    copy = page(slug).copy_for_translation(Locale.objects.get(language_code="fr"))
    copy.title += " en français"
    copy.save_revision().publish()


def create():
    call_command("migrate", run_syncdb=True, verbosity=0)
    for language in ("en", "fr"):
        Locale.objects.create(language_code=language)
    Collection.add_root(name="Root")
    User.objects.create(username="editor")
    Footer.objects.create(text="Since 1999")
    notice = Notice.objects.create(text="Subscribe", expires=datetime(2100, 1, 1, tzinfo=UTC))
    notice.save_revision().publish()
    home = publish(Page.add_root(title="Root", slug="root"), HomePage(title="Home", slug="home"))
    Site.objects.create(hostname="site.test", root_page=home, is_default_site=True)
    photos = [image(f"photo-{n}") for n in range(9)]
    authors = [Author.objects.create(name=f"Author {n}", portrait=image(f"portrait-{n}")) for n in range(6)]
    about = publish(home, Plain(title="About", slug="about", show_in_menus=True))
    for slug in ("team", "contact"):
        publish(about, Plain(title=slug.title(), slug=slug))
    publish(home, Plain(title="Privacy", slug="privacy"))
    publish(about, Survey(title="Survey", slug="survey", form_fields=[question("Name")]))
    sections = [publish(home, Section(title=s.title(), slug=s, show_in_menus=True)) for s in SECTIONS]
    for n in range(33):
        article = Article(title=f"Story {n}", slug=f"story-{n}", author=authors[n % 6], photo=photos[n % 9])
        link = f'<a linktype="page" id="{page("story-1").id}">more</a>' if n % 8 == 7 else ""
        article.body = f"<p>The text of story {n}. {link}</p>"
        article.tags.add(TAGS[n % 5], TAGS[n % 4])
        publish(sections[n % 3], article)
    for slug in ("home", "about", "news", "story-0", "story-3"):
        translate(slug)


def urls():
    return [found.url for found in Page.objects.live().filter(depth__gt=1)] + [*LISTS, *MISSING]


def page(slug, language="en"):
    return Page.objects.get(slug=slug, locale__language_code=language).specific


def revise(slug, language="en", /, **fields):
    return draft(page(slug, language), **fields)


def draft(found, **fields):
    for name, value in fields.items():
        setattr(found, name, value)
    return found.save_revision()


def change(row, **fields):
    for name, value in fields.items():
        setattr(row, name, value)
    row.save()


def retag(slug):
    found = page(slug)
    found.tags.set(["spring", "festival"])
    found.save_revision().publish()


# A function goes through Wagtail's API, and a string through psql.
EDITS = {
    "save a draft": lambda: revise("story-4", title="A better title"),
    "publish the draft": lambda: page("story-4").get_latest_revision().publish(),
    "publish a new text": lambda: revise("story-9", body="<p>Corrected</p>").publish(),
    "publish a new page": lambda: publish(page("news"), Article(title="Scoop", slug="scoop")),
    "unpublish": lambda: page("story-30").unpublish(),
    "move to another section": lambda: page("story-6").move(page("food"), "last-child"),
    "rename a linked page": lambda: revise("story-1", slug="first").publish(),
    "restrict to members": lambda: PageViewRestriction.objects.create(
        page=page("story-31"), restriction_type="login"
    ),
    "delete": lambda: page("story-12").delete(),
    "change tags": lambda: retag("story-3"),
    "rename a section in the menu": lambda: revise("food", title="Cooking").publish(),
    "edit a snippet": lambda: change(Author.objects.get(name="Author 2"), name="Noa"),
    "crop an image": lambda: change(
        Image.objects.get(title="photo-5"),
        focal_point_x=9,
        focal_point_y=9,
        focal_point_width=8,
        focal_point_height=8,
    ),
    "delete an image": lambda: Image.objects.get(title="photo-7").delete(),
    "add a redirect": lambda: Redirect.add_redirect("/offers", page("about")),
    "give a page its first child": lambda: publish(page("privacy"), Plain(title="Cookies", slug="cookies")),
    "delete its last child": lambda: page("cookies").delete(),
    "translate a page": lambda: translate("story-15"),
    "publish a translation": lambda: revise("story-0", "fr", title="Un récit").publish(),
    "save a snippet's draft": lambda: draft(Notice.objects.get(), text="Subscribe today"),
    "publish the snippet's draft": lambda: Notice.objects.get().get_latest_revision().publish(),
    "add a field to a form": lambda: revise(
        "survey", form_fields=[question("Name"), question("Age")]
    ).publish(),
    "submit the form": lambda: (
        page("survey").get_submission_class().objects.create(page=page("survey"), form_data={})
    ),
    "lock a page": lambda: change(page("news"), locked=True),
    "sign in": lambda: update_last_login(None, User.objects.get()),
    "psql: retitle": "update wagtailcore_page set title = 'Staff' where slug = 'team'",
    "psql: rewrite a text": "update wagtail_site_article set body = 'Gone' where body like '%story 20.%'",
    "psql: unpublish": "update wagtailcore_page set live = false where slug = 'story-32'",
    "psql: rename": (
        "update wagtailcore_page set slug = 'legal', url_path = '/home/legal/' where slug = 'privacy'"
    ),
    "psql: lift the restriction": "delete from wagtailcore_pageviewrestriction",
    "psql: rename a tag": "update taggit_tag set name = 'midnight' where name = 'night'",
    "psql: retitle an image": "update wagtailimages_image set title = 'Dunes' where title = 'photo-2'",
    "psql: edit a cached fragment": "update wagtail_site_footer set text = 'Since 2000'",
}
