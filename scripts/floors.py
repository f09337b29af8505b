"""Prints lowest declared versions, as requirements for pip.

python scripts/floors.py dependencies   those of unstale, from pyproject.toml
python scripts/floors.py libraries      those that the integrations fit, from their own declarations
"""

import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from unstale.recording.python.integrations import INTEGRATIONS

# The tests' sites need these too, and the locked versions do not run on the oldest libraries.
COMPANIONS = [
    "django-filter==24.3",
    "django-tasks==0.7.0",
    "djangorestframework==3.15.2",
    "draftjs_exporter==5.1.0",
    "fastapi==0.100.0",
    "flask==2.2.0",
    "psycopg-pool==3.2.0",
    "pydantic==2.0.3",
    "pydantic-core==2.3.0",
]


def dependencies() -> list[str]:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = [Requirement(text) for text in project["dependencies"]]
    for requirement in requirements:
        (floor,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
        requirement.specifier = SpecifierSet(f"=={floor}")
    return [str(requirement) for requirement in requirements]


def libraries() -> list[str]:
    oldest = {library.package: library.oldest for each in INTEGRATIONS for library in each.fits}
    oldest["psycopg-binary"] = oldest["psycopg"]
    oldest["psycopg2-binary"] = oldest.pop("psycopg2")  # which needs no compiler
    return [f"{package}=={version}" for package, version in oldest.items()] + COMPANIONS


print(*{"dependencies": dependencies, "libraries": libraries}[sys.argv[1]](), sep="\n")
