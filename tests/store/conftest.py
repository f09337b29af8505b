import pytest

from tests.store.cache import Cache


@pytest.fixture
def cache(redis_url):
    return Cache(redis_url)
