"""A backend's refusal costs only the spans that it is about."""

import asyncio
import threading
import time

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.report.limiter import Limiter
from otel_causal.server.exporters import refusals, retry
from otel_causal.server.exporters.outcomes import Outcomes
from otel_causal.server.exporters.rejects import Rejects
from otel_causal.server.exporters.sender import Batch, Declined, Rejected, Retry
from otel_causal.server.metrics import Metrics
from otel_causal.server.tenants import Stream
from otel_causal.settings import Settings
from otel_causal.spans.encode import count_records
from tests.support.running import GrpcBackend, HttpBackend, Sidecar, eventually
from tests.support.spans import Sketch, spans_of, wire

Code = grpc.StatusCode
SPANS = Stream("traces")
NAMES = [f"good {number}" for number in range(40)]


def sketches(*names, host="a"):
    return wire(*(Sketch(name, 0, 1, host, trace=name) for name in names))


def names_in(data):
    return [span.name for span in spans_of(ExportTraceServiceRequest.FromString(data))]


def refusing(answer, when):
    """A backend that gives this status or code whenever `when(data)` holds."""
    if isinstance(answer, Code):
        return GrpcBackend(lambda data, context: when(data) and context.abort(answer, "no good"))
    return HttpBackend(lambda data, request: when(data) and (answer, {}))


def serving(backend, *flags):
    return Sidecar("--export", backend.url, "--hold=1ms", *flags)


@pytest.mark.parametrize("answer", [400, 422, Code.INVALID_ARGUMENT, Code.FAILED_PRECONDITION])
def test_only_the_guilty_spans_are_rejected_and_they_are_kept(tmp_path, answer):
    backend = refusing(answer, lambda data: b"poison" in data)
    with backend, serving(backend, "--spool", tmp_path) as sidecar:
        sidecar.send(sketches(*NAMES[:7], "poison 1", *NAMES[7:], "poison 2"))
        eventually(lambda: sidecar.total("causal_spans_rejected_total") == 2)
        assert [span.name for span in backend.spans] == NAMES
        assert sidecar.total("causal_spans_exported_total") == 40
        (kept,) = tmp_path.glob("rejected/*-traces.pb")
        assert names_in(kept.read_bytes()) == ["poison 1", "poison 2"]
        assert kept.with_suffix(".txt").read_text().startswith(f"{backend.url}: ")
        assert str(kept) in sidecar.output


def test_text_that_a_stock_parser_refuses_costs_only_its_span():
    with GrpcBackend(parses=True) as backend, serving(backend) as sidecar:
        sidecar.send(sketches(*NAMES, "cafQ").replace(b"cafQ", b"caf\xe9"))
        eventually(lambda: sidecar.total("causal_spans_rejected_total") == 1)
        assert [span.name for span in backend.spans] == NAMES


DECLINING = [401, 403, 404, 500, Code.UNAUTHENTICATED, Code.PERMISSION_DENIED]
DECLINING += [Code.UNIMPLEMENTED, Code.INTERNAL]


@pytest.mark.parametrize("answer", DECLINING)
def test_an_answer_that_is_not_about_the_data_parks_spans(answer):
    healed = threading.Event()
    backend = refusing(answer, lambda data: not healed.is_set())
    with backend, serving(backend) as sidecar:
        sidecar.send(sketches(*NAMES))
        eventually(lambda: sidecar.total("causal_parked_spans") == 40)
        healed.set()
        assert sorted(span.name for span in backend.wait_for(40)) == sorted(NAMES)
        eventually(lambda: sidecar.total("causal_spans_exported_total") == 40)
        assert sidecar.total("causal_parked_spans") == 0


@pytest.mark.parametrize(
    ("park", "spooled", "count"),
    [
        ("always", False, "parked_spans"),
        ("spooled", False, "spans_rejected_total"),
        ("never", True, "spans_rejected_total"),
    ],
)
def test_parking_is_a_setting(tmp_path, park, spooled, count):
    backend = refusing(401, bool)
    spool = f"--spool={tmp_path}" if spooled else "--no-spool"
    with backend, serving(backend, "--park", park, spool) as sidecar:
        sidecar.send(sketches(*NAMES))
        eventually(lambda: sidecar.total(f"causal_{count}") == 40)
    kept = [names_in(path.read_bytes()) for path in tmp_path.glob("rejected/*.pb")]
    assert kept == [NAMES] * spooled


def test_a_span_that_a_backend_answers_with_500_holds_up_no_other(tmp_path):
    backend = refusing(500, lambda data: b"poison" in data)
    with backend, serving(backend, "--spool", tmp_path) as sidecar:
        sidecar.send(sketches(*NAMES[:20], "poison", *NAMES[20:]))
        assert sorted(span.name for span in backend.wait_for(40)) == sorted(NAMES)
        eventually(lambda: sidecar.total("causal_parked_spans") == 1)


