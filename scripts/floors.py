"""Prints the lowest declared version of each dependency, as requirements for pip."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
for requirement in map(Requirement, project["dependencies"]):
    (floor,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
    requirement.specifier = SpecifierSet(f"=={floor}")
    print(requirement)
