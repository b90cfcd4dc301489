"""Repair, the proxy and Jaeger's adjuster against the truth: python -m tests.bench.jaeger"""

from collections import defaultdict
from statistics import quantiles

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from requests import Session

import otel_causal
from otel_causal.basics import MS, US
from tests.bench.accuracy import FLEETS, hop_errors_us
from tests.interop.jaeger import running_jaeger, spans_in
from tests.support.proxying import proxying
from tests.support.spans import attributes_of, put, shifts_in
from tests.support.traffic import Traffic, steady

SEEDS, REQUESTS = range(3), 500


def plain_call(traffic, at):
    """All that Jaeger's adjuster assumes: the caller waits, and the server ends first."""
    caller, callee = (f"{name}-{traffic.random.randrange(3)}" for name in ("web", "cart"))
    traffic.call(caller, callee, at)


CASES = {
    "True clocks": (Traffic.shop, {}),
    **{name: (Traffic.shop, errors) for name, errors in FLEETS.items()},
    "One clock 0.5 ms ahead": (Traffic.shop, {"price-1": steady(0.5)}),
    "Plain calls, a server 5 ms ahead": (plain_call, {"cart-1": steady(5)}),
    "Browsers, up to 10 min off": (Traffic.browser, {}),
    "One-way stages, one 5 ms behind": (Traffic.pipeline, {"detect-0": steady(-5)}),
}


def untouched(traffic):
    return {work.span_id: 0 for work in traffic.work}


def by_jaeger(traffic):
    with running_jaeger("1h") as jaeger:  # the same cap as repair's
        jaeger.send(*with_addresses(traffic))
        return shifts_of(traffic, spans_in(jaeger.traces(work.trace_id for work in traffic.work)))


def by_proxy(traffic):
    """One trace at a time, as a UI asks."""
    with (
        running_jaeger() as jaeger,
        proxying(f"http://{jaeger.api}") as proxy,
        Session() as session,
    ):
        jaeger.send(*with_addresses(traffic))
        ids = dict.fromkeys(work.trace_id.hex() for work in traffic.work)
        traces = [session.get(f"{proxy}/api/traces/{one}").json()["data"][0] for one in ids]
    return shifts_of(traffic, spans_in({"data": traces}))


def shifts_of(traffic, spans):
    read = {work.span_id: traffic.reading(work, work.start) // US for work in traffic.work}
    return {key: (spans[key]["startTime"] - start) * US for key, start in read.items()}


def with_addresses(traffic):
    """Jaeger's best case: its adjuster tells hosts apart by `ip` alone."""
    numbers = {}
    for message in map(ExportTraceServiceRequest.FromString, traffic.requests()):
        for group in message.resource_spans:
            host = attributes_of(group.resource).get("host.name", "browser")
            put(
                group.resource.attributes,
                {"ip": f"192.0.2.{numbers.setdefault(host, len(numbers))}"},
            )
        yield message.SerializeToString()


def repaired(*requests):
    return shifts_in(*(request.SerializeToString() for request in otel_causal.repair(requests)))


def by_repair(traffic):
    return repaired(*traffic.requests())


def by_repair_of_each_trace(traffic):
    """With no more to go on than Jaeger has."""
    traces = defaultdict(list)
    for work in sorted(traffic.work, key=lambda work: work.end):
        traces[work.trace_id].append(work)
    shifts = [repaired(traffic.request(works)) for works in traces.values()]
    return {key: shift for of_trace in shifts for key, shift in of_trace.items()}


METHODS = {
    "Untouched": untouched,
    "Jaeger": by_jaeger,
    "Proxy": by_proxy,
    "Repair": by_repair,
    "Repair, each trace alone": by_repair_of_each_trace,
}


def hop_error(runs):
    errors = [error / 1000 for run in runs for error in hop_errors_us(*run)]
    if not errors:
        return ""
    cuts = quantiles(errors, n=100, method="inclusive")
    return f"{cuts[49]:,.3f} / {cuts[98]:,.3f}"


def good_spans_moved(runs):
    moves = [
        shifts[w.span_id] for traffic, shifts in runs for w in traffic.work if not traffic.error(w)
    ]
    return f"{sum(map(bool, moves)) / len(moves):.1%}"


def early_children(runs):
    def starts_early(traffic, shifts, child):
        first, second = (
            traffic.reading(w, w.start) + shifts[w.span_id] for w in (child.parent, child)
        )
        return first - second > (MS if child.host.startswith("mailer") else US)

    return f"{sum(starts_early(*run, w) for run in runs for w in run[0].work if w.parent):,}"


def outcomes(kind, errors):
    fleets = [Traffic(seed, dict(errors)).run(kind, REQUESTS) for seed in SEEDS]
    return [[(traffic, method(traffic)) for traffic in fleets] for method in METHODS.values()]


if __name__ == "__main__":
    results = {name: outcomes(*case) for name, case in CASES.items()}
    for measure in (hop_error, good_spans_moved, early_children):
        print(f"\n| {measure.__name__} | {' | '.join(METHODS)} |\n{'|---' * 6}|")
        for name, by_method in results.items():
            print(f"| {name} | {' | '.join(map(measure, by_method))} |")
