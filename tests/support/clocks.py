"""Shorthands for tests of the verdicts."""

from otel_causal.spans.model import CLIENT, SERVER
from tests.support.spans import Sketch, examined
from tests.support.traffic import Traffic


def clocks_of(traffic, **options):
    return examined(*traffic.requests(), **options).survey.clocks


def shop(errors=None, seed=1, traces=600, **options):
    return Traffic(seed, errors, **options).run(Traffic.shop, traces)


def wrong(clocks):
    return {name: clock.verdict for name, clock in clocks.items() if clock.is_wrong}


def calls(count, server_ms=0, client="a", server="b", took=3, **more):
    """One a second. The server takes 2.6 ms, in the middle of the client's `took`."""
    for n in range(count):
        trace, at = f"{client}{server}{n}", 1000 * n
        ahead = server_ms(n) if callable(server_ms) else server_ms
        yield Sketch(
            "ask", at - (took - 3) / 2, at + (took + 3) / 2, client, kind=CLIENT, trace=trace
        )
        yield Sketch(
            "answer", at + 0.2 + ahead, at + 2.8 + ahead, server, "ask", SERVER, trace, **more
        )
