from collections import defaultdict
from pathlib import Path

import django
from django.conf import settings
from psycopg.conninfo import conninfo_to_dict

WAGTAIL = ("", ".admin", ".documents", ".images", ".search", ".snippets", ".users")
CONTRIB = ("forms", "redirects")
DJANGO = ("auth", "contenttypes", "sessions", "messages", "postgres", "staticfiles")
CONTEXT = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
LANGUAGES = [("en", "English"), ("fr", "French")]


class NoMigrations(defaultdict):
    """Tables made straight from the models take a tenth of the time."""

    def __contains__(self, _app):
        return True


def start_django(database_url, folder, apps=(), **more):
    database = conninfo_to_dict(database_url)
    settings.configure(
        SECRET_KEY="for tests",
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=f"{__package__}.urls",
        INSTALLED_APPS=[
            __package__,
            *(f"wagtail{app}" for app in WAGTAIL),
            *(f"wagtail.contrib.{app}" for app in CONTRIB),
            "taggit",
            *apps,
            *(f"django.contrib.{app}" for app in DJANGO),
        ],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.locale.LocaleMiddleware",
            "django.middleware.common.CommonMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
            "wagtail.contrib.redirects.middleware.RedirectMiddleware",
        ],
        DATABASES={
            "default": {
                "ENGINE": "django.db.backends.postgresql",
                "NAME": database.pop("dbname"),
                "OPTIONS": database,
                "CONN_MAX_AGE": None,
            }
        },
        TEMPLATES=[
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": CONTEXT},
            }
        ],
        MIGRATION_MODULES=NoMigrations(lambda: None),
        DEFAULT_AUTO_FIELD="django.db.models.AutoField",
        USE_TZ=True,
        LANGUAGE_CODE="en",
        LANGUAGES=LANGUAGES,
        WAGTAIL_CONTENT_LANGUAGES=LANGUAGES,
        WAGTAIL_I18N_ENABLED=True,
        STATIC_URL="/static/",
        MEDIA_URL="/media/",
        MEDIA_ROOT=Path(folder) / "media",
        WAGTAIL_SITE_NAME="Magazine",
        WAGTAILADMIN_BASE_URL="http://site.test",
        WAGTAIL_FRONTEND_LOGIN_URL="/login/",
        **more,
    )
    django.setup()
