"""A page depends on the columns whose values it used, however it came by them."""

import itertools
import subprocess
import sys
from functools import partial

import msgspec
import pytest
from sqlalchemy import create_engine, orm, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from tests.recording import sqlalchemy_reads
from tests.recording.conftest import SCHEMA
from tests.recording.reading import recorded
from tests.recording.sqlalchemy_reads import Post, one
from unstale.compiler import compile_query
from unstale.config import load_map
from unstale.postgres import Catalog
from unstale.recording.log import RenderLog
from unstale.recording.python import columns
from unstale.recording.python.integrations import sqlalchemy_columns
from unstale.recording.shapes import read_shapes

EVERYTHING = 'routes."/{rest:path}".record = true\n'
Ways = dict[str, dict[str, tuple[str, RenderLog]]]


@pytest.fixture
def engine(database_url):
    engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    engine.connect().close()
    yield engine
    engine.dispose()


@pytest.fixture
def route(tmp_path):
    (path := tmp_path / "any.toml").write_text(EVERYTHING)
    return load_map(path).routes[0]


@pytest.fixture
def depends(conn, route):
    """The columns that a render log's page depends on, as `posts.title`."""
    conn.execute(SCHEMA)
    catalog = Catalog(conn)

    def find(log):
        assert not log.refusals
        return {
            f"{table.removeprefix('public.')}.{column}"
            for shape in read_shapes(log, route).runs
            for table, names in compile_query(catalog, shape.sql, unused=set(shape.unused)).reads.items()
            for column in (("title", "slug", "views") if names is None else names)
        }

    return find


def in_session(engine, way, *arguments):
    with orm.Session(engine) as session:
        return way(session, *arguments)


def check(ways, depends):
    """Each result shows that the way does what it claims."""
    assert min(len(ways["exact"]), len(ways["wide"])) > 20
    faults = []
    for group, results in ways.items():
        for name, (result, log) in results.items():
            found = depends(log)
            shown, needed = ("Ann", "authors.name") if group == "related" else ("One", "posts.title")
            if needed not in found or (group != "unread" and shown not in result):
                faults.append(f"unsound: {name}: {result} {found}")
            if group in ("exact", "related") and found & {"posts.slug", "posts.views", "authors.name"} - {
                needed
            }:
                faults.append(f"too wide: {name}: {found}")
    assert not faults, "\n".join(faults)


def test_every_way_to_read_a_django_model(depends, database_url, pytestconfig):
    command = [sys.executable, "-m", "tests.recording.django_reads", database_url]
    printed = subprocess.run(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, check=True).stdout
    check(msgspec.json.decode(printed, type=Ways), depends)


@pytest.mark.filterwarnings("ignore::sqlalchemy.exc.SAWarning")
def test_every_way_to_read_a_sqlalchemy_object(depends, engine):
    def alone(way):
        columns._variants.cache_clear()
        return recorded(partial(in_session, engine, way))

    groups = {
        name: getattr(sqlalchemy_reads, name.upper()) for name in ("exact", "wide", "unread", "related")
    }
    check(
        {group: {name: alone(way) for name, way in ways.items()} for group, ways in groups.items()}, depends
    )


def test_an_orm_that_is_not_as_we_knew_it_keeps_every_column(depends, engine, monkeypatch):
    monkeypatch.setattr(sqlalchemy_columns, "_watchable", None)
    result, log = recorded(partial(in_session, engine, lambda session: one(session).title))
    assert result == "'One'"
    assert {"posts.title", "posts.slug", "posts.views"} <= depends(log)


def test_no_object_is_kept_alive_or_watched_after_its_render(depends, engine):
    kept = []

    def render(session):
        kept.append(session.get(Post, 2))
        assert id(kept[0]) in columns._watched
        return one(session).id, len(session.identity_map)

    assert recorded(partial(in_session, engine, render))[0] == "(1, 1)"
    assert id(kept[0]) not in columns._watched


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "asyncpg"])
def test_a_page_is_dropped_only_for_the_columns_that_it_used(record, driver):
    site = record(map_text=EVERYTHING)
    url = site.database_url.replace("postgresql:", f"postgresql+{driver}:")
    columns._variants.cache_clear()

    async def awaited(name):
        async with AsyncSession(engine) as session:
            return getattr(await session.get(Post, 1), name)

    if driver == "asyncpg":
        engine, site.view = create_async_engine(url), awaited
    else:
        engine = create_engine(url)
        site.view = partial(in_session, engine, lambda session, name: getattr(session.get(Post, 1), name))
    pages = ("/title", "/views", "/id")
    for write, dropped in {
        "update posts set title = 'New' where id = 1": {"/title"},
        "update posts set views = 5 where id = 1": {"/views"},
        "update posts set slug = 'first' where id = 1": set(),
        "update posts set title = 'New' where id = 2": set(),
        "delete from posts where id = 1": set(pages),
    }.items():
        site.warm(*pages)
        site.write(write)
        assert set(pages) - set(site.cached(*pages)) == dropped, write
    site.run(engine.dispose()) if driver == "asyncpg" else engine.dispose()


def test_pages_that_each_use_other_columns_need_few_shapes(conn, engine, route):
    names = [f"c{n}" for n in range(8)]
    conn.execute(f"create table wide (id int primary key, {' int, '.join(names)} int, counter int)")
    conn.execute("insert into wide values (1)")

    class Wide(sqlalchemy_reads.Base):
        __tablename__ = "wide"
        __table_args__ = ({"autoload_with": engine},)

    shapes = set()
    for used in (some for size in range(9) for some in itertools.combinations(range(8), size)):

        def render(session, used=used):
            row = one(session, Wide)
            return [getattr(row, names[n]) for n in used]

        [shape], [again] = (
            read_shapes(recorded(partial(in_session, engine, render))[1], route).runs for _ in "ab"
        )
        assert shape == again  # so the render after `learning` is stored
        assert not {n + 1 for n in used} & set(shape.unused)
        assert 9 in shape.unused
        shapes.add(shape)
    assert len(shapes) <= columns.MAX_VARIANTS + len(names)


def test_a_declared_route_need_cover_only_the_columns_that_it_used(record, engine):
    site = record(map_text='routes."/{name}".reads = ["select title, author_id from posts where id = 1"]')
    columns._variants.cache_clear()
    site.view = partial(
        in_session, engine, lambda s, name: getattr(s.scalar(select(Post).filter_by(id=1)), name)
    )
    site.warm("/title")
    site.view = partial(in_session, engine, lambda s, _: s.scalar(select(Post).filter_by(id=1)).views)
    assert site.outcome("/other") == "forgotten"
    assert "public.posts.views" in site.explain("/other")["meaning"]
    assert "slug" not in site.explain("/other")["meaning"]
