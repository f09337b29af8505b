"""Which deploy of the site this is. It is part of each page's key, so no deploy serves another's pages."""

import logging
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from itertools import islice
from pathlib import Path, PurePath

from unstale.tags import digest

COMMIT_VARIABLES = (
    "HEROKU_BUILD_COMMIT",
    "HEROKU_SLUG_COMMIT",
    "RENDER_GIT_COMMIT",
    "RAILWAY_GIT_COMMIT_SHA",
    "VERCEL_GIT_COMMIT_SHA",
    "KOYEB_GIT_SHA",
    "SOURCE_COMMIT",  # Coolify
    "GIT_REV",  # Dokku
)
MAX_ENTRIES = 100_000  # files and folders looked at, under one root
MAX_FOLDER = 5_000  # a folder with more entries holds data
MAX_BYTES = 200_000_000  # read, under one root

_SOURCE = re.compile(
    r".*\.(py|html?|jinja2?|j2|mako|pt|mo)|(.*manifest.*|staticfiles|webpack-stats.*)\.json", re.DOTALL
)
_TEMPLATES = {"templates", "jinja2"}  # every file in these counts, whatever its name
_DATA = {"media", "upload", "uploads", "log", "logs", "tmp", "cache", "var", "instance", "htmlcov"}
_NEVER = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
_SYSTEM = re.compile("/(bin|boot|dev|etc|home|lib|mnt|opt|proc|root|run|sbin|sys|usr)")
# Lines of a package's RECORD that differ between hosts: scripts, bytecode and the installer's own notes.
_LOCAL = re.compile(rb"\.\.|.*(\.pyc|\.pth|\.dist-info/[^,]*),|__editable__")

log = logging.getLogger("unstale.reader")


def named_release() -> str:
    """The release that the environment names, or "". A proxy with no agent has no other way to tell."""
    commits = (os.environ.get(name, "") for name in COMMIT_VARIABLES)
    # Some platforms put a word such as HEAD there when they do not know the commit.
    commit = next((commit[:12] for commit in commits if re.fullmatch("[0-9a-f]{7,64}", commit)), "")
    return os.environ.get("UNSTALE_RELEASE") or commit


def find_release() -> str:
    """The named release, or else a digest of the site's code, templates and installed packages.

    It is for a reader inside the site. Call it at the start, while the files are still those that were
    imported.
    """
    if named := named_release():
        return named
    path = {Path(os.path.realpath(entry)) for entry in sys.path}
    installed = {folder for folder in path if folder.name in _NEVER}
    own = {folder for folder in path - installed if not _is_pythons(folder)}
    with suppress(OSError):
        own.add(Path.cwd())
    code, media = _django_folders()
    own |= code | _editable_folders()
    roots = [folder for folder in own if not any(_reaches(other, folder) for other in own)]
    parts = {*(_folder_digest(root, media) for root in roots), *map(_packages_digest, installed)}
    return digest(" ".join(sorted(parts)).strip(), 12)


def is_source(path: PurePath) -> bool:
    """Whether it is the kind of file that a release covers: code, a template or a static manifest."""
    in_templates = not _TEMPLATES.isdisjoint(path.parts[:-1]) and not path.name.endswith((".pyc", "~"))
    return in_templates or bool(_SOURCE.fullmatch(path.name))


def _is_pythons(folder: Path) -> bool:
    """Whether the folder is Python's own: the standard library, or the `bin` with the server's script."""
    homes = {Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)}
    return any(folder.is_relative_to(home / part) for home in homes for part in ("bin", "lib", "lib64"))


def _editable_folders() -> set[Path]:
    """The folders of `pip install -e` packages, which setuptools may keep in a table outside `sys.path`."""
    finders = [module for name, module in sys.modules.copy().items() if name.startswith("__editable__")]
    tables = (getattr(finder, "MAPPING", {}) for finder in finders)
    return {Path(os.path.realpath(path)) for table in tables for path in table.values()}


def _django_folders() -> tuple[set[Path], frozenset[Path]]:
    """Django's folders of templates and static files, which may lie anywhere, and its folder of uploads."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    if settings is None or not settings.configured:
        return set(), frozenset()
    code = [settings.STATIC_ROOT, *(path for engine in settings.TEMPLATES for path in engine.get("DIRS", ()))]
    media = frozenset([Path(os.path.realpath(settings.MEDIA_ROOT))] if settings.MEDIA_ROOT else [])
    return {Path(os.path.realpath(path)) for path in code if path}, media


def _reaches(root: Path, folder: Path) -> bool:
    """Whether a walk from the root comes to the folder."""
    if root not in folder.parents:
        return False
    return not any(_is_skipped(root, step) for step in (folder, *folder.parents) if root in step.parents)


def _is_skipped(root: Path, folder: Path) -> bool:
    name = folder.name
    if name in _NEVER or _SYSTEM.fullmatch(str(folder)) or (name.startswith(".") and name != ".vite"):
        return True
    if name.lower() in _DATA:  # unless it is an app of that name, or an app's templates
        in_templates = not _TEMPLATES.isdisjoint(folder.relative_to(root.parent).parts)
        return not (in_templates or os.path.exists(folder / "__init__.py"))
    return os.path.exists(folder / "pyvenv.cfg")


@cache
def _folder_digest(root: Path, media: frozenset[Path]) -> str:
    """A digest of the files' contents and relative paths, so that it is equal on every host."""
    hashed = blake2b()
    empty = hashed.digest()
    for path in _sources(root, media):
        with suppress(OSError):
            hashed.update(os.fsencode(path.relative_to(root)) + blake2b(path.read_bytes()).digest())
    return "" if hashed.digest() == empty else hashed.hexdigest()


def _sources(root: Path, media: frozenset[Path]) -> Iterator[Path]:
    """The source files under the root. The shallowest come first, so a limit cuts off only the deepest."""
    folders, visited, entries, size = deque([root]), {*media} - {root}, 0, 0
    while folders:
        folder = folders.popleft()
        if (real := Path(os.path.realpath(folder))) in visited:
            continue
        visited.add(real)
        found = []
        with suppress(OSError), os.scandir(folder) as listing:
            found = sorted(islice(listing, MAX_FOLDER + 1), key=lambda entry: entry.name)
        entries += len(found)
        for entry in found if len(found) <= MAX_FOLDER else ():
            with suppress(OSError):
                path = folder / entry.name
                if entry.is_dir() and not _is_skipped(root, path):
                    folders.append(path)
                elif entry.is_file() and entry.name[0] != "." and is_source(path.relative_to(root.parent)):
                    size += entry.stat().st_size
                    if size <= MAX_BYTES:
                        yield path
        if entries > MAX_ENTRIES or size > MAX_BYTES:
            log.warning("%s is too large to tell every deploy by its files. Set UNSTALE_RELEASE", root)
            return


@cache
def _packages_digest(folder: Path) -> str:
    """A digest of the file hashes that each package lists. A site's own may never change its version."""
    lines = []
    for package in (*folder.glob("*.dist-info"), *folder.glob("*.egg-info")):
        lines.append(os.fsencode(package.name))
        with suppress(OSError):
            lines += (
                line for line in (package / "RECORD").read_bytes().splitlines() if not _LOCAL.match(line)
            )
    return blake2b(b"\n".join(sorted(lines))).hexdigest() if lines else ""
