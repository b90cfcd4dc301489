"""What a stamped span costs against a stock one: python -m tests.bench.sdk_cost

Short stock and stamped rounds alternate in one process, so both meet the same machine
load. The figure is the median of the paired ratios of CPU time. No exporter runs, since
it would add to both sides and flatter the ratio.
"""

import statistics
import sys
import time
from collections.abc import Callable
from importlib.metadata import version

from opentelemetry import propagate
from opentelemetry.sdk.trace import TracerProvider

import otel_causal

SPAN_TARGET, HOP_TARGET = 1.2, 1.3
ROUNDS = 101
SPANS = 500
ATTRIBUTES = {f"key.{number}": "value" for number in range(10)}

tracer = TracerProvider().get_tracer("bench")


def bare() -> None:
    tracer.start_span("work").end()


def current() -> None:
    with tracer.start_as_current_span("work"):
        pass


def with_attributes() -> None:
    with tracer.start_as_current_span("work", attributes=ATTRIBUTES):
        pass


def hop() -> None:
    headers: dict[str, str] = {}
    with tracer.start_as_current_span("send", attributes=ATTRIBUTES):
        propagate.inject(headers)
    with tracer.start_as_current_span("receive", propagate.extract(headers), attributes=ATTRIBUTES):
        pass


def cpu_us(work: Callable[[], None]) -> float:
    for _ in range(SPANS // 10):  # patching a class undoes the interpreter's tuning of its users
        work()
    began = time.process_time_ns()
    for _ in range(SPANS):
        work()
    return (time.process_time_ns() - began) / SPANS / 1000


def paired_round(work: Callable[[], None]) -> tuple[float, float, float]:
    stock = cpu_us(work)
    otel_causal.instrument()
    stamped = cpu_us(work)
    otel_causal.uninstrument()
    return stock, stamped, stamped / stock


def measure(label: str, work: Callable[[], None]) -> float:
    rounds = [paired_round(work) for _ in range(ROUNDS)]
    stock, stamped, ratio = map(statistics.median, zip(*rounds, strict=True))
    print(f"{label:<42}{stock:>9.1f}{stamped:>11.1f}{ratio:>7.2f}")
    return ratio


def main() -> int:
    print(f"{'opentelemetry-sdk ' + version('opentelemetry-sdk'):<42} stock us stamped us  ratio")
    measure("empty span, never current", bare)
    measure("empty span, made current", current)
    typical = measure("span with 10 attributes", with_attributes)
    across = measure("hop: two such spans, inject and extract", hop)
    print(f"The targets are {SPAN_TARGET} for a span with attributes and {HOP_TARGET} for a hop.")
    return int(typical > SPAN_TARGET or across > HOP_TARGET)


if __name__ == "__main__":
    sys.exit(main())
