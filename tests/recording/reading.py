"""Records a function as a render is recorded, with no cache around it."""

from unstale.recording.python import hooks
from unstale.recording.python.recorder import Recorder, recording_to


def recorded(render):
    """What it returns, as text, and its render log."""
    hooks.install()
    recorder = Recorder(keeps_values=True)
    with recording_to(recorder):
        result = repr(render())
    recorder.stop()
    return result, recorder.log
