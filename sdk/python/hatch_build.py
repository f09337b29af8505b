"""Takes the reader's source from the checkout: all of the package but the parts that only the tool runs."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMMANDS = {"__main__.py", "cli", "daemon", "demo", "proxy"}
DATABASE = {"capture", "compiler", "postgres", "query", "rules", "sql"}


class ReaderSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if Path(self.root, "PKG-INFO").exists():  # an sdist holds its own copy
            return
        for part in Path(self.root, "../../worker/unstale").resolve().iterdir():
            if part.name not in COMMANDS | DATABASE | {"__pycache__"}:
                build_data["force_include"][str(part)] = f"unstale/{part.name}"
