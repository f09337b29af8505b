"""Gives Django one cache of each of its own backends."""

from django.conf import settings

BACKENDS = "django.core.cache.backends"


def configure_caches(redis_url, folder, **more):
    """Returns their aliases."""
    settings.configure(
        CACHES={
            "redis": {"BACKEND": f"{BACKENDS}.redis.RedisCache", "LOCATION": redis_url},
            "files": {"BACKEND": f"{BACKENDS}.filebased.FileBasedCache", "LOCATION": folder},
            "memory": {"BACKEND": f"{BACKENDS}.locmem.LocMemCache"},
            **more,
            "dummy": {"BACKEND": f"{BACKENDS}.dummy.DummyCache"},
        }
    )
    return list(settings.CACHES)
