"""A sender that knows what it was promised."""

import grpc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from tests.support.running import Sidecar
from tests.support.spans import Sketch, span_id, wire


class Sender:
    """Offers fresh spans, and knows which were acknowledged."""

    def __init__(self):
        self.acknowledged, self.refusal, self._count = set(), None, 0

    def request(self, size=50):
        names = [f"span {self._count + n}" for n in range(size)]
        self._count += size
        padding = {"padding": "x" * 400}
        return wire(*(Sketch(n, 0, 1, trace=n, attributes=padding) for n in names)), names

    def offer(self, sidecar):
        data, names = self.request()
        try:
            sidecar.send(data)
        except grpc.RpcError as refusal:
            self.refusal = refusal
            return False
        self.acknowledged.update(map(span_id, names))
        return True

    def fill(self, sidecar):
        assert not all(self.offer(sidecar) for _ in range(2000))
        assert self.refusal.code() == grpc.StatusCode.UNAVAILABLE


def serving(backend, *flags, **options):
    return Sidecar("--export", backend.url, "--hold", "200ms", *flags, **options)


def request_of(signal, *names):
    """With a record for each name."""
    if signal == "traces":
        return wire(*(Sketch(name, 0, 1, trace=name) for name in names))
    if signal == "logs":
        scope = {"log_records": [{"body": {"string_value": name}} for name in names]}
        return ExportLogsServiceRequest(resource_logs=[{"scope_logs": [scope]}]).SerializeToString()
    group = {"scope_metrics": [{"metrics": [{"name": name} for name in names]}]}
    return ExportMetricsServiceRequest(resource_metrics=[group]).SerializeToString()
