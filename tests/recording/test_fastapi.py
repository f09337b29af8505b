"""A FastAPI and SQLAlchemy site with no queries in its map stays fresh."""

from datetime import datetime

import httpx
import pytest
from fastapi import FastAPI, HTTPException
from sqlalchemy import Column, ForeignKey, Table, create_engine, delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    Session,
    joinedload,
    mapped_column,
    relationship,
    selectinload,
)

from tests.harness import HOST
from unstale import capture
from unstale.cli.first_map import first_map


class Base(DeclarativeBase):
    pass


labelled = Table(
    "labelled",
    Base.metadata,
    Column("article_id", ForeignKey("articles.id", ondelete="cascade"), primary_key=True),
    Column("label_id", ForeignKey("labels.id", ondelete="cascade"), primary_key=True),
)


class Writer(Base):
    __tablename__ = "writers"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


class Label(Base):
    __tablename__ = "labels"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)


class Article(Base):
    __tablename__ = "articles"
    id: Mapped[int] = mapped_column(primary_key=True)
    slug: Mapped[str] = mapped_column(unique=True)
    title: Mapped[str]
    members_only: Mapped[bool] = mapped_column(default=False)
    published: Mapped[datetime | None] = mapped_column(index=True)
    writer_id: Mapped[int | None] = mapped_column(ForeignKey("writers.id", ondelete="set null"))
    writer: Mapped[Writer | None] = relationship()
    labels: Mapped[list[Label]] = relationship(secondary=labelled, order_by=Label.name)


PUBLIC = (
    select(Article)
    .where(Article.published <= func.now(), ~Article.members_only)
    .order_by(Article.published.desc())
)


def make_app(engine, async_engine):
    app = FastAPI()

    @app.get("/articles/{slug}")
    async def article(slug: str):
        query = PUBLIC.filter_by(slug=slug).options(joinedload(Article.writer), selectinload(Article.labels))
        async with AsyncSession(async_engine) as session:
            if not (found := await session.scalar(query)):
                raise HTTPException(404)
            return [found.title, found.writer and found.writer.name, [label.name for label in found.labels]]

    @app.get("/list")
    def listing(page: int = 0):
        with Session(engine) as session:
            found = session.scalars(PUBLIC.limit(5).offset(page * 5))
            return [(each.title, each.writer and each.writer.name) for each in found]

    @app.get("/labels/{name}")
    def label(name: str):
        with Session(engine) as session:
            return [each.slug for each in session.scalars(PUBLIC.where(Article.labels.any(name=name)))]

    @app.get("/writers/{id}")
    async def writer(id: int):
        async with AsyncSession(async_engine) as session:
            found = await session.get(Writer, id)
            return [
                found and found.name,
                await session.scalar(select(func.count()).where(Article.writer_id == id)),
            ]

    return app


def article(number, **values):
    return update(Article).filter_by(slug=f"a{number}").values(**values)


EDITS = [
    lambda session: session.add(Article(slug="new", title="Draft", writer_id=1)),
    lambda session: session.execute(
        update(Article).filter_by(slug="new").values(published=datetime(2021, 1, 1))
    ),
    lambda session: session.execute(article(3, title="Retitled")),
    lambda session: session.execute(article(4, published=None)),
    lambda session: session.execute(article(5, writer_id=1)),
    lambda session: session.execute(article(6, slug="renamed")),
    lambda session: session.execute(article(7, members_only=True)),
    lambda session: session.delete(session.get(Article, 9)),
    lambda session: session.merge(Article(id=1, labels=[Label(name="extra")])),
    lambda session: session.merge(Article(id=2, labels=[])),
    lambda session: session.execute(delete(Writer).filter_by(id=4)),
    "update writers set name = 'Noa' where id = 2",
    "update labels set name = 'other' where name = 'l1'",
    "delete from labels where name = 'l2'",
    "insert into labelled select 2, id from labels where name = 'l0'",
    "update articles set members_only = false",
    "update articles set published = '1999-01-01' where slug = 'a12'",
    "update articles set slug = 'a6' where slug = 'a10'",
    "delete from articles where slug = 'a13'",
    "insert into writers values (4, 'Back')",
    "truncate labelled",
]
URLS = [
    *(f"/articles/{slug}" for slug in (*(f"a{n}" for n in range(14)), "new", "renamed")),
    *("/list", "/list?page=1", "/list?page=2"),
    *(f"/labels/{name}" for name in ("l0", "l1", "l2", "extra")),
    *(f"/writers/{n}" for n in range(1, 6)),
]


@pytest.fixture
def engine(database_url):
    engine = create_engine(database_url.replace(":", "+psycopg:", 1))
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        writers, labels = [Writer(name=f"w{n}") for n in range(5)], [Label(name=f"l{n}") for n in range(4)]
        session.add_all(
            Article(
                slug=f"a{n}",
                title=f"A {n}",
                published=datetime(2020, 1, n + 1),
                writer=writers[n % 5],
                labels=[labels[n % 4]],
            )
            for n in range(14)
        )
    yield engine
    engine.dispose()


@pytest.mark.timeout(600)
def test_every_cached_page_equals_a_fresh_render_after_each_edit(engine, unstarted):
    site, async_engine = unstarted, create_async_engine(engine.url.set(drivername="postgresql+asyncpg"))
    site._app = make_app(engine, async_engine)
    with capture.connect(site.database_url) as conn:
        site.use_map(first_map(conn))
    site.install()
    site.start_worker()
    direct = httpx.AsyncClient(transport=httpx.ASGITransport(site._app), base_url=f"http://{HOST}")

    site.warm(*URLS)
    kept = 0
    for number, edit in enumerate(EDITS):
        if callable(edit):
            with Session(engine) as session, session.begin():
                edit(session)
        else:
            site.execute(edit)
        site.sync()
        survivors = site.cached(*URLS)
        for url in survivors:
            assert site.get(url).text == site.run(direct.get(url)).text, (number, url)
        site.warm(*(url for url in URLS if url not in survivors))
        kept += len(survivors)
    assert kept > 0.6 * len(EDITS) * len(URLS)
    site.run(async_engine.dispose())
