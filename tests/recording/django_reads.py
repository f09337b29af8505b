"""Reads Django models in many ways, in a process of its own. Prints each way's result and render log.

`python -m tests.recording.django_reads DATABASE_URL`, over the tables of test_columns.py.
"""

import asyncio
import copy
import functools
import gc
import json
import operator
import pickle
import sys
from _thread import start_new_thread
from queue import Queue

import django
import msgspec
from django.conf import settings
from django.core import serializers
from django.db import connection, models
from django.db.models import Count, F, Window, functions, signals
from django.forms import model_to_dict, modelform_factory
from django.template import Context, Engine
from django.utils.functional import cached_property
from psycopg.conninfo import conninfo_to_dict

from tests.recording.reading import recorded
from unstale.recording.python import columns

database = conninfo_to_dict(sys.argv[1])
settings.configure(
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": database.pop("dbname"),
            "OPTIONS": database,
        }
    },
    INSTALLED_APPS=["tests.recording"],
)
django.setup()


class Author(models.Model):
    name = models.TextField()

    class Meta:
        app_label, db_table = "recording", "authors"


class Columns(models.Model):
    slug = models.TextField()
    title = models.TextField(choices=[("Other", "Another")])
    author = models.ForeignKey(Author, models.CASCADE, related_name="%(class)s_set")
    views = models.IntegerField()

    class Meta:
        abstract, app_label, db_table = True, "recording", "posts"

    def __str__(self):
        return self.title

    @property
    def heading(self):
        return self.title

    @cached_property
    def remembered(self):
        return self.title

    @functools.cached_property
    def memoised(self):
        return self.title


class Post(Columns):
    pass


class Featured(Post):
    class Meta:
        app_label, proxy = "recording", True


class PassesOn(Columns):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.seen = self.title


class TakesArguments(Columns):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.seen = args[2]


class NamesArguments(Columns):
    def __init__(self, id, slug, title, *args):
        super().__init__(id, slug, title, *args)
        self.seen = title


class FromDb(Columns):
    @classmethod
    def from_db(cls, db, field_names, values, **options):
        post = super().from_db(db, field_names, values, **options)
        post.seen = values[2]
        return post


class New(Columns):
    def __new__(cls, *args):
        post = super().__new__(cls)
        post.seen = args[2]
        return post


class SetAttr(Columns):
    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "title":
            super().__setattr__("seen", value)


class GetAttribute(Columns):
    def __getattribute__(self, name):
        return object.__getattribute__(self, "title" if name == "seen" else name)


class Aliasing:
    def __getattribute__(self, name):
        return object.__getattribute__(self, "title" if name == "seen" else name)


class Mixed(Columns):
    pass


class LateMixin(Mixed, Aliasing):
    class Meta:
        app_label, proxy = "recording", True


class Copying(models.query_utils.DeferredAttribute):
    def __set__(self, instance, value):
        instance.seen = value


class CopyingField(models.TextField):
    descriptor_class = Copying


class Described(Columns):
    title = CopyingField()


class Peeking(models.query_utils.DeferredAttribute):
    def __set__(self, instance, value):
        instance.seen = instance.title


class PeekingField(models.IntegerField):
    descriptor_class = Peeking


class Peeked(Columns):
    views = PeekingField()


class Converting:
    """As the descriptors of Oscar, django-countries and django-money are."""

    def __init__(self, field):
        self.name = field.name

    def __get__(self, instance, _kind=None):
        if instance is None:
            return self
        return self._stored(instance) if self.name in instance.__dict__ else None

    def __set__(self, instance, value):
        instance.__dict__[self.name] = str(value)

    def _stored(self, instance):
        return vars(instance).get(self.name)


class ConvertingField(models.TextField):
    descriptor_class = Converting


class Taking:
    def __init__(self, take):
        self.take = take

    def __get__(self, instance, _kind=None):
        return self if instance is None else self.take(instance.__dict__)


class Converted(Columns):
    title = ConvertingField()


