import subprocess
import sys
from enum import StrEnum

import msgspec
import pytest

from unstale.tags import MAX_VALUES, TAG_LENGTH, Part, Recipe, any_tag, canonical, page_tags

RULE = "abcdef"


def tags(kind, value, **options):
    return page_tags([Recipe(RULE, (Part(kind, ("p",), **options),))], {"p": value})


def test_readers_import_no_database_driver_or_parser():
    script = "import sys, unstale.tags; sys.exit('psycopg' in sys.modules or 'sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_recipe_survives_json_and_gives_a_tag_for_each_combination():
    parts = (Part("int", ("a", "b")), Part("text", ("c",), array=True))
    recipe = Recipe(RULE, parts, depth=((10, ("page",)),), steps=(10, 20))
    assert msgspec.json.decode(msgspec.json.encode(recipe), type=Recipe) == recipe
    made = page_tags([recipe], {"a": "1", "b": 2, "c": ["x", "y\ud800"], "page": "2"})
    assert len(made) == 4
    assert all(len(tag) == TAG_LENGTH and tag.startswith(RULE) for tag in made)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("int", "1_000"),
        ("int", "٧"),
        ("int", "1.5"),
        ("int", True),
        pytest.param("int", 10**5000, id="huge"),
        ("int", None),
        ("int", []),
        ("int", [1, "x"]),
        ("int", list(range(MAX_VALUES + 1))),
        ("numeric", 0.1),
        ("text", 1),
        ("text", b"a"),
        ("text", StrEnum("State", {"LIVE": "live"}).LIVE),
        ("date", "today"),
        ("uuid", "nope"),
        ("folded", "\U000e0fff"),
    ],
)
def test_a_value_that_only_postgres_could_read_gives_the_any_tag(kind, value):
    assert tags(kind, value) == {any_tag(RULE)}


def test_a_string_for_an_array_is_not_taken_for_one_value():
    assert tags("text", "{a,b}", array=True) == {any_tag(RULE)}


def test_a_like_pattern_is_tagged_by_its_fixed_start():
    assert tags("prefix", r"a\%cd%x") == tags("prefix", r"a\%cde_") != tags("prefix", "a%")


@pytest.mark.parametrize("locale", ["C", "und-x-icu", "tr-x-icu", "lt-x-icu", "el-x-icu"])
def test_folding_never_parts_what_lower_or_upper_would_join(db, locale):
    rows = db.execute(f"""
        select letter, lower(letter), upper(letter)
        from generate_series(1, 125300) n, lateral (select chr(n) collate "{locale}") l(letter)
        where n not between 55296 and 57343 and lower(letter) <> upper(letter)""")
    parted = [
        row
        for row in rows
        if len(folds := {canonical("folded", text) for text in row}) > 1 and None not in folds
    ]
    assert parted == []
