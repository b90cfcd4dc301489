"""How much of a backend's traces was read."""

from __future__ import annotations

from collections.abc import Iterator

from otel_causal.processor.capture import Fetched
from otel_causal.report.words import counted, listed, moment
from otel_causal.settings import BACKENDS

NO_TIME_SERVICES = (
    "--prometheus decides nothing: it has no node_timex_maxerror_seconds of this period for a"
    " machine that is named as one of these clocks."
)


def what_was_read(fetched: Fetched) -> str:
    traces = counted(fetched.traces, "trace")
    if fetched.is_sample:
        return (
            f"Read a sample of {traces}, spread over time and services, of those that"
            f" {_holds(fetched)}. A brief fault may lie between them; raise --max-traces or"
            " shorten the period to read them all."
        )
    if fetched.missing:
        return f"Read {traces} of those that {_holds(fetched)}."
    return f"Read every trace that {_holds(fetched)}."


def caveats(sources: list[Fetched]) -> Iterator[str]:
    for fetched in sources:
        if fetched.is_sample:
            yield what_was_read(fetched)
        yield from what_is_missing(fetched)


def what_is_missing(fetched: Fetched) -> Iterator[str]:
    for phrase in fetched.missing:
        yield f"Missing from {_name(fetched)}'s traces: {phrase}."


def nothing_found(fetched: Fetched) -> str:
    told = f"{_where(fetched)} gave no trace {_period(fetched)}, so nothing was checked."
    return " ".join([told, *(list(what_is_missing(fetched)) or ["Try a longer --since."])])


def _holds(fetched: Fetched) -> str:
    return f"{_where(fetched)} has {_period(fetched)}"


def _where(fetched: Fetched) -> str:
    return f"{_name(fetched)} at {fetched.url}"


def _period(fetched: Fetched) -> str:
    services = f"of {listed(fetched.services)} " if fetched.services else ""
    return f"{services}from {moment(fetched.since)} to {moment(fetched.until)}"


def _name(fetched: Fetched) -> str:
    return BACKENDS.get(fetched.backend, fetched.backend)
