"""Whatever a release wrote is still read. Each folder in stored/ is what that commit wrote."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otel_causal.clocks.replay import parse_reading
from otel_causal.clocks.stamp import parse_stamp
from otel_causal.replay import load
from otel_causal.server.incidents import Ledger
from tests.support.running import GrpcBackend, Sidecar, eventually, run
from tests.support.spans import Sketch, spans_of, wire

STORED = Path(__file__).with_name("stored")
FIRST, SECOND = STORED / "371431e", STORED / "2ecb820"


def stamp_values(text):
    return parse_stamp(text)._asdict()


def reading_values(text):
    reading = parse_reading(text)
    names = "skew_ns", "epoch_ns", "process", "incarnation"
    entries = {str(process): list(entry) for process, entry in reading.stamp.entries.items()}
    values = {name: getattr(reading, name) for name in names}
    return values | {"mx": reading.stamp.mx, "entries": entries}


@pytest.fixture
def original():
    return spans_of(ExportTraceServiceRequest.FromString((FIRST / "original.pb").read_bytes()))


@pytest.fixture
def clocks():
    return yaml.safe_load((FIRST / "clocks.yaml").read_text())


def times(spans):
    return sorted((s.span_id.hex(), s.start_time_unix_nano, s.end_time_unix_nano) for s in spans)


def times_in(path):
    lines = path.read_text().splitlines()
    groups = [group for line in lines for group in json.loads(line)["resourceSpans"]]
    spans = [span for group in groups for scope in group["scopeSpans"] for span in scope["spans"]]
    return sorted(
        (s["spanId"], int(s["startTimeUnixNano"]), int(s["endTimeUnixNano"])) for s in spans
    )


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=["format 1", "format 2"])
def test_a_spool_drains_whole(release, original, tmp_path):
    """Both were sent the same three requests. The second keeps them for the exporter `backend`."""
    shutil.unpack_archive(release / "spool.zip", tmp_path)
    with (
        GrpcBackend() as backend,
        Sidecar(f"--export=backend={backend.url}", "--spool", tmp_path) as sidecar,
    ):
        eventually(lambda: backend.received["metrics"] and backend.received["logs"])
        assert sidecar.total("causal_spool_damaged_files") == 0
        assert sidecar.stop() == 0
    assert times(backend.spans) == times(original)
    for signal in ("metrics", "logs"):
        assert backend.received[signal] == [(FIRST / f"{signal}.pb").read_bytes()]


def test_incidents_are_remembered(tmp_path):
    shutil.copy(SECOND / "incidents.json", tmp_path)
    (incident,) = Ledger(tmp_path).incidents
    assert (incident.clock, incident.peak, incident.lasts) == ("price-1", 9_007_781, True)


def test_a_saved_fetch_is_read():
    report = json.loads(run("check", SECOND / "saved.jsonl", "--format", "json").stdout)
    assert (report["spans"], len(report["violations"]), report["fetched"]) == (2, 1, [])


def test_a_repaired_file_checks_clean():
    done = run("check", FIRST / "repaired.jsonl", "--format", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["violations"]) == (0, [])
    assert report["cross_clock_edges"]


def test_a_repair_is_undone(original, tmp_path):
    repaired, undone = FIRST / "repaired.jsonl", tmp_path / "undone.jsonl"
    assert run("repair", repaired, "--undo", "-o", undone).returncode == 0
    assert times_in(repaired) != times(original)
    assert times_in(undone) == times(original)


def test_a_stamp_and_readings_keep_their_values(clocks):
    assert stamp_values(clocks["stamp"]["text"]) == clocks["stamp"]["values"]
    for reading in (clocks["sender"], clocks["receiver"]):
        assert reading_values(reading["text"]) == reading["values"]


def test_a_stamp_still_proves_skew(clocks):
    sent = clocks["stamp"]["values"]
    early = {
        "kind": Span.SPAN_KIND_CONSUMER,
        "trace_state": f"causal={clocks['stamp']['text']}",
        "parent_span_id": sent["span_id"].to_bytes(8),
        "start_time_unix_nano": sent["sent_ns"] - 5_000_000,
        "end_time_unix_nano": sent["sent_ns"] + 5_000_000,
    }
    done = run("check", "-", "--format", "json", stdin=wire(Sketch("take", 0, 0, "b", wire=early)))
    (violation,) = json.loads(done.stdout)["violations"]
    assert (violation["cause_clock"], violation["by_ns"]) == (sent["clock"], 5_000_000)


def test_readings_still_order_events(clocks, tmp_path):
    def span(name, start):
        reading = {"causal.replay.start": clocks[name]["text"]}
        return Sketch(name, start, start + 1, host=name, trace=name, attributes=reading)

    # The wall clocks say the opposite, and nothing else joins the two.
    (tmp_path / "capture.pb").write_bytes(wire(span("sender", 50), span("receiver", 0)))
    relation = load(tmp_path / "capture.pb").relation("start:sender", "start:receiver")
    assert relation.order == "before"
    assert [step.reason for step in relation.steps] == ["replay-clock"]