class Taken(Columns):
    by_name = Taking(lambda values: values["title"])
    copied = Taking(lambda values: values.copy()["title"])
    spread = Taking(lambda values: {**values}["title"])
    listed = Taking(lambda values: list(values.values()))


class Finishing:
    def __init__(self):
        self.seen = self.title


class Finished(Columns, Finishing):
    pass


class Filed(Columns):
    title = models.FileField()


class PreInit(Columns):
    pass


class PostInit(Columns):
    pass


heard = []
signals.pre_init.connect(lambda args, **_: heard.append(args[2]), PreInit, weak=False)
signals.post_init.connect(lambda instance, **_: heard.append(instance.title), PostInit, weak=False)


def one(model=Post):
    return model.objects.get(pk=1)


def template(text):
    return Engine().from_string(text).render(Context({"post": one()}))


def matched():
    match one():
        case Post(title=title):
            return title


def on_an_old_thread():
    _work.put([one()])
    return _results.get()


def recast():
    post = one(Featured)
    post.__class__ = Post
    return post.title


def refreshed():
    post = Post(pk=1)
    post.refresh_from_db(fields=["title"])
    return post.title


def same_sql_by_hand():
    one()
    sql, params = Post.objects.filter(pk=1)[:21].query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return cursor.fetchall()


def nested():
    return [one().title for _ in Post.objects.filter(pk=2).iterator()]


def collected():
    title = one().title
    gc.collect()
    return title, [Post(slug="new").slug for _ in range(50)]


async def awaited():
    return [post.title async for post in Post.objects.filter(pk=1)]


_work, _results = Queue(), Queue()
start_new_thread(lambda: _results.put(_work.get()[0].title), ())
KEPT = []

