"""Spans per CPU-second through Kafka beside gRPC: python -m tests.bench.kafka"""

import time
from statistics import median

from confluent_kafka import Producer

from otel_causal.spans.encode import by_trace, pack, runs_of
from tests.bench.load import record
from tests.bench.meter import Sink, cpu_seconds, measure, push
from tests.interop.kafka import running_kafka
from tests.support.running import Sidecar, eventually

SPANS, ROUNDS = 200_000, 3


def over_grpc(broker, topic, requests):
    with Sink() as sink, Sidecar("--export", sink.url, "--hold=1s") as sidecar:
        return measure(sidecar.process.pid, sidecar.grpc, sink, requests).spans_per_cpu_second


def fill(broker, topic, requests):
    """As the Collector would: a message for each trace in each request, so two spans in each."""
    producer = Producer({"bootstrap.servers": broker.address})
    for request in requests:
        for trace_id, runs in by_trace(runs_of(request)).items():
            producer.produce(topic, next(pack(runs))[0], trace_id.hex())
        producer.flush()


def from_kafka(broker, topic, requests):
    fill(broker, topic, requests)
    url = f"kafka://{broker.address}/{topic}?group.id={topic}"
    with Sink() as sink, Sidecar("--kafka", url, "--export", sink.url, "--hold=1s") as sidecar:
        before = cpu_seconds(sidecar.process.pid)
        eventually(lambda: sink.count >= SPANS, 300)
        return SPANS / (cpu_seconds(sidecar.process.pid) - before)


def into_kafka(broker, topic, requests):
    with Sidecar("--export", f"kafka://{broker.address}/{topic}", "--hold=1s") as sidecar:
        before = cpu_seconds(sidecar.process.pid)
        push(sidecar.grpc, requests, 30_000)
        eventually(lambda: _exported(sidecar), 300)
        return SPANS / (cpu_seconds(sidecar.process.pid) - before)


def _exported(sidecar):
    time.sleep(1)  # a scrape costs the sidecar CPU time too
    return sidecar.total("causal_spans_exported_total") >= SPANS


ROUTES = {"gRPC to gRPC": over_grpc, "Kafka to gRPC": from_kafka, "gRPC to Kafka": into_kafka}

if __name__ == "__main__":
    load, rates = record(SPANS), {name: [] for name in ROUTES}
    with running_kafka() as kafka:
        for turn in range(ROUNDS):
            for name, route in ROUTES.items():
                kafka.create_topic(f"{route.__name__}{turn}", 8)
                rates[name].append(route(kafka, f"{route.__name__}{turn}", load))
    print("| Route | Spans per CPU-second | Ratio |\n|---|---|---|")
    for name, found in rates.items():
        ratio = median(found) / median(rates["gRPC to gRPC"])
        print(f"| {name} | {round(median(found), -3):,.0f} | {ratio:.2f} |")
