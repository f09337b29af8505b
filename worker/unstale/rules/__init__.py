"""At run time: from changes, and from the passing of time, to tags.

`change` is what capture hands over, `ruleset` applies the rules to it, and `lookups` runs their SQL within
limits.
"""

from unstale.rules.change import Change, Changes, Row
from unstale.rules.ruleset import Edit, Hit, RuleSet

__all__ = ["Change", "Changes", "Edit", "Hit", "Row", "RuleSet"]