# Each takes the title of post 1, and nothing else of it.
EXACT = {
    "attribute": lambda: one().title,
    "getattr": lambda: getattr(one(), "title", None),
    "attrgetter": lambda: operator.attrgetter("title")(one()),
    "format": lambda: "{0.title}".format(one()),  # noqa: UP030, UP032
    "str": lambda: str(one()),
    "repr": lambda: repr(one()),
    "match": matched,
    "property": lambda: one().heading,
    "cached_property": lambda: one().remembered,
    "functools.cached_property": lambda: one().memoised,
    "get_FOO_display": lambda: one().get_title_display(),
    "serializable_value": lambda: one().serializable_value("title"),
    "value_from_object": lambda: Post._meta.get_field("title").value_from_object(one()),
    "the descriptor": lambda: Post.title.__get__(one()),
    "__getattribute__": lambda: one().__getattribute__("title"),
    "template": lambda: template("{{ post.title }}"),
    "template with a missing name": lambda: template("{{ post.subtitle }}{{ post.title }}"),
    "the last row only": lambda: list(Post.objects.order_by("-id"))[-1].title,
    "the second run only": lambda: (one(), one().title, one())[1],
    "iterator": lambda: next(Post.objects.order_by("id").iterator()).title,
    "inside another's loop": nested,
    "in_bulk": lambda: Post.objects.in_bulk([1, 2])[1].title,
    "async": lambda: asyncio.run(awaited()),
    "deferred": lambda: Post.objects.defer("title").get(pk=1).title,
    "refresh_from_db": refreshed,
    "annotation": lambda: Post.objects.annotate(t=F("title")).get(pk=1).t,
    "extra": lambda: Post.objects.extra({"t": "title"}).get(pk=1).t,
    "aggregate beside it": lambda: Post.objects.annotate(n=Count("id")).get(pk=1).title,
    "values": lambda: list(Post.objects.values("title")),
    "a proxy": lambda: one(Featured).title,
    "a new class": recast,
    "an __init__ that passes its arguments on": lambda: one(PassesOn).seen,
    "post_init": lambda: (one(PostInit), heard.pop())[1],
    "a descriptor of the site's": lambda: one(Described).seen,
    "a descriptor that keeps its value in __dict__": lambda: one(Converted).title,
    "a descriptor that takes another's from __dict__": lambda: one(Taken).by_name,
    "a mixin's __init__": lambda: one(Finished).seen,
    "a file": lambda: one(Filed).title.name,
    "a thread from before the render": on_an_old_thread,
    "an object that is gone by the end": collected,
    "an object that outlives the render": lambda: KEPT.append(one()) or KEPT[0].title,
    "an object from an earlier render": lambda: (KEPT[0].slug, KEPT[0].views, one().title),
}
# Each takes that title among other things, or in a way that cannot be followed.
WIDE = {
    "__dict__": lambda: one().__dict__["title"],
    "vars": lambda: vars(one())["title"],
    "copy": lambda: copy.copy(one()).title,
    "deepcopy": lambda: copy.deepcopy(one()).title,
    "pickle": lambda: pickle.loads(pickle.dumps(one())).title,
    "a pickled queryset": lambda: pickle.loads(pickle.dumps(Post.objects.filter(pk=1)))[0].title,
    "__getstate__": lambda: one().__getstate__()["title"],
    "object.__getstate__": lambda: object.__reduce_ex__(one(), 2)[2]["title"],
    "json": lambda: json.dumps(one(), default=lambda o: getattr(o, "__dict__", None)),
    "model_to_dict": lambda: model_to_dict(one()),
    "a form": lambda: modelform_factory(Post, fields=["title"])(instance=one()).initial,
    "serializers": lambda: serializers.serialize("json", [one()]),
    "values of all": lambda: list(Post.objects.values_list()),
    "raw": lambda: Post.objects.raw("select * from posts where id = 1")[0].title,
    "the same SQL by hand": same_sql_by_hand,
    "union": lambda: Post.objects.filter(pk=1).union(Post.objects.filter(pk=0))[0].title,
    "a filter on a window": lambda: (
        Post.objects.annotate(n=Window(functions.Rank(), order_by="id")).get(n=1).title
    ),
    "a related manager": lambda: Author.objects.get(pk=1).post_set.get().title,
    "prefetch_related": lambda: Author.objects.prefetch_related("post_set").get(pk=1).post_set.all()[0].title,
    "__init__ reads its arguments": lambda: one(TakesArguments).seen,
    "__init__ names its arguments": lambda: one(NamesArguments).seen,
    "from_db": lambda: one(FromDb).seen,
    "another field's descriptor": lambda: one(Peeked).seen,
    "a descriptor copies __dict__": lambda: one(Taken).copied,
    "a descriptor spreads __dict__": lambda: one(Taken).spread,
    "a descriptor lists __dict__": lambda: one(Taken).listed,
    "__new__": lambda: one(New).seen,
    "__setattr__": lambda: one(SetAttr).seen,
    "the model's own __getattribute__": lambda: one(GetAttribute).seen,
    "a mixin's __getattribute__": lambda: (one(Mixed), one(LateMixin).seen)[1],
    "pre_init": lambda: (one(PreInit), heard.pop())[1],
}
# The title chooses or orders the rows, and is never read.
UNREAD = {
    "order_by": lambda: [post.pk for post in Post.objects.order_by("title")],
    "order by position": lambda: [post.pk for post in Post.objects.annotate(t=F("title")).order_by("t")],
    "filter": lambda: [post.pk for post in Post.objects.filter(title__contains="n")],
    "distinct": lambda: [post.pk for post in Post.objects.distinct()],
    "distinct on": lambda: [post.pk for post in Post.objects.distinct("title")],
}
RELATED = {
    "a foreign key": lambda: one().author.name,
    "select_related": lambda: Post.objects.select_related("author").get(pk=1).author.name,
    "prefetch_related": lambda: Post.objects.prefetch_related("author").get(pk=1).author.name,
}


def alone(way):
    columns._variants.cache_clear()
    return recorded(way)


if __name__ == "__main__":
    groups = {"exact": EXACT, "wide": WIDE, "unread": UNREAD, "related": RELATED}
    found = {group: {name: alone(way) for name, way in ways.items()} for group, ways in groups.items()}
    print(msgspec.json.encode(found).decode())
