"""The manual's pages, and the code in them."""

import re
from pathlib import Path

from unstale.reasons import Reason

ROOT = Path(__file__).parents[1]
PAGES = {str(path.relative_to(ROOT)): path.read_text("utf-8") for path in ROOT.glob("docs/*.md")}
PAGES["README.md"] = (ROOT / "README.md").read_text("utf-8")
GUIDE = PAGES["docs/getting-started.md"]


def blocks(text, language=r"\w+"):
    return re.findall(rf"^```{language}\n(.*?)\n```$", text, re.MULTILINE | re.DOTALL)


def section(title):
    """The blocks under one heading of the guide."""
    return blocks(GUIDE.split(f"\n## {title}\n")[1].partition("\n## ")[0])


def table_of_reasons():
    """As the reference has it."""
    rows = [f"| `{reason}` | {reason.meaning} | {reason.advice} |" for reason in sorted(Reason)]
    return "\n".join(["| Reason | Means | What to do |", "|---|---|---|", *rows])
