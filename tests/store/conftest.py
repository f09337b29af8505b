import pytest

from tests.store.cache import Cache


@pytest.fixture
def cache(redis_url, monkeypatch):
    """Nothing renews a lease here, so its lock has to outlast any pause."""
    monkeypatch.setattr("unstale.store.pages.LOCK_SECONDS", 600)
    return Cache(redis_url)
