"""Reads SQLAlchemy's objects in many ways. Each way is given a new session."""

import copy
import dataclasses
import functools
import operator
import pickle
from _thread import start_new_thread
from queue import Queue
from typing import ClassVar

import sqlalchemy
from fastapi.encoders import jsonable_encoder
from pydantic import BaseModel
from sqlalchemy import (
    Column,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Text,
    func,
    inspect,
    orm,
    select,
    text,
    union,
)
from sqlalchemy.ext.associationproxy import association_proxy
from sqlalchemy.ext.hybrid import hybrid_property

metadata = MetaData()
AUTHORS = Table("authors", metadata, Column("id", Integer, primary_key=True), Column("name", Text))
POSTS = Table(
    "posts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("slug", Text),
    Column("title", Text),
    Column("author_id", ForeignKey("authors.id")),
    Column("views", Integer),
)


class Base(orm.DeclarativeBase):
    pass


class Author(Base):
    __table__ = AUTHORS
    posts = orm.relationship("Post", back_populates="author", order_by="Post.id")
    by_title = orm.relationship("Post", collection_class=orm.attribute_keyed_dict("title"), viewonly=True)
    by_column = orm.relationship("Post", collection_class=orm.column_keyed_dict(POSTS.c.title), viewonly=True)
    titles = association_proxy("posts", "title")


class Post(Base):
    __table__ = POSTS
    author = orm.relationship(Author, back_populates="posts")
    name = orm.synonym("title")
    expression = orm.query_expression()

    @hybrid_property
    def heading(self):
        return self.title

    @functools.cached_property
    def memoised(self):
        return self.title


class Renamed(Base):
    __table__ = POSTS
    caption = POSTS.c.title


class Computed(Base):
    __table__ = POSTS
    trimmed = orm.column_property(func.trim(POSTS.c.title))


class Rebuilt(Base):
    __table__ = POSTS

    @orm.reconstructor
    def remember(self):
        self.seen = self.title


class GetAttribute(Base):
    __table__ = POSTS

    def __getattribute__(self, name):
        return object.__getattribute__(self, "title" if name == "seen" else name)


@dataclasses.dataclass
class Label:
    slug: str
    title: str


class Composed(Base):
    __table__ = POSTS
    label = orm.composite(Label, POSTS.c.slug, POSTS.c.title)


class Kinded(Base):
    __table__ = POSTS
    __mapper_args__: ClassVar = {"polymorphic_on": "title"}


class One(Kinded):
    __mapper_args__: ClassVar = {"polymorphic_identity": "One"}


class ById(Base):
    __table__ = POSTS
    __mapper_args__: ClassVar = {"polymorphic_on": POSTS.c.id + 0}


class First(ById):
    __mapper_args__: ClassVar = {"polymorphic_identity": 1}


class Joined(Base):
    __table__ = POSTS
    namesakes = orm.relationship(
        Post, primaryjoin=POSTS.c.title == orm.remote(orm.foreign(POSTS.c.slug)), viewonly=True
    )


@dataclasses.dataclass
class Data:
    id: int
    title: str


Base.registry.map_imperatively(Data, POSTS)


class Shown(BaseModel):
    title: str


def one(session, kind=Post, *options):
    return session.scalars(select(kind).where(kind.id == 1).options(*options)).unique().one()


def matched(session):
    match one(session):
        case Post(title=title):
            return title


def on_a_bare_thread(work):
    """No render's context reaches it."""
    results = Queue()
    start_new_thread(lambda: results.put(work()), ())
    return results.get(timeout=30)


def two_statements(session):
    first = one(session)
    assert session.scalars(select(Post).order_by(Post.id)).first() is first
    return first.title


def after(change):
    def way(session):
        post = one(session)
        change(session, post)
        return post.title

    return way


def read_then_committed(session):
    post = one(session)
    title = post.title
    session.commit()
    return title


def filled_later(session):
    post = one(session, Post, orm.load_only(Post.id))
    values = vars(post)
    one(session)
    return values["title"]


def self_join(session):
    other = orm.aliased(Post)
    return (
        session.execute(select(Post, other).join(other, other.id == Post.id - 1).where(Post.id == 2))
        .one()[1]
        .title
    )


def merged(session):
    with orm.Session(session.bind) as other:
        return other.merge(one(session), load=False).title


def through(loader):
    return lambda session: one(session, Author, loader(Author.posts)).posts[0].title


