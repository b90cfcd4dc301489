"""What the proxy adds to reading a trace of 100 spans: python -m tests.bench.proxy"""

import time
from statistics import median, quantiles

from requests import Session

from tests.interop.jaeger import running_jaeger
from tests.interop.zipkin import running_zipkin
from tests.support.proxying import proxying
from tests.support.traffic import Traffic, steady

LARGE, SHOP_REQUESTS, SECONDS = 100, 10_000, 600
BACKENDS = {
    "Jaeger": (running_jaeger, "/api/traces/"),
    "Jaeger, /api/v3": (running_jaeger, "/api/v3/traces/"),
    "Zipkin": (running_zipkin, "/api/v2/trace/"),
}


def large_trace(traffic, at):
    first = len(traffic.work)
    for number in range(50):
        traffic.call("web-0", f"price-{number % 3}", at + number * 10**7)
    for work in traffic.work[first:]:
        work.trace_id = traffic.work[first].trace_id


def seconds_for(session, url):
    began = time.perf_counter()
    reply = session.get(url)
    return time.perf_counter() - began, reply.text


def measure(running, route, traffic, ids):
    with running() as backend, proxying(url := f"http://{backend.api}") as proxy, Session() as one:
        backend.send(*traffic.requests())
        looks = [seconds_for(one, proxy + route + trace_id) for trace_id in ids]
        assert all("moved this span" in text for _, text in looks)
        added = [
            1000 * (seconds_for(one, proxy + path)[0] - seconds_for(one, url + path)[0])
            for path in (route + trace_id for trace_id in ids)
        ]
    slowest = max(seconds for seconds, _ in looks)
    return f"{slowest:.1f} s | {median(added):.1f} ms | {quantiles(added, n=20)[-1]:.1f} ms"


if __name__ == "__main__":
    traffic = Traffic(1, {"price-1": steady(40)}).run(large_trace, LARGE, SECONDS)
    ids = [*dict.fromkeys(work.trace_id.hex() for work in traffic.work)]
    traffic.run(Traffic.shop, SHOP_REQUESTS, SECONDS)
    print("| Backend | Slowest first look | Added later, median | p95 |\n|---|---|---|---|")
    for name, backend in BACKENDS.items():
        print(f"| {name} | {measure(*backend, traffic, ids)} |")
