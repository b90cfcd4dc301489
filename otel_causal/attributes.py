"""Every name that otel-causal writes into a trace, and the ones that name a clock."""

TRACESTATE_KEY = "causal"

# Set by the SDK add-on.
HLC_START = "causal.hlc.start"
HLC_END = "causal.hlc.end"
CLOCK = "causal.clock"
HOST = "causal.host"
RECEIVED = "causal.received"
RECEIVED_AT = "causal.received_at"

# Set by the processor.
VIOLATION = "causal.violation"
VIOLATION_CLASS = "causal.violation.class"
VIOLATION_BY_NS = "causal.violation.by_ns"
VIOLATION_CAUSE_SPAN_ID = "causal.violation.cause_span_id"
VIOLATION_CAUSE_CLOCK = "causal.violation.cause_clock"
VIOLATION_EFFECT_SPAN_ID = "causal.violation.effect_span_id"
ORDER = "causal.order"

# Set by repair.
SHIFT_NS = "causal.shift_ns"

# Resource attributes that name a clock ahead of `causal.host`, best first.
MACHINE_KEYS = (CLOCK, "k8s.node.name", "host.name", "hostname")

# The SDK add-on's environment variables, which `serve` may see in the same pod.
SDK_VARIABLES = frozenset(
    {"OTEL_CAUSAL_CLOCK", "OTEL_CAUSAL_TRUST_INCOMING", "OTEL_CAUSAL_SEND_STAMPS"}
)
