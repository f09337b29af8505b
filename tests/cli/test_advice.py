"""The one table of advice, and the lines that `doctor` makes of it."""

import re

import pytest

from tests.cli.doctor.pasting import merged
from unstale.cli.advice import advise
from unstale.cli.advice.edits import Edit
from unstale.cli.advice.table import filled, rows
from unstale.cli.doctor.prescription import Change, prescribe
from unstale.cli.doctor.varying import varying_text
from unstale.cli.site_facts import SiteFacts
from unstale.compiler import compile_query
from unstale.config import parse_map
from unstale.config.ignored_text import compile_ignored_text
from unstale.query import QueryError
from unstale.reader.comparison import is_same
from unstale.reader.page import make_page
from unstale.reader.slots import Cut
from unstale.reasons import Bypass, Reason

MAP = r"""
routes."/{rest:path}" = { record = true, ttl = "1h", vary_cookies = ["theme"], ignore_text = ['id=\d+'] }
routes."/declared/{id}" = { reads = ["select title from posts where id = :id"] }
record.ignore = ["django_*", "logs"]
record.no_trigger = ["axes_*", "delayed_jobs"]
"""
CONFIG = parse_map(MAP)
RECORDED, DECLARED = CONFIG.routes
UNSEEN = [Edit("route", "accept", ("unseen",)), Edit("route", "ttl", "10m")]


def after(changes, crawled):
    """The map with the lines for these changes, each of which is some edits and some paths."""

    def paths(names):
        return {name: CONFIG.match(name)[0] for name in names}

    sections = prescribe(CONFIG, [Change(edits, "", paths(own)) for edits, own in changes], paths(crawled))
    return parse_map(
        merged(MAP, "\n".join(line for each in sections for line in (each.heading, *each.lines)))
    )


def test_every_row_that_changes_the_map_says_its_price_and_makes_a_map():
    for row in rows():
        names = dict.fromkeys(re.compile(row.detail).groupindex, "word")
        filled(row.meaning + row.advice + row.gives_up, names)  # which fails on a name that it lacks
        edits = list(row.edits(names))
        assert bool(edits) == bool(row.gives_up), row
        config = after([(edits, ["/a"])], ["/a", "/b", "/c"])
        assert not any(route.trusts_signatures for route in config.routes), row


@pytest.mark.parametrize("route", CONFIG.routes, ids=["recorded", "declared"])
def test_every_reason_for_the_short_life_has_advice(route):
    reasons = "clock random framework-cache ignored-table service file signature missed-input writes"
    assert all(advise(CONFIG, route, Bypass(Reason(name)), SiteFacts()).advice for name in reasons.split())


@pytest.mark.parametrize("reason", [Reason.MISSED_INPUT, Reason.IGNORED_TABLE])
def test_only_a_route_with_reads_is_told_to_add_to_them(reason):
    advice = [advise(CONFIG, route, Bypass(reason, "public.logs"), SiteFacts()) for route in CONFIG.routes]
    assert ["`reads`" in each.advice for each in advice] == [False, True]


def test_only_a_recorded_route_is_told_to_get_reads():
    bypass = Bypass(Reason.UNHOOKED_DRIVER, "aiopg")
    advice = [advise(CONFIG, route, bypass, SiteFacts()).advice for route in CONFIG.routes]
    assert ["list the route's `reads`" in each for each in advice] == [True, False]


def test_an_ignored_table_takes_its_entry_out():
    found = advise(CONFIG, RECORDED, Bypass(Reason.IGNORED_TABLE, "public.django_session"), SiteFacts())
    assert found.line == 'ignore = ["logs"]'
    found = advise(CONFIG, RECORDED, Bypass(Reason.IGNORED_TABLE, "public.axes_accesslog"), SiteFacts())
    assert found.line == 'no_trigger = ["delayed_jobs"]'


def test_no_line_has_hits_skip_a_job(db):
    db.execute("create table jobs (id int)")
    db.execute(
        "create function defer() returns int language sql as 'insert into jobs values (1) returning id'"
    )
    with pytest.raises(QueryError) as refusal:
        compile_query(db, "select defer()")
    for bypass in (
        Bypass(Reason.UNTRACKED_SQL, str(refusal.value)),
        Bypass(Reason.WRITES, "public.solid_queue_jobs"),
        Bypass(Reason.WRITES, "public.post_office_email"),
    ):
        found = advise(CONFIG, RECORDED, bypass, SiteFacts())
        assert (found.line, "sendBeacon" in found.advice) == (None, True)


