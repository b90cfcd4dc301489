"""`check --from` on a large table in ClickHouse: python -m tests.bench.clickhouse [SPANS]"""

import json
import os
import subprocess
import sys
import time

from otel_causal.basics import SECOND
from tests.interop.stores import running_clickhouse
from tests.support.spans import ASK, START, wire

# A trace is a root on one of 20 hosts, and four calls to others. Host 3 is 5 ms behind.
SPANS = f"""
INSERT INTO otel_traces (Timestamp, TraceId, SpanId, ParentSpanId, SpanName, SpanKind, ServiceName,
    ResourceAttributes, SpanAttributes, Duration, StatusCode)
WITH intDiv(number, 10) AS trace, number % 10 AS place, intDiv(place, 2) AS call,
    place > 1 AND place % 2 = 1 AS is_server,
    (cityHash64(trace) % 20 + is_server * (1 + cityHash64(trace, call) % 19)) % 20 AS host,
    200000 + cityHash64(number) % 200000 AS trip,
    {START} + trace * intDiv({3000 * SECOND}, {{traces}}) + cityHash64(trace) % 1000000
        + call * 10000000 + is_server * trip - (host = 3) * 5000000 AS start,
    multiIf(place = 0, -1, is_server, place - 1, 0) AS parent
SELECT fromUnixTimestamp64Nano(toInt64(start)), lower(hex(sipHash128(trace))),
    leftPad(toString(place + 1), 16, '0'),
    if(place = 0, '', leftPad(toString(parent + 1), 16, '0')),
    concat('operation-', toString(place)),
    multiIf(place = 0 OR is_server, 'Server', place = 1, 'Internal', 'Client'),
    concat('service-', toString(host % 10)), map('host.name', concat('host-', toString(host))),
    map('http.route', '/api', 'user.id', toString(trace % 1000000)),
    multiIf(place = 0, 50000000, is_server, 5400000 - trip + cityHash64(trace) % 200000, 5800000),
    'Unset'
FROM numbers({{spans}})
"""


def check(url):
    period = "--since", START, "--until", START + 3600 * SECOND
    command = [
        sys.executable,
        "-m",
        "otel_causal",
        "check",
        "--from",
        url,
        *period,
        "--format=json",
    ]
    began = time.monotonic()
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE) as child:
        report, used = json.load(child.stdout), os.wait4(child.pid, 0)[2]
    blamed = [one["id"] for one in report["clocks"] if one["verdict"] in ("ahead", "behind")]
    return time.monotonic() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, blamed


if __name__ == "__main__":
    print("| Spans in the table | Seconds | Our CPU seconds | Our peak MiB | Blamed |")
    for spans in map(int, sys.argv[1:] or (1_000_000, 20_000_000)):
        with running_clickhouse() as store:
            store.export([wire(ASK)])
            store.run(SPANS.format(traces=spans // 10, spans=spans))
            store.run("OPTIMIZE TABLE otel_traces FINAL")
            seconds, cpu, mib, blamed = check(store.url)
            print(
                f"| {spans:,} | {seconds:.1f} | {cpu:.1f} | {mib:.0f} | {', '.join(blamed)} |",
                flush=True,
            )
