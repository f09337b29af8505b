import time


def eventually(condition, seconds=30):
    """Polls until the condition gives something true, and returns that. The limit only ends a hang."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition.__code__}"
        time.sleep(0.01)
    return result
