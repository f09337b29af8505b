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
    "django-cms",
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
    "zones",
    "sqlite",
    "json",
    "random",
)
# Each is a file of sdk/node/lib/integrations.
NODE_INTEGRATIONS = (
    "pg",
    "postgres-js",
    "next",
    "express",
    "react-router",
    "sveltekit",
    "astro",
    "directus",
    "files",
    "signatures",
    "random",
)
# docs/integrations.md says what each does.
RUBY_INTEGRATIONS = ("pg", "rails-cache", "rails-columns", "files", "signatures", "random")
_RETIRED = ("oscar",)  # a map that names one is still accepted


def check_off(names: tuple[str, ...]) -> None:
    known = sorted({*PYTHON_INTEGRATIONS, *NODE_INTEGRATIONS, *RUBY_INTEGRATIONS})
    for name in names:
        if name not in known and name not in _RETIRED:
            raise ValueError(f'off: "{name}" is not an integration. They are {", ".join(known)}')
