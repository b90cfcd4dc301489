"""Valid OTLP that no sane instrumentation would write."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal import attributes as names
from otel_causal.basics import MS
from otel_causal.clocks.stamp import Stamp
from tests.support.spans import START, spans_of

TIMES = [0, 1, 946_684_800 * 10**9, 2**62 - 1, 2**62, 2**63 - 1, 2**63, 2**64 - 1]
NUMBERS = [0, 1, 2, 3, -1, 2**16, 2**31, 2**62, 2**63 - 1, -(2**63), START]
TEXTS = ["", " ", "a", "b", "localhost", "a/b", "a#1", "_other", "-", "9" * 30, "-" + "9" * 20]
TEXTS += ["\x1b[2J\n", "\0", '"\\', "é" * 300, "<script>", "²", "٣", "nan", "receive", "webjs"]
TEXTS += ["all_reduce", "broadcast", "reduce", "all_to_all", "x" * 70_000]
OURS = sorted(v for v in vars(names).values() if isinstance(v, str) and v.startswith("causal."))
SPAN_KEYS = [*OURS, "host.name", "messaging.operation", "http.response.status_code", "error", ""]
RESOURCE_KEYS = ["host.name", "host.id", "service.name", "k8s.node.name", "ip", "host.ip"]
RESOURCE_KEYS += ["telemetry.sdk.language", "os.name", "browser.platform", names.CLOCK]
_FIELDS = ["trace_id", "span_id", "parent_span_id", "kind", "trace_state"]
_FIELDS += ["start_time_unix_nano", "end_time_unix_nano"]


class Strange:
    """Ids come from small pools, so that spans share them, loop, and meet earlier requests."""

    def __init__(self, draw):
        self.draw, self._serial = draw, 0
        self._oddness = draw.choice([0.02, 0.1, 0.5])
        self._traces = [draw.randbytes(16) for _ in range(draw.choice([1, 3, 30]))]
        self._ids = [draw.randbytes(8) for _ in range(draw.choice([2, 10, 100]))]
        self._offsets = {host: draw.choice([0, 0, 5, -40, 10**7]) * MS for host in "abcde"}

    def _is_odd(self):
        return self.draw.random() < self._oddness

    def request(self):
        """Each span's `dropped_events_count` is its own number, by which it can be found again."""
        draw, message = self.draw, ExportTraceServiceRequest()
        for _ in range(draw.randint(1, 5)):
            group, host = message.resource_spans.add(), draw.choice("abcde")
            group.resource.attributes.add(key="host.name").value.string_value = host
            self._attributes(group.resource.attributes, RESOURCE_KEYS)
            for _ in range(draw.randint(0, 3)):
                spans = group.scope_spans.add().spans
                for _ in range(draw.choice([0, 1, 3, 20])):
                    self._span(spans.add(), host)
        return message

    def spoiled(self, data):
        """A sound request with a few strange spans, so that clocks are still blamed."""
        draw, message = self.draw, ExportTraceServiceRequest.FromString(data)
        for span in (spans := spans_of(message)):
            span.dropped_events_count = self._serial = self._serial + 1
            if draw.random() < self._oddness / 4:
                other = draw.choice(spans)
                for field in draw.sample(_FIELDS, draw.randint(1, 3)):
                    odd = draw.choice(TIMES) if "time" in field else getattr(span, field)
                    setattr(span, field, draw.choice([odd, getattr(other, field)]))
                self._value(span.attributes.add(key=draw.choice(SPAN_KEYS)).value)
        return message

    def _span(self, span, host):
        draw = self.draw
        self._serial += 1
        span.dropped_events_count, span.name = (
            self._serial,
            draw.choice(TEXTS[:6] if not self._is_odd() else TEXTS),
        )
        span.trace_id, span.span_id = draw.choice(self._traces), draw.choice(self._ids)
        span.parent_span_id = draw.choice([*self._ids, b"", bytes(8), span.span_id])
        span.kind, span.flags = (
            draw.choice([0, 1, 2, 2, 3, 3, 4, 5, 99]),
            draw.choice([0, 0x100, 0x300]),
        )
        span.start_time_unix_nano = start = self._time(START + self._offsets[host])
        span.end_time_unix_nano = self._time(start)
        span.status.code = draw.choice([0, 0, 1, 2, 7])
        span.trace_state = f"causal={self._stamp()}" if draw.random() < 0.2 else ""
        for _ in range(draw.choice([0, 0, 0, 1, 5])):
            span.links.add(
                trace_id=draw.choice([*self._traces, b""]), span_id=draw.choice(self._ids)
            )
            span.events.add(time_unix_nano=self._time(start))
        if draw.random() < 0.2:
            self._collective(span.attributes)
        self._attributes(span.attributes, SPAN_KEYS)

    def _time(self, near):
        later = min(near + self.draw.choice([0, MS, self.draw.randrange(30 * MS)]), 2**64 - 1)
        return self.draw.choice(TIMES) if self._is_odd() else later

    def _stamp(self):
        sent, sender = self._time(START), int.from_bytes(self.draw.choice(self._ids))
        return str(Stamp(self._time(START), sent, sender, self.draw.choice("abz")))

    def _collective(self, attributes):
        texts = {"job": "j", "group": self.draw.choice("gh"), "operation": "all_reduce"}
        for key, text in texts.items():
            attributes.add(key=f"causal.collective.{key}").value.string_value = text
        for key in ("sequence", "rank", "step", "root"):
            attributes.add(key=f"causal.collective.{key}").value.int_value = self.draw.randrange(4)
        attributes.add(key=names.COLLECTIVE_WORLD_SIZE).value.int_value = 4

    def _attributes(self, attributes, keys):
        while self._is_odd():
            self._value(attributes.add(key=self.draw.choice(keys)).value)

    def _value(self, value):
        draw = self.draw
        match draw.randrange(10):
            case 0 | 1:
                value.int_value = draw.choice(NUMBERS)
            case 2:
                value.double_value = draw.choice([0.5, -0.0, 1e308, float("nan"), float("-inf")])
            case 3:
                value.bool_value = draw.random() < 0.5
            case 4:
                value.bytes_value = draw.randbytes(draw.randrange(9))
            case 5:
                value.array_value.values.add(string_value=self._stamp())
                self._value(value.array_value.values.add())
            case 6:
                for _ in range(draw.choice([1, 25])):
                    value = value.kvlist_value.values.add(key=draw.choice(TEXTS[:9])).value
                value.SetInParent()
            case 7 | 8:
                value.string_value = draw.choice(
                    [*TEXTS, self._stamp(), f"{self._time(START):016x}"]
                )


def numbers_of(spans):
    return sorted(span.dropped_events_count for span in spans)
