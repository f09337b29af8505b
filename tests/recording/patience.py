def allow_for_pauses(monkeypatch):
    """In this process, a loaded machine must not look like a worker that is down, or like a slow lookup."""
    monkeypatch.setattr("unstale.recording.asking.WAIT_SECONDS", 20)
    monkeypatch.setattr("unstale.rules.lookups.TIMEOUT", 5)
    monkeypatch.setattr("unstale.rules.lookups.BUDGET", 10)
