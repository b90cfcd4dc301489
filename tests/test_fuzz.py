"""Seeded mutations of sound input: each is read, or refused with a message, and nothing crashes."""

import gzip
import json
import os
import random
import re
from contextlib import suppress

import pytest
import zstandard
from click.testing import CliRunner

from otel_causal.basics import InputError
from otel_causal.cli import commands
from otel_causal.clocks.stamp import parse_stamp
from otel_causal.spans.encode import count_records
from otel_causal.spans.json_format import to_json
from otel_causal.spans.model import CLIENT, SERVER
from tests.support.spans import Sketch, document, stamp, wire
from tests.support.stepped import Stepped

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
STAMP = stamp("ask", 1)
OWN = {
    "causal.received": [STAMP],
    "causal.received_at": 5,
    "causal.hlc.start": 9,
    "causal.shift_ns": 3,
}
SKETCHES = (
    Sketch("ask", 0, 40, kind=CLIENT, attributes={"http.response.status_code": 200}),
    Sketch("answer", -7, 30, "b", "ask", SERVER, wire={"trace_state": f"causal={STAMP}"}),
    Sketch("next", 3, 4, "c", "answer", links=[("trace", "ask")], attributes=OWN),
)
JAEGER = {
    "traceID": "a",
    "processes": {"p": {"serviceName": "s", "tags": [{"key": "hostname", "value": "h"}]}},
    "spans": [
        {"traceID": "a", "spanID": "b", "processID": "p", "startTime": 17 * 10**14, "duration": 5}
        | {
            "operationName": "x",
            "references": [{"refType": "CHILD_OF", "traceID": "a", "spanID": "c"}],
        }
    ],
}
ZIPKIN = {"traceId": "a", "id": "b", "timestamp": 17 * 10**14, "duration": 5, "kind": "SERVER"}
SAMPLES = {
    "protobuf": wire(*SKETCHES),
    "framed": len(wire(*SKETCHES)).to_bytes(4) + wire(*SKETCHES),
    "json": json.dumps(document(*SKETCHES)).encode(),
    "jaeger": json.dumps({"data": [JAEGER]}).encode(),
    "zipkin": json.dumps(
        [ZIPKIN | {"localEndpoint": {"serviceName": "s"}, "tags": {"a": "b"}}]
    ).encode(),
    "gzip": gzip.compress(wire(*SKETCHES)),
    "zstd": zstandard.compress(wire(*SKETCHES)),
}
VALUES = (
    b"null",
    b"-1",
    b"1e999",
    b'""',
    b"[]",
    b"{}",
    b"true",
    b'"18446744073709551615"',
    b'"\\ud800"',
)


def mutants(data, seed):
    draw = random.Random(seed)
    values = [match.span() for match in re.finditer(rb'(?<=: )("[^"]*"|\d+)', data)]
    for _ in range(ROUNDS):
        if values and draw.random() < 0.7:
            start, end = draw.choice(values)
            yield data[:start] + draw.choice(VALUES) + data[end:]
        else:
            start, size = draw.randrange(len(data)), draw.choice([1, 1, 1, 2, 8])
            yield data[:start] + draw.randbytes(draw.choice([size, size, 0])) + data[start + size :]


def test_a_stamp_is_read_as_written_or_not_at_all():
    for data in mutants(STAMP.encode(), 1):
        text = data.decode("latin-1")
        found = parse_stamp(text)
        assert found is None or str(found).lower() == text.lower()


@pytest.mark.parametrize("name", SAMPLES)
def test_files(tmp_path, name):
    source, target = tmp_path / "in", str(tmp_path / "out")
    for number, data in enumerate(mutants(SAMPLES[name], name)):
        source.write_bytes(data)
        arguments = ["repair", "-o", target] if number % 2 else ["check", "--html", target]
        result = CliRunner().invoke(commands, [*arguments, str(source)], standalone_mode=False)
        if result.exception and not isinstance(result.exception, InputError):
            raise AssertionError(data) from result.exception


def test_requests_are_refused_whole_or_forwarded_whole(caplog):
    accepted = 0
    with Stepped(hold=0, repair=True) as sidecar:
        for data in mutants(SAMPLES["protobuf"], 2):
            with suppress(InputError):
                taken = sidecar.take(data)
                accepted += count_records(data) - taken.bad_ids - taken.corrupt
            sidecar.advance(1, survey=True)
    assert sum(map(count_records, sidecar.batches)) == accepted
    assert all(to_json("traces", data) for data in sidecar.batches)  # a backend could read it
    assert "Could not" not in caplog.text
