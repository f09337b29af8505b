import time


def eventually(condition, seconds=30):
    """Polls until the condition gives something true, and returns that. The limit only ends a hang."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still false after {seconds} s: {condition.__code__}"
        # Ask less often as time goes by, since each question takes CPU from what we are waiting for.
        time.sleep(min(0.002 + waited / 10, 0.1))
    return result
