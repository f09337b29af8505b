"""Which kind of site a folder holds, and what its files are called. None of its code is run."""

import ast
import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

MAX_FOLDERS = 500
INTERFACES = {"FastAPI": "asgi", "Starlette": "asgi", "Flask": "wsgi"}
# A site in one of these languages may have a package.json too, for its scripts and styles.
NOT_NODE = ("Gemfile", "composer.json", "go.mod", "mix.exs", "pom.xml", "pyproject.toml", "requirements.txt")
NOT_THE_SITE = {"node_modules", "site-packages", "tests", "test", "docs", "examples", "build", "scripts"}


@dataclass(frozen=True)
class PythonSite:
    framework: str
    interface: str  # wsgi or asgi
    module: str
    application: str  # a name in the module, or a call such as create_app()
    production_settings: str | None = None


@dataclass(frozen=True)
class NodeSite:
    framework: str
    start: str
    host: str = "127.0.0.1"  # where it then listens
    build: str = ""


def _built_site(framework: str, start: str) -> NodeSite:
    return NodeSite(framework, f"HOST=127.0.0.1 {start}", build="npm run build")


# By the package that makes each a Node server.
BUILT_SITES = {
    "@react-router/serve": _built_site("React Router", "npm start"),
    # Otherwise SvelteKit takes every request for https, and refuses the forms of a page on http.
    "@sveltejs/adapter-node": _built_site("SvelteKit", "PROTOCOL_HEADER=x-forwarded-proto node build"),
    "@astrojs/node": _built_site("Astro", "node dist/server/entry.mjs"),
    "nuxt": _built_site("Nuxt", "node .output/server/index.mjs"),
}


@dataclass(frozen=True)
class RailsSite:
    gems: frozenset[str]  # those that its Gemfile names
    framework: str = "Rails"


Site = PythonSite | NodeSite | RailsSite


def find_site(folder: Path) -> Site | None:
    return _django_site(folder) or _rails_site(folder) or _node_site(folder) or _python_site(folder)


def node_dependencies(folder: Path) -> set[str]:
    """Both kinds of dependency, since starters that bundle their server list even the framework as dev."""
    return _package_names(folder, "dependencies") | _package_names(folder, "devDependencies")


def _package_names(folder: Path, section: str) -> set[str]:
    try:
        return {*json.loads(_text(folder / "package.json")).get(section, ())}
    except (ValueError, TypeError, AttributeError):
        return set()


def _django_site(folder: Path) -> PythonSite | None:
    named = re.search(r"""DJANGO_SETTINGS_MODULE["'],\s*["'](\w+)""", _text(folder / "manage.py"))
    servable = sorted(folder.glob(f"{named[1] if named else '*'}/[aw]sgi.py"))
    servable = servable or sorted(folder.glob("[aw]sgi.py"))  # some projects have no package of their own
    if not (servable and (folder / "manage.py").exists()):
        return None
    project = servable[0].parent
    settings = "".join(map(_text, (project / "settings.py", *project.glob("settings/*.py"))))
    # Every project has both files, and only one that needs ASGI, as for Channels, names it.
    needs_asgi = "ASGI_APPLICATION" in settings or not (project / "wsgi.py").exists()
    interface = "asgi" if needs_asgi else "wsgi"
    production = [_module(folder, path) for path in project.glob("settings/prod*.py")]
    framework = "Wagtail" if "wagtail" in settings else "Django"
    return PythonSite(
        framework,
        interface,
        _module(folder, project / f"{interface}.py"),
        "application",
        min(production, default=None),
    )


def _rails_site(folder: Path) -> RailsSite | None:
    if "Rails::Application" not in _text(folder / "config/application.rb"):
        return None
    named = re.findall(r"""^\s*gem[ (]+["']([\w-]+)""", _text(folder / "Gemfile"), re.MULTILINE)
    return RailsSite(frozenset({"rails", *named}))


def _node_site(folder: Path) -> NodeSite | None:
    if not (folder / "package.json").exists():
        return None
    dependencies, scripts = _package_names(folder, "dependencies"), _package_names(folder, "scripts")
    if "next" in dependencies:
        # On 127.0.0.1 it takes a middleware's rewrite for another server's, and passes it to itself for ever.
        start = "npx next start --hostname localhost --port 3000"
        return NodeSite("Next.js", start, "localhost", build="npx next build")
    for package, site in BUILT_SITES.items():
        if package in node_dependencies(folder):
            return site
    if "express" not in dependencies and any((folder / name).exists() for name in NOT_NODE):
        return None
    framework = "Express" if "express" in dependencies else "Node"
    if "start" in scripts or (folder / "server.js").exists():  # which npm starts by default
        return NodeSite(framework, "npm start")
    return NodeSite(framework, "node .") if framework == "Express" else None


def _python_site(folder: Path) -> PythonSite | None:
    """The application nearest to the folder, or else a function that makes one."""
    modules = list(_modules(folder))
    frameworks = {name: name for name in INTERFACES}  # by what is called to make an application
    found = []
    for module, statements in modules:
        for function in (node for node in statements if isinstance(node, ast.FunctionDef)):
            for made in {_called(node) for node in ast.walk(function)} & INTERFACES.keys():
                frameworks[function.name] = made
                found.append(PythonSite(made, INTERFACES[made], module, f"{function.name}()"))
    assigned = [
        PythonSite(made, INTERFACES[made], module, target.id)
        for module, statements in modules
        for node in statements
        if isinstance(node, ast.Assign | ast.AnnAssign) and (made := frameworks.get(_called(node.value), ""))
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    ]
    # Prefer the usual names. An application with another name is often one that is mounted inside the site.
    assigned.sort(key=lambda site: site.application not in ("app", "application"))
    return next(iter(assigned + found), None)


def _called(node: ast.AST | None) -> str:
    """Flask, for `Flask(...)` and for `flask.Flask(...)`."""
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def _modules(folder: Path) -> Iterator[tuple[str, list[ast.stmt]]]:
    for package in islice(_packages(folder), MAX_FOLDERS):
        for path in sorted(package.glob("*.py")):
            if path.stem.isidentifier() and not path.stem.startswith(("test_", "conftest")):
                with suppress(SyntaxError, ValueError, RecursionError):
                    yield _module(folder, path), ast.parse(_text(path)).body


def _packages(root: Path) -> Iterator[Path]:
    """Nearest the root first."""
    folders = deque([root])
    while folders:
        yield (folder := folders.popleft())
        with suppress(OSError):
            for path in sorted(folder.iterdir()):
                importable = path.name.isidentifier() and path.name not in NOT_THE_SITE and path.is_dir()
                if importable and not (path / "pyvenv.cfg").exists():
                    folders.append(path)


def _module(folder: Path, path: Path) -> str:
    """The file's module name. A package in src/ gets installed, so its name does not start with `src`."""
    parts = path.relative_to(folder).with_suffix("").parts
    installed = parts[0] == "src" and len(parts) > 2 and not (folder / "src/__init__.py").exists()
    return ".".join(parts[installed:]).removesuffix(".__init__")


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", errors="replace")
    except OSError:
        return ""