EXACT = {
    "attribute": lambda s: one(s).title,
    "attrgetter": lambda s: operator.attrgetter("title")(one(s)),
    "format": lambda s: "{0.title}".format(one(s)),  # noqa: UP030, UP032
    "match": matched,
    "the descriptor": lambda s: Post.title.__get__(one(s), Post),
    "object.__getattribute__": lambda s: object.__getattribute__(one(s), "title"),
    "inspect().attrs": lambda s: inspect(post := one(s)).attrs.title.value + str(post.id),
    "synonym": lambda s: one(s).name,
    "hybrid": lambda s: one(s).heading,
    "cached_property": lambda s: one(s).memoised,
    "another name": lambda s: one(s, Renamed).caption,
    "column_property": lambda s: one(s, Computed).trimmed,
    "with_expression": lambda s: one(s, Post, orm.with_expression(Post.expression, Post.title)).expression,
    "reconstructor": lambda s: one(s, Rebuilt).seen,
    "a discriminator": lambda s: type(one(s, Kinded)).__name__,
    "a subclass": lambda s: one(s, ById).title,
    "dataclasses.asdict": lambda s: dataclasses.asdict(one(s, Data)),
    "pydantic": lambda s: Shown.model_validate(one(s), from_attributes=True),
    "get": lambda s: s.get(Post, 1).title,
    "Query": lambda s: s.query(Post).filter_by(id=1).one().title,
    "a column": lambda s: s.scalars(select(Post.title)).all(),
    "a column beside its object": lambda s: s.execute(select(Post, Post.title).order_by(Post.id)).first()[1],
    "the same, with Query": lambda s: s.query(Post, Post.title).order_by(Post.id).first()[1],
    "a bundle": lambda s: s.query(Post, orm.Bundle("b", Post.title)).order_by(Post.id).first()[1],
    "yield_per": lambda s: [p.title for p in s.scalars(select(Post).execution_options(yield_per=1))],
    "deferred": lambda s: one(s, Post, orm.defer(Post.title)).title,
    "two statements, one object": two_statements,
    "an alias": self_join,
    "committed afterwards": read_then_committed,
    "detached": after(lambda session, _: session.close()),
    "lazyload": through(orm.lazyload),
    "joinedload": through(orm.joinedload),
    "selectinload": through(orm.selectinload),
    "subqueryload": through(orm.subqueryload),
    "immediateload": through(orm.immediateload),
    "joinedload under a limit": lambda s: (
        s.query(Post).options(orm.joinedload(Post.author)).order_by(Post.id).first().title
    ),
    "association_proxy": lambda s: list(one(s, Author).titles),
    "a collection's key": lambda s: list(one(s, Author).by_title),
    "read on another thread": lambda s: on_a_bare_thread(functools.partial(getattr, one(s), "title")),
    "loaded on another thread": lambda s: (
        on_a_bare_thread(s.scalars(select(ById).where(ById.id == 1)).one).title
    ),
}
WIDE = {
    "__dict__": lambda s: one(s).__dict__["title"],
    "vars": lambda s: vars(one(s))["title"],
    "pydantic on __dict__": lambda s: Shown.model_validate(one(s).__dict__),
    "FastAPI's encoder": lambda s: jsonable_encoder(one(s)),
    "copy": lambda s: copy.copy(one(s)).__dict__["title"],
    "deepcopy": lambda s: copy.deepcopy(one(s)).title,
    "pickle": lambda s: pickle.loads(pickle.dumps(one(s))).title,
    "object.__reduce_ex__": lambda s: object.__reduce_ex__(one(s), 2)[2]["title"],
    "inspect().dict": lambda s: inspect(post := one(s)).dict["title"] + str(post.id),
    "loaded_value": lambda s: inspect(post := one(s)).attrs.title.loaded_value + str(post.id),
    "history": lambda s: (inspect(post := one(s)).attrs.title.history, post.id),
    "get_attribute": lambda s: orm.attributes.get_attribute(one(s), "title"),
    "merge": merged,
    "expired": after(lambda session, post: session.expire(post)),
    "committed first": after(lambda session, _: session.commit()),
    "a __dict__ that is filled later": filled_later,
    "populate_existing": lambda s: (
        kept := one(s, Post, orm.defer(Post.title)),
        s.get(Post, 1, populate_existing=True),
        kept.title,
    )[2],
    "refreshed": after(lambda session, post: session.refresh(post)),
    "a collection's column": lambda s: list(one(s, Author).by_column),
    "composite": lambda s: one(s, Composed).label,
    "Core": lambda s: s.execute(select(POSTS)).all(),
    "the same SQL by Core": lambda s: (
        one(s),
        s.connection().execute(select(Post).where(Post.id == 1)).all(),
    )[1],
    "from_statement": lambda s: s.scalars(select(Post).from_statement(text("table posts"))).first().title,
    "union": lambda s: (
        s.scalars(
            select(Post).from_statement(
                union(select(Post).where(Post.id == 1), select(Post).where(Post.id == 0))
            )
        )
        .one()
        .title
    ),
    "the class's own __getattribute__": lambda s: one(s, GetAttribute).seen,
}
UNREAD = {
    "order_by": lambda s: [post.id for post in s.scalars(select(Post).order_by(Post.title))],
    "order by position": lambda s: [post.id for post in s.scalars(select(Post).order_by(text("3")))],
    "order by label": lambda s: [post.id for post in s.query(Post).order_by(text("posts_title"))],
    "distinct": lambda s: [post.id for post in s.scalars(select(Post).distinct())],
    "a relationship's join": lambda s: one(s, Joined).namesakes,
}
RELATED = {
    loader.__name__: lambda s, loader=loader: one(s, Post, loader(Post.author)).author.name
    for loader in (orm.lazyload, orm.joinedload, orm.selectinload, orm.subqueryload)
}
if sqlalchemy.__version__ == "2.0.0":  # it takes the key from the object's `__dict__`
    WIDE["a collection's key"] = EXACT.pop("a collection's key")
