"""A render's calls to the site's own APIs. Agents pass each API's log on whole, and it is merged here."""

from collections.abc import Iterator

from msgspec.structs import replace

from unstale.reasons import Reason
from unstale.recording.log import Call, RenderLog


def merge_calls(log: RenderLog) -> None:
    """Adds to the log all that its calls read.

    What an API looked up in its request is left out: that request was the site's, and no visitor's.
    """
    for call in log.calls:
        if not call.status or call.status >= 500 or call.status == 429:
            # The site may put an apology in a 200, which no change of a row would drop.
            outcome = f"answered {call.status}" if call.status else "gave no whole answer"
            log.refusals.setdefault(Reason.ERROR, f"the API at {call.origin} {outcome}")
        elif call.log is None:
            log.doubts.setdefault(Reason.SERVICE, f"the API at {call.origin} sent no log")
        else:
            merge_calls(call.log)
            _merge(log, call.log, call.origin)


def logged_calls(log: RenderLog) -> Iterator[Call]:
    """The calls that brought a log back, and those that their APIs made in turn."""
    for call in log.calls:
        if call.log:
            yield call
            yield from logged_calls(call.log)


def _merge(log: RenderLog, api: RenderLog, origin: str) -> None:
    for query in api.queries:
        query.spans.append((api.began, api.ended))
    log.queries += api.queries
    log.connections += [replace(view, api=view.api or origin) for view in api.connections]
    log.partial |= api.partial
    for ours, theirs in ((log.refusals, api.refusals), (log.doubts, api.doubts)):
        for reason, detail in theirs.items():
            ours.setdefault(reason, in_api(detail, origin))
    if not api.shapes("read"):
        log.doubts.setdefault(Reason.FRAMEWORK_CACHE, f"the API at {origin} answered with no SQL")
    if api.expires:
        # The two clocks may differ, so take the time left from the API's start and add it to our own. The API
        # began after our render did, so the result is never too late.
        expires = log.began + (api.expires - api.began)
        log.expires = min(log.expires or expires, expires)


def in_api(detail: str, origin: str) -> str:
    """Adds the API's origin to a reason's detail. The origin is "" for the site itself."""
    return ", ".join(filter(None, [detail, origin and f"in the API at {origin}"]))