def test_a_parked_span_does_not_keep_the_rest_of_its_batch(tmp_path):
    backend = refusing(500, lambda data: b"poison" in data)
    large = [name + "x" * 10_000 for name in NAMES]
    with backend, serving(backend, "--spool", tmp_path) as sidecar:
        sidecar.send(sketches(*large, "poison"))
        eventually(lambda: sidecar.total("causal_parked_spans") == 1)
        assert sidecar.total("causal_queue_bytes") < 10_000
        eventually(lambda: sidecar.total("causal_spool_bytes") < 100_000)
    reassign = f"--reassign={backend.url}=new"
    with GrpcBackend() as new, Sidecar(f"--export=new={new.url}", "--spool", tmp_path, reassign):
        assert [span.name for span in new.wait_for(1)] == ["poison"]


def test_a_start_with_no_exporter_leaves_the_spool_alone(tmp_path):
    with Sidecar("--spool", tmp_path, "--hold=1h") as sidecar:
        sidecar.send(sketches(*NAMES))
    with Sidecar("--spool", tmp_path, "--hold=0") as sidecar:
        assert sidecar.stop() == 0
        assert "there is no --export for them" in sidecar.output
    with GrpcBackend() as backend, serving(backend, "--spool", tmp_path):
        assert [span.name for span in backend.wait_for(40)] == NAMES


def test_a_slow_backend_gets_several_batches_at_once():
    together = threading.Barrier(3, timeout=20)
    with GrpcBackend(lambda *_: together.wait() and None) as backend, serving(backend) as sidecar:
        for number, name in enumerate(NAMES[:3], 1):
            sidecar.send(sketches(name))
            eventually(lambda: backend.calls == number)  # noqa: B023 - called at once
        assert len(backend.wait_for(3)) == backend.calls


def test_the_folder_of_rejects_deletes_nothing_and_stays_within_its_budget(tmp_path):
    rejects = Rejects(tmp_path / "rejected", 100_000)
    paths = [rejects.keep("traces", bytes(20_000), ["why\x1b[2J"]) for _ in range(9)]
    assert rejects.keep("traces", bytes(100_000), []) is None
    assert sorted(tmp_path.glob("rejected/*.pb")) == paths[:3]
    assert paths[3:] == [None] * 6
    assert [path.read_text() for path in tmp_path.glob("rejected/*.txt")] == ["why\\x1b[2J\n"] * 3


class Scripted:
    """A handler whose pauses take no time, and a sender that raises what `fault(names)` gives."""

    def __init__(self, monkeypatch, fault, **settings):
        monkeypatch.setattr(refusals, "_PARKED", (0.001, 0.001))
        monkeypatch.setattr(retry, "_RETRYING", (0.001, 0.001))
        self.fault, self.taken, self.calls, self.metrics = fault, [], 0, Metrics(10)
        outcomes = Outcomes("x", SPANS, self.metrics, None, Limiter(3, 60, time.monotonic))
        retrier = retry.Retrier(self.send, outcomes, 2**20)
        self.handler = refusals.RefusalHandler(SPANS, retrier, outcomes, Settings(**settings), bool)

    async def send(self, batch):
        self.calls += 1
        if fault := self.fault(names := names_in(batch.data)):
            raise fault
        self.taken += names

    def deliver(self, data):
        return self.handler.deliver(Batch(SPANS, data, count_records(data)), lambda _: None)

    @property
    def rejected(self):
        return self.metrics.registry.get_sample_value(
            "causal_spans_rejected_total", {"exporter": "x"}
        )


@pytest.mark.parametrize("fault", [Declined("500"), RecursionError()])
@pytest.mark.parametrize("names", [["poison"], ["poison", "good"], ["poison", *NAMES]])
def test_what_can_never_succeed_is_given_up_only_once_others_get_through(monkeypatch, fault, names):
    async def run():
        delivery = asyncio.create_task(backend.deliver(sketches(*names)))
        while backend.calls < 100:
            await asyncio.sleep(0.001)
        assert not delivery.done()
        await backend.deliver(sketches("later"))
        await delivery

    backend = Scripted(
        monkeypatch, lambda sent: (backend.calls <= 100 or "poison" in sent) and fault
    )
    asyncio.run(run())
    assert (set(backend.taken), backend.rejected) == ({*names[1:], "later"}, 1)


@pytest.mark.parametrize("outage", [Declined("401"), Retry("503")])
def test_an_outage_in_the_middle_of_sifting_loses_nothing(monkeypatch, outage):
    def fault(names):
        return outage if 3 < backend.calls < 2000 else "poison" in names and Rejected("400")

    backend = Scripted(monkeypatch, fault)
    monkeypatch.setattr(retry, "_RETRYING", (0, 0))
    asyncio.run(backend.deliver(sketches(*NAMES, "poison")))
    assert (set(backend.taken), backend.rejected) == (set(NAMES), 1)


@pytest.mark.parametrize(("memory", "calls"), [(2**28, range(1000, 1100)), (2**10, range(100))])
def test_a_flood_from_one_sender_is_sifted_only_while_there_is_room(monkeypatch, memory, calls):
    backend = Scripted(
        monkeypatch, lambda names: "poison" in str(names) and Rejected("400"), max_memory=memory
    )
    flood = sketches(*(f"poison {number}" for number in range(500)), host="flooding")
    asyncio.run(backend.deliver(flood + sketches(*NAMES[:9], "poison", *NAMES[9:])))
    assert (backend.taken, backend.rejected) == (NAMES, 501)
    assert backend.calls in calls
