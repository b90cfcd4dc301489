"""What the real SDK's console exporter prints, in the logs that people have."""

import io
import json
from itertools import chain, zip_longest

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_causal
from otel_causal.basics import MS
from tests.support.spans import START, attributes_of, spans_of

AT = START // 10**6 * 10**6 + 250_000
MEMORY = InMemorySpanExporter()


def printed(host, name, **fields):
    out, provider = io.StringIO(), TracerProvider(resource=Resource.create({"host.name": host}))
    for exporter in (ConsoleSpanExporter(out=out), MEMORY):
        provider.add_span_processor(SimpleSpanProcessor(exporter))
    span = provider.get_tracer("test").start_span(name, **fields)
    span.add_event("began", {"list": [1, 2]}, AT)
    span.set_status(trace.StatusCode.ERROR, "no {")
    span.end(AT + 9 * MS)
    return span, out.getvalue()


STATE, TEXT = trace.TraceState([("vendor", "it's:{1}"), ("b", "2")]), 'café {"\n}'
REMOTE = trace.SpanContext(1, 2, True, trace.TraceFlags(1), STATE)
CALLER, ONE = printed(
    "a",
    "call",
    kind=trace.SpanKind.CLIENT,
    start_time=AT + 5 * MS,
    context=trace.set_span_in_context(trace.NonRecordingSpan(REMOTE)),
)
_, TWO = printed(
    "b",
    "work",
    kind=trace.SpanKind.SERVER,
    start_time=AT,
    attributes={"text": TEXT, "n": 1.5},
    context=trace.set_span_in_context(CALLER),
    links=[trace.Link(REMOTE, {"why": True})],
)
NOISE = """\
[2026-03-01 14:05:00] INFO in app: starting {
 * Running on http://127.0.0.1:5000
{"level": "info", "traceId": "1", "id": 7}
Traceback (most recent call last):
  File "app.py", line 3, in <module>
{'not': 'json'}
{
    "metrics": [1]
}
"""


def prefixed(prefix, text):
    return [prefix + line for line in text.splitlines(keepends=True)]


LOGS = {
    "alone": ONE + TWO,
    "among other lines": NOISE + ONE + NOISE + TWO + NOISE,
    "after a NUL": "\n".join(["starting \0", ONE, TWO]),
    "after a blank line": "\n" + ONE + TWO,
    "far down": "[INFO] starting\n" * 9000 + ONE + TWO,
    "after JSON logs": '{"level": "info"}\n' * 9000 + ONE + TWO,
    "with a line in its midst": ONE.replace("\n", "\nWARNING retrying\n", 3) + TWO,
    "after a prompt": "Name? " + ONE + TWO,
    "one a line": "".join(f"INFO {json.dumps(json.loads(text))}\n" for text in (ONE, TWO)),
    "in a list": json.dumps([json.loads(ONE), json.loads(TWO)], indent=2),
    "from Windows": (NOISE + ONE + TWO).replace("\n", "\r\n").encode("utf-16"),
    "from kubectl": "".join(prefixed("[pod/a/app] 2026-03-01T14:05:00.1Z ", NOISE + ONE + TWO)),
    "from journalctl": "".join(prefixed("Mar 01 14:05:00 web-1 app[71]: ", NOISE + ONE + TWO)),
    "from Compose": "".join(
        chain(
            *zip_longest(
                prefixed("\x1b[36mweb-1  | \x1b[0m", ONE), prefixed("db-1   | ", TWO), fillvalue=""
            )
        )
    ),
}


def write(path, log):
    path.write_bytes(log if isinstance(log, bytes) else log.encode())
    return path


def facts(request):
    return {
        span.name: (
            (span.trace_id, span.span_id, span.parent_span_id, span.kind, span.trace_state),
            (span.start_time_unix_nano, span.end_time_unix_nano, span.status, list(span.events)),
            attributes_of(span),
            [(link.trace_id, link.span_id, list(link.attributes)) for link in span.links],
        )
        for span in spans_of(*otel_causal.repair(request, undo=True))
    }


@pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)
def test_a_log_reads_as_the_spans_that_were_printed(tmp_path, log):
    sent = encode_spans(MEMORY.get_finished_spans())
    for span in spans_of(sent):
        span.trace_state = STATE.to_header()
    assert facts(write(tmp_path / "log", log)) == facts(sent)
    assert otel_causal.check(tmp_path / "log") == otel_causal.check(sent)


@pytest.mark.parametrize("log", [ONE[200:] + TWO, TWO + ONE[:-200], ONE[:300] + "\n" + TWO])
def test_a_span_that_the_log_cuts_short_is_counted(tmp_path, log):
    report = otel_causal.check(write(tmp_path / "log", log))
    assert report.spans == 1
    assert "Not judged: 1 span that the log cuts short" in " ".join(report.caveats)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (NOISE * 2000, "not in a known format"),
        (
            NOISE + ONE.replace('"start_time": "', '"start_time": "x'),
            "line 10: start_time: expected",
        ),
        (ONE.replace('"span_id": "0x', '"span_id": "z'), "line 1: context: span_id: expected"),
    ],
    ids=range(3),
)
def test_a_log_that_cannot_be_used_is_refused(tmp_path, log, cause):
    with pytest.raises(otel_causal.InputError, match=cause):
        otel_causal.check(write(tmp_path / "log", log))
