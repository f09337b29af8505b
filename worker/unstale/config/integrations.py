"""The names that `[record] off` takes."""

# Each is a file of recording/python/integrations, with underscores for the hyphens.
PYTHON_INTEGRATIONS = (
    "psycopg",
    "psycopg-pool",
    "psycopg2",
    "asyncpg",
    "open-writes",
    "django",
    "django-request",
    "django-csrf",
    "django-cache",
    "django-clock",
    "django-signing",
    "django-columns",
    "wagtail",
    "treebeard",
    "oscar",
    "sqlalchemy",
    "sqlalchemy-columns",
    "werkzeug",
    "starlette",
    "itsdangerous",
    "pyjwt",
    "botocore",
    "aiohttp",
    "anyio",
    "gevent",
    "threads",
    "queues",
    "sockets",
    "subprocesses",
    "files",
    "clock",
    "sqlite",
    "json",
)


def check_off(names: tuple[str, ...]) -> None:
    for name in names:
        if name not in PYTHON_INTEGRATIONS:
            known = ", ".join(sorted(PYTHON_INTEGRATIONS))
            raise ValueError(f'off: "{name}" is not an integration. They are {known}')
