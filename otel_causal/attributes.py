"""Every name that otel-causal writes into a trace, and the ones that name a clock."""

TRACESTATE_KEY = "causal"
REPLAY_TRACESTATE_KEY = "causal-replay"

# Set by the SDK add-on.
HLC_START = "causal.hlc.start"
HLC_END = "causal.hlc.end"
CLOCK = "causal.clock"
HOST = "causal.host"
ALIAS = "causal.alias"
RECEIVED = "causal.received"
RECEIVED_AT = "causal.received_at"

# Set by the SDK add-on when the replay clock is on.
REPLAY_START = "causal.replay.start"
REPLAY_END = "causal.replay.end"
REPLAY_FAULT = "causal.replay.fault"

# The values of `causal.replay.fault`.
TOO_LARGE = "too-large"
INDEX_CLASH = "index-clash"
MIXED_PARAMETERS = "mixed-parameters"
SKEW_EXCEEDED = "skew-exceeded"

# Set by `otel_causal.collective`, or by any instrumentation.
COLLECTIVE_JOB = "causal.collective.job"
COLLECTIVE_GROUP = "causal.collective.group"
COLLECTIVE_OPERATION = "causal.collective.operation"
COLLECTIVE_SEQUENCE = "causal.collective.sequence"
COLLECTIVE_RANK = "causal.collective.rank"
COLLECTIVE_WORLD_SIZE = "causal.collective.world_size"
COLLECTIVE_COMPLETES = "causal.collective.completes"
COLLECTIVE_ROOT = "causal.collective.root"
COLLECTIVE_DENSE = "causal.collective.dense"
COLLECTIVE_STEP = "causal.collective.step"
COLLECTIVE_PEER = "causal.collective.peer"
COLLECTIVE_BLOCKED_NS = "causal.collective.blocked_ns"
COLLECTIVE_PENDING = "causal.collective.pending"
RECORDER = "causal.recorder"  # a rank's report from PyTorch's Flight Recorder, as JSON
SEND, RECV = "send", "recv"  # the operations that have a peer

# Set by the processor.
VIOLATION = "causal.violation"
VIOLATION_CLASS = "causal.violation.class"
VIOLATION_BY_NS = "causal.violation.by_ns"
VIOLATION_CAUSE_SPAN_ID = "causal.violation.cause_span_id"
VIOLATION_CAUSE_CLOCK = "causal.violation.cause_clock"
VIOLATION_BLAMED_CLOCK = "causal.violation.blamed_clock"
VIOLATION_EFFECT_SPAN_ID = "causal.violation.effect_span_id"
ORDER = "causal.order"

# Set by repair.
SHIFT_NS = "causal.shift_ns"
NOTE = "causal.note"  # for a person to read, in a backend's UI
NOTE_OPENING = "otel-causal "  # by which a note is known among Jaeger's warnings

# Resource attributes that name a clock ahead of `causal.host`, best first.
MACHINE_KEYS = (CLOCK, "k8s.node.name", "host.name", "hostname")

# The SDK add-on's environment variables, which `serve` may see in the same pod.
SDK_VARIABLES = frozenset(
    {
        "OTEL_CAUSAL_CLOCK",
        "OTEL_CAUSAL_TRUST_INCOMING",
        "OTEL_CAUSAL_SEND_STAMPS",
        "OTEL_CAUSAL_MARK_COLLECTIVES",
        "OTEL_CAUSAL_REPLAY_SKEW",
        "OTEL_CAUSAL_REPLAY_EPOCH",
        "OTEL_CAUSAL_REPLAY_PROCESS",
    }
)
