import pytest

from tests.blog import MAP, PAGES, SCHEMA


@pytest.fixture
def blog(deploy):
    """Deploys the blog, with every page cached."""

    def blog(settings="", **servers):
        site = deploy(SCHEMA, settings + MAP, **servers)
        site.warm(*PAGES)
        return site

    return blog
