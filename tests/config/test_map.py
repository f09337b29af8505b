import pytest

from unstale.config import load_map, parse_map
from unstale.errors import MapError

MAP = '''
origin = "http://127.0.0.1:8000/"
[routes."/בלוג/{slug}"]
ttl = "7d"
reads = ["""select title
from posts where slug = :slug"""]
'''


def test_a_map_saved_on_windows_is_the_same_map(tmp_path):
    path = tmp_path / "unstale.toml"
    path.write_text(MAP, encoding="utf-8-sig", newline="\r\n")
    (windows,), (plain,) = load_map(path).routes, parse_map(MAP).routes
    assert (windows.id, windows.reads, windows.ttl) == (plain.id, plain.reads, 7 * 86400)


def test_the_path_comes_from_the_argument_then_the_environment_then_the_folder(tmp_path, monkeypatch):
    for name in ("argument", "environment", "unstale"):
        (tmp_path / f"{name}.toml").write_text(f'namespace = "{name}"{MAP}', encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert load_map().namespace == "unstale"
    monkeypatch.setenv("UNSTALE_CONFIG", "environment.toml")
    assert (load_map().namespace, load_map("argument.toml").namespace) == ("environment", "argument")


def test_a_size_counts_in_powers_of_two_as_redis_does():
    sizes = [parse_map(f'max_memory = "{text}"{MAP}').max_memory for text in ("256MB", "1.5 gb", "2048KiB")]
    assert sizes == [256 * 2**20, 3 * 2**29, 2 * 2**20]
    assert parse_map(MAP).max_memory is None


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "wide.toml").write_text(MAP, encoding="utf-16")
    with pytest.raises(MapError, match=r"wide\.toml: the file is not UTF-8"):
        load_map(tmp_path / "wide.toml")
    with pytest.raises(MapError, match=r"none\.toml: no such file"):
        load_map(tmp_path / "none.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the map has no routes"),
        ("routes = [", "Invalid value"),
        ('\norigin =\xa0"x"', "line 2, column 9): found a no-break space"),
        ("origin = \u201cx\u201d", "found a left double quotation mark"),
        ('```toml\norigin = "x"\n```', "Take out any ``` line"),
        ("x = " + "[" * 5000, "nested too deeply"),
        ("#" * 4_000_001, "longer than"),
        ('orgin = "x"', 'unknown key "orgin". Did you mean "origin"?'),
        ('routes."/a" = { read = [] }', 'route "/a": unknown key "read". Did you mean "reads"?'),
        ('[routes."/a"]\nreads = []\norigin = "x"', "It belongs at the top of the file"),
        ('routes."/a".reads = "posts"', 'route "/a": Expected `array | null`, got `str` - at `reads`'),
        ('routes."/a" = {}', 'route "/a": it needs `reads` or `record = true`'),
        ('routes."/a" = { reads = [], ttl = "soon" }', 'route "/a": ttl: "soon" is not a duration'),
        ('routes."/a" = { reads = [], ttl = "0s" }', "is not between"),
        ('routes."/a" = { reads = [], on_change = "render" }', "needs `origin`"),
        ('routes."/a" = { reads = [], on_change = "drop" }', 'on_change takes one of "delete", "render"'),
        ('edge = {}\nroutes."/".reads = []', '[edge]: kind takes one of "varnish"'),
        ('routes."/a" = { reads = [], vary = ["*"] }', "not the name of a header"),
        ('routes."/{id}" = { reads = [], query = { id = 1 } }', "both in the path and in `query`"),
        ('routes."a".reads = []', 'starts with "/"'),
        ('routes."/a/:id".reads = []', "Write a parameter as {name}"),
        ('routes."/a/<int:id>".reads = []', "Write a parameter as {name}"),
        ('routes."/a?page={n}".reads = []', "a route is a path alone"),
        ('routes."/{a}/{a}".reads = []', "appears twice"),
        ('routes."/{a:uuid}".reads = []', "not a kind of parameter"),
        ('routes."/{a}".reads = []\nroutes."/{b}".reads = []', 'the same URLs as "/{a}"'),
        ('max_memory = 256\nroutes."/".reads = []', 'is not a size such as "256MB"'),
        ('max_memory = "off"\nroutes."/".reads = []', 'max_memory: "off" is not a size'),
        ('max_memory = "10kB"\nroutes."/".reads = []', 'is not between "1MB"'),
        ('namespace = "My Site"', "namespace takes"),
        ('origin = "localhost:8000"\nroutes."/".reads = []', "origin: give a scheme"),
        ('replicas = ["postgresql://u:secret@h"]\nroutes."/".reads = []', "names environment variables"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(MapError) as raised:
        parse_map(text)
    assert str(raised.value).startswith("unstale.toml: ")
    assert message in str(raised.value)


PATTERNS = [
    "/{rest:path}",
    "/{a}/new",
    "/blog/{slug}",
    "/blog/{id:int}",
    "/blog/{slug}.json",
    "/blog/new",
    "/",
]


@pytest.mark.parametrize("patterns", [PATTERNS, PATTERNS[::-1]])
@pytest.mark.parametrize(
    ("path", "pattern", "params"),
    [
        ("/", "/", {}),
        ("/blog/new", "/blog/new", {}),
        ("/blog/7", "/blog/{id:int}", {"id": "7"}),
        ("/blog/a b.json", "/blog/{slug}.json", {"slug": "a b"}),
        ("/blog/שלום", "/blog/{slug}", {"slug": "שלום"}),
        ("/shop/new", "/{a}/new", {"a": "shop"}),
        ("/blog/a/", "/{rest:path}", {"rest": "blog/a/"}),
    ],
)
def test_the_most_specific_route_wins_in_any_order(patterns, path, pattern, params):
    route, found = parse_map("".join(f'routes."{text}".reads = []\n' for text in patterns)).match(path)
    assert (route.pattern.text, found) == (pattern, params)


def test_a_route_keeps_its_id_until_its_own_definition_or_the_shared_reads_change():
    def first_id(text):
        return parse_map(text).routes[0].id

    assert first_id(MAP) == first_id(MAP + '[routes."/more"]\nreads = []')
    assert first_id(MAP) != first_id(MAP.replace("title", "body"))
    assert first_id(MAP) != first_id('reads = ["menu"]' + MAP)


@pytest.mark.parametrize("key", ["ignore_cookies", "ignore_query"])
def test_a_list_of_names_to_ignore_replaces_the_default_unless_it_holds_three_dots(key):
    def names(line):
        return getattr(parse_map(f"{line}\n{MAP}"), key)

    assert "_ga" in names("")
    assert names(f'{key} = ["ours"]') == ("ours",)
    assert names(f'{key} = ["...", "ours"]') == names(f'{key} = ["…", "ours"]') == (*names(""), "ours")
