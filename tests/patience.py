"""Longer time-outs for this process, so that a loaded machine does not look like a fault."""


def wait_for_lookups(monkeypatch):
    """One that times out drops more pages."""
    monkeypatch.setattr("unstale.rules.lookups.TIMEOUT", 30)
    monkeypatch.setattr("unstale.rules.lookups.BUDGET", 120)


def wait_for_the_worker(monkeypatch):
    wait_for_lookups(monkeypatch)
    monkeypatch.setattr("unstale.recording.asking.WAIT_SECONDS", 20)
