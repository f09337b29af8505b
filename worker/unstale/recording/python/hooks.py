"""Installs each integration once the site has imported its library. Nothing is imported for the site.

An integration is absent if it is off, does not fit the library's version, or fails to install. Then none of
its patches stay, and renders that use its library bear its cost.

Patches belong to the process. With several maps in one, the first that needs an integration decides.
"""

import logging
import sys
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from threading import Lock
from typing import Any, NamedTuple

from unstale.config import Map
from unstale.reasons import Reason
from unstale.recording.log import ALL
from unstale.recording.python.integration import Cost, Integration, Library
from unstale.recording.python.integrations import INTEGRATIONS, open_writes
from unstale.recording.python.recorder import Recorder, recording_to
from unstale.recording.python.wrapping import Patch, before, noting_patches

log = logging.getLogger("unstale.reader")

# These costs must be noted in the log. The others follow from the mere absence of the hooks.
CHARGED = (Cost.NOT_STORED, Cost.SHORT_LIFE, Cost.WHOLE_REQUEST)


class _Step(NamedTuple):
    module: str  # that it waits for
    run: Callable[[str], None]


_lock = Lock()
_waiting: list[_Step] = []
_steps_run = 0
_off: set[str] = set()  # the names that the proxy has sent to an agent
_paid_by_all: list[Integration] = []  # absent, with no way to tell which renders use their libraries
patched: dict[Integration, list[Patch]] = {}  # for each wanted integration, the patches that it has applied
absent: dict[Integration, str] = {}  # each with the cause, in words for the operator


def want_for(config: Map) -> None:
    want([integration for integration in INTEGRATIONS if integration.needed(config)], config.record.off)


def want_for_agent(off: Iterable[str]) -> None:
    """Wants every integration that a page may need, since an agent has no map to narrow them by."""
    want([integration for integration in INTEGRATIONS if integration is not open_writes.INTEGRATION], off)


def turn_off(names: Iterable[str]) -> None:
    """Removes these integrations until the process ends. Renders that are running get a partial log."""
    global _steps_run
    with _lock:
        for name in set(names) - _off:
            _off.add(name)
            _steps_run += 1
            for integration in [each for each in patched if each.name == name and patched[each]]:
                _do_without(integration, f"{name} is in [record] off")


def follow_writes(config: Map) -> None:
    """Starts to track open writes. A fragment needs that, since it may be called inside a transaction."""
    want([open_writes.INTEGRATION], config.record.off)


def want(integrations: Iterable[Integration], off: Iterable[str] = ()) -> None:
    with _lock:
        for integration in integrations:
            if integration in patched:
                continue
            patched[integration] = []
            for module, hook in integration.patches.items():
                _waiting.append(_Step(module, partial(_patch, integration, integration.name in off, hook)))
    install()


def install() -> int:
    """Installs the patches whose modules the site has imported by now, and returns a running count.

    If the count grows during a render, some hook came too late for it, and its log is partial.
    """
    global _steps_run
    with _lock:
        while ready := [step for step in _waiting if sys.modules.get(step.module)]:
            for step in ready:
                _waiting.remove(step)
                _steps_run += 1
                with recording_to(None):
                    step.run(step.module)
        return _steps_run


def charge_for_absences(recorder: Recorder) -> None:
    for integration in _paid_by_all:
        _charge(integration, recorder)


def may_be_amid_writes() -> bool:
    return open_writes.INTEGRATION in absent or open_writes.any_open()


def _patch(integration: Integration, is_off: bool, hook: Callable[[Any], None], name: str) -> None:
    if integration in absent:
        return
    if is_off or integration.name in _off:
        _do_without(integration, f"{integration.name} is in [record] off")
        return
    libraries = _libraries(integration, name)
    try:
        module = import_module(name)  # waits, if another thread is halfway through it
        unfit = [library for library in libraries if not library.fits(library.found())]
        if not unfit:
            with noting_patches(patched[integration]):
                hook(module)
    except Exception as error:
        versions = "".join(f" on {_versions(library)}" for library in libraries)
        _do_without(integration, f"{integration.name} failed to install{versions}: {error!r}")
        return
    if unfit:
        _do_without(integration, _versions(unfit[0]))


def _libraries(integration: Integration, module: str) -> list[Library]:
    return [library for library in integration.fits if library.module == module.partition(".")[0]]


def _versions(library: Library) -> str:
    return f"{library.package} {library.found()} ({library.oldest} to {library.newest} fit)"


def _do_without(integration: Integration, cause: str) -> None:
    # Half of an integration is not safe: one patch may excuse a read that the next was to watch.
    while patched[integration]:
        patched[integration].pop().undo()
    if cause not in absent.values():  # a library may have several integrations
        log.warning("%s: %s. %s", Reason.UNFIT_LIBRARY.meaning, cause, Reason.UNFIT_LIBRARY.advice)
    absent[integration] = cause
    for module, methods in integration.used_through.items():
        _waiting.append(_Step(module, partial(_notice_use, integration, methods)))
    if integration.without in CHARGED and not integration.used_through:
        _paid_by_all.append(integration)


def _notice_use(integration: Integration, methods: str, name: str) -> None:
    try:
        module = import_module(name)
        # A method that this version lacks is one that no render can call.
        present = [method for method in methods.split() if _look_up(module, method)]
        for method in present:
            owner, _, last = method.rpartition(".")
            before(_look_up(module, owner) if owner else module, last, partial(_charge, integration))
    except Exception:
        present = []
    if not present:
        _paid_by_all.append(integration)


def _look_up(module: Any, dotted: str) -> Any:
    found = module
    for name in dotted.split("."):
        found = getattr(found, name, None)
    return found


def _charge(integration: Integration, recorder: Recorder, /, *_: Any, **__: Any) -> None:
    if integration.without is Cost.NOT_STORED:
        recorder.refuse(Reason.UNFIT_LIBRARY, absent[integration])
    elif integration.without is Cost.SHORT_LIFE:
        recorder.doubt(Reason.UNFIT_LIBRARY, absent[integration])
    elif integration.without is Cost.WHOLE_REQUEST:
        for names in (recorder.log.headers, recorder.log.cookies, recorder.log.parameters):
            if names is not None:
                names.add(ALL)
