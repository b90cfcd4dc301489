"""Valid but strange OTLP causes no crash, stall or loss. STRANGE_SEEDS sets how much is tried."""

import json
import os
import random

import pytest
from click.testing import CliRunner
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import otel_causal
from otel_causal.basics import InputError
from otel_causal.cli import commands
from otel_causal.report import data
from otel_causal.report.verdict import headline_of
from otel_causal.spans.encode import count_records
from otel_causal.spans.json_format import from_json
from tests.support.encodings import Requests
from tests.support.running import GrpcBackend, HttpBackend, Sidecar
from tests.support.spans import spans_of
from tests.support.stepped import Stepped
from tests.support.strange import Strange, numbers_of
from tests.support.traffic import Traffic, steady

RARE = {
    53,  # a violation between two spans, of which neither is leaving
    297,  # a process whose offset is zero at each of its edges
}
SEEDS = sorted({*range(int(os.environ.get("STRANGE_SEEDS", "15"))), *RARE})
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # numpy's overflows


def messages(seed):
    strange = Strange(random.Random(seed))
    if seed % 2:
        return [strange.request() for _ in range(12)]
    errors = {"price-1": steady(5), "mailer-0": steady(-900)}
    requests = Traffic(seed, errors, stamped=seed % 4 == 0).run(Traffic.shop, 80).requests()
    size = len(requests) // 12 + 1
    return [
        strange.spoiled(b"".join(requests[n : n + size])) for n in range(0, len(requests), size)
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_pipeline_judges_and_repairs_all_of_it(seed, caplog):
    sent, draw = messages(seed), random.Random(seed)
    with Stepped(hold=draw.choice([0, 2 * 10**9]), repair=True) as sidecar:
        for message in sent:
            sidecar.take(message.SerializeToString())
            sidecar.advance(draw.choice([0, 1, 3]), survey=draw.random() < 0.3)
        sidecar.advance(10, survey=True)
        report = sidecar.pipeline.report
        assert report.page_maker()()
        assert headline_of(report.findings()).summary
        json.dumps(data.clocks_report(report.findings().survey), allow_nan=False)
        assert sidecar.total("causal_spans_unanalysed_total") == 0, caplog.text
        assert sidecar.total("causal_violations_total") > 0
    assert numbers_of(sidecar.spans) == numbers_of(spans_of(*sent))
    assert "Could not" not in caplog.text


@pytest.mark.parametrize("seed", SEEDS)
def test_every_command_reads_it(seed, tmp_path):
    sent, source, target = messages(seed), tmp_path / "in", str(tmp_path / "out")
    source.write_bytes(b"".join(message.SerializeToString() for message in sent))
    for words in (["check", "--html", target], ["check", "--format=json"], ["stragglers"]):
        result = CliRunner().invoke(commands, [*words, str(source)], standalone_mode=False)
        is_a_refusal = words == ["stragglers"] and isinstance(result.exception, InputError)
        if result.exception and not is_a_refusal:
            raise result.exception
    assert numbers_of(spans_of(*otel_causal.repair(source))) == numbers_of(spans_of(*sent))


@pytest.mark.timeout(180 + len(SEEDS))
def test_every_exporter_gets_all_of_it(tmp_path):
    """Also as any encoder may write it, and with text that is not UTF-8."""
    sent = [message.SerializeToString() for seed in SEEDS for message in messages(seed)]
    sent = [one.replace("é".encode() * 300, b"\xe9" * 600) for one in sent]
    sent += [Requests(random.Random(seed), 0.5).request(20) for seed in SEEDS]
    with GrpcBackend() as over_grpc, HttpBackend() as over_http, HttpBackend() as as_json:
        urls = over_grpc.url, over_http.url, f"j={as_json.url}", f"file:{tmp_path}/out", "console"
        flags = (
            "--export-option=j.protocol=http/json",
            "--repair",
            "--hold=200ms",
            "--max-file=9GiB",
        )
        with Sidecar(*(f"--export={url}" for url in urls), *flags) as sidecar:
            assert all(sidecar.post(one).ok for one in sent)
            accepted = sidecar.total("causal_spans_received_total")
            assert sidecar.total("causal_faults_total") == 0
            assert sidecar.stop() == 0
    for texts in (as_json.received["traces"], (tmp_path / "out").read_bytes().splitlines()):
        requests = (from_json("traces", json.loads(text)) for text in texts)
        assert len(spans_of(*map(ExportTraceServiceRequest.FromString, requests))) == accepted
    for backend in (over_grpc, over_http):
        assert sum(map(count_records, backend.received["traces"])) == accepted > 100
