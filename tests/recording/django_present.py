"""Renders that read a time from a row, and then the clock. It prints why each would get the short life.

Django's settings last as long as the process, so this runs in one of its own.
"""

import json
import sys
from datetime import timedelta

import django
import psycopg
from django.conf import settings
from django.http import HttpResponse
from django.template import Context, Engine
from django.utils import timezone
from django.utils.timezone import now

from tests.recording.reading import recorded


def template(source):
    engine = Engine(libraries={"humanize": "django.contrib.humanize.templatetags.humanize"})
    parsed = engine.from_string("{% load humanize %}" + source)
    return lambda then: parsed.render(Context({"then": then, "now": timezone.now}))


if __name__ == "__main__":
    settings.configure(USE_TZ=True)
    django.setup()
    short = {
        "now": lambda then: timezone.now() > then + timedelta(days=7),
        "imported by name": lambda then: now() > then,
        "localtime": lambda then: timezone.localtime().time() > then.time(),
        "now's date": lambda then: timezone.now().date() > then.date(),
        "timesince": template("{{ then|timesince }}"),
        "timeuntil": template("{{ then|timeuntil }}"),
        "naturaltime": template("{{ then|naturaltime }}"),
        "naturalday": template("{{ then|naturalday }}"),
        "called by a template": template("{% if now > then %}past{% endif %}"),
    }
    whole = {
        "the year": template('{{ then|date }} {% now "Y" %}'),
        "between two rows": template("{{ then|timesince:then }}"),
        "a cookie": lambda _: HttpResponse().set_cookie("name", max_age=60),
        "localdate, until midnight": lambda then: timezone.localdate() > then.date(),
        "another zone": timezone.localtime,
    }
    with psycopg.connect(sys.argv[1], autocommit=True) as conn:

        def reasons(show):
            log = recorded(lambda: show(conn.execute("select timestamptz '2001-01-01'").fetchone()[0]))[1]
            return [*log.doubts, *log.refusals]

        print(json.dumps([{name: reasons(show) for name, show in ways.items()} for ways in (short, whole)]))
    assert timezone.datetime is type(timezone.now())  # sites use the class under that name
