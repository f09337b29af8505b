"""Whatever a render has another process work out."""

from typing import Any

from unstale.recording.python.integration import Cost, Integration, minds_unseen_inputs
from unstale.recording.python.integrations.sockets import read_elsewhere
from unstale.recording.python.wrapping import before


def hook_subprocesses(subprocess: Any) -> None:
    before(subprocess.Popen, "__init__", read_elsewhere)


def hook_process_pools(process: Any) -> None:
    before(process.ProcessPoolExecutor, "submit", read_elsewhere)


INTEGRATION = Integration(
    name="subprocesses",
    patches={"subprocess": hook_subprocesses, "concurrent.futures.process": hook_process_pools},
    without=Cost.SHORT_LIFE,
    needed=minds_unseen_inputs,
)
