"""Renders a few of the magazine's pages with false values in their unused columns, and with no cache.

python -m tests.recording.wagtail_site.brief_trial FOLDER DATABASE_URL
"""

import sys
from functools import partial

from django.core.cache import cache
from django.test import Client

from tests.harness import HOST
from tests.recording.reading import recorded
from unstale.recording.python import hooks

from .falsifying import falsified
from .setup import start_django
from .trial import _content


def render(url):
    cache.clear()
    response = Client().get(url, headers={"host": HOST})
    response.text = response.content.decode()
    return _content(response)


if __name__ == "__main__":
    start_django(sys.argv[2], sys.argv[1])
    from . import content

    content.create()
    for url in content.urls()[::9]:
        render(url)  # which makes its images' renditions
        page, log = recorded(partial(render, url))
        with falsified(log, unused=True) as values:
            assert repr(render(url)) == page, url
        assert len(values) >= 50, url
        assert not (log.refusals or log.doubts or hooks.absent), url
        assert any('"numchild" = 0' in query.sql for query in log.queries), url
