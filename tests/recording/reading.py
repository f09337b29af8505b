"""Records a function as a render is recorded, with no cache around it."""

from unstale.config import parse_map
from unstale.recording.python import hooks
from unstale.recording.python.recorder import Recorder, recording_to

EVERYTHING = parse_map('routes."/{rest:path}".record = true')


def install_all():
    hooks.want_for(EVERYTHING)


def recorded(render):
    """What it returns, as text, and its render log."""
    install_all()
    recorder = Recorder(keeps_values=True)
    with recording_to(recorder):
        result = repr(render())
    hooks.charge_for_absences(recorder)
    recorder.stop()
    return result, recorder.log