def test_a_line_that_the_map_has_is_not_offered_again():
    config = parse_map(MAP.replace('"logs"', '"public.logs"'))
    assert advise(config, config.routes[0], Bypass(Reason.WRITES, "public.logs"), SiteFacts()).line is None


def test_no_line_gives_every_visitor_one_id(db):
    with pytest.raises(QueryError) as refusal:
        compile_query(db, "select gen_random_uuid()")
    found = advise(CONFIG, RECORDED, Bypass(Reason.UNTRACKED_SQL, str(refusal.value)), SiteFacts())
    assert (found.line, found.advice[:13]) == (None, "Every visitor")


def test_no_line_ignores_all_the_columns_of_a_save_or_a_name_that_was_cut_short():
    saved = Bypass(Reason.WRITES, "public.posts.title, public.posts.body, public.posts.views")
    assert advise(CONFIG, RECORDED, saved, SiteFacts()).line is None
    assert (
        advise(CONFIG, RECORDED, Bypass(Reason.WRITES, "public.posts"), SiteFacts(), is_cut=True).line is None
    )


def test_a_change_that_few_pages_need_gets_routes_that_keep_the_old_ones_settings():
    crawled = [
        "/",
        "/a",
        "/b",
        "/c",
        "/d",
        "/news/",
        "/news/1/",
        "/news/2/",
        "/shop/x",
        "/shop/y/z",
        "/{odd}:*",
    ]
    needy = ["/news/1/", "/news/2/", "/shop/x", "/shop/y/z", "/{odd}:*"]
    address = [Edit("route", "accept", ("address",))]
    cookie = [Edit("route", "vary_cookies", ("lang",))]
    config = after([(UNSEEN, needy), (address, ["/shop/x", "/news/1/"]), (cookie, crawled)], crawled)
    accepts = {path: config.match(path)[0].accept for path in [*crawled, "/news/3/"]}
    assert {path for path in accepts if "unseen" in accepts[path]} == {*needy, "/news/3/"}
    assert {path for path in accepts if "address" in accepts[path]} == {"/shop/x", "/news/1/"}
    for route in (config.match(path)[0] for path in crawled):
        assert (route.vary_cookies, route.ignore_text_as_written) == (("theme", "lang"), (r"id=\d+",))
        assert (route.record, route.ttl) == (True, 600 if "unseen" in route.accept else 3600)


def test_a_route_with_reads_is_changed_in_place():
    crawled = [f"/declared/{id}" for id in range(5)]
    config = after([(UNSEEN, crawled[:1])], crawled)
    assert [route.accept for route in config.routes] == [set(), {"unseen"}]


def page(text):
    return make_page(RECORDED, 200, Cut(f"<h1>Top 10</h1>{text}<b>5 left</b>".encode(), []))


@pytest.mark.parametrize(
    ("markup", "values"),
    [
        ('<meta content="{}" />', ["1st Jan 2027 02:18", "1st Jan 2027 02:20", "22nd Mar 2028 11:00"]),
        ("<p>At {}</p>", ["2027-01-01T02:18:01Z", "2027-01-01T02:18:03Z", "2028-03-22T11:00:00Z"]),
        ('<div id="w-{}" class="a"></div>', ["9f86d081", "5d41402a", "abcdefab"]),
    ],
)
def test_a_pattern_for_ignore_text_holds_later_too_and_hides_no_other_number(markup, values):
    first, second, later = (page(markup.format(value)) for value in values)
    ignored = compile_ignored_text(tuple(varying_text(first, second, ())))
    assert is_same(first, later, ignored)
    edited = make_page(RECORDED, 200, Cut(later.body.replace(b"5 left", b"4 left"), []))
    assert not is_same(first, edited, ignored)


def test_no_pattern_is_offered_for_other_words():
    assert varying_text(page("<p>Open</p>"), page("<p>Closed</p>"), ()) == []
