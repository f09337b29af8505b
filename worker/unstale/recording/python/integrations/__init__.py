"""One file for each library that we patch, each with an `INTEGRATION`. See docs/integrations.md."""

from importlib import import_module

from unstale.config.integrations import PYTHON_INTEGRATIONS
from unstale.recording.python.integration import Integration

INTEGRATIONS: tuple[Integration, ...] = tuple(
    import_module(f"{__name__}.{name.replace('-', '_')}").INTEGRATION for name in PYTHON_INTEGRATIONS
)
