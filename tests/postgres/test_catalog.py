import psycopg
import pytest

from unstale.postgres import Catalog


def test_a_name_means_what_the_search_path_makes_it(db):
    db.execute("""create schema "My Shop"; create table "My Shop".items (a int); create table items (b int);
                  set search_path = "My Shop", public""")
    catalog = Catalog(db)
    assert catalog.relation("items").name == '"My Shop".items'
    assert catalog.relation("items", "public").name == "public.items"
    assert catalog.relation("Items") is None


def test_columns_have_the_type_under_their_domains_and_keep_their_collation(db):
    db.execute("""create domain code as char(3) collate "C"; create domain short_code as code;
                  create type mood as enum ('glad');
                  create table t (gone int, a short_code, b mood, c int[]); alter table t drop gone""")
    columns = Catalog(db).relation("t").columns
    assert [(c.name, c.type, c.base, c.collation) for c in columns] == [
        ("a", "bpchar", "bpchar", 'pg_catalog."C"'),
        ("b", "mood", "enum", None),
        ("c", "integer[]", "_int4", None),
    ]


def test_only_whole_unique_indexes_are_keys_and_only_leading_columns_are_indexed(db):
    db.execute("""create table t (a int, b int, c int, d text, e int);
                  create unique index on t (a, b) include (c); create unique index on t (e) where e > 0;
                  create index on t (lower(d), c)""")
    table = Catalog(db).relation("t")
    assert table.unique == ({"a", "b"},)
    assert table.indexed == {"a", "d", "e"}


def test_answers_are_remembered(db):
    db.execute("create table t (a int)")
    catalog = Catalog(db)
    answers = catalog.relation("t"), catalog.relation("none"), catalog.functions(["lower"])
    db.close()
    assert (catalog.relation("t"), catalog.relation("none"), catalog.functions(["lower"])) == answers


def test_validation_runs_nothing(db):
    db.execute(
        "create function boom() returns int immutable language plpgsql as 'begin raise division_by_zero; end'"
    )
    catalog = Catalog(db)
    catalog.validate("select boom()")
    with pytest.raises(psycopg.errors.UndefinedTable):
        catalog.validate("select from nowhere")
