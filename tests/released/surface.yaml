# What releases have offered. record.py adds to it; never remove or rename an entry.

JSON keys:
  /clocks: [caveats, clocks, 'clocks[].basis', 'clocks[].drift_ppm', 'clocks[].explanation',
    'clocks[].id', 'clocks[].max_ns', 'clocks[].min_ns', 'clocks[].offset_ns', 'clocks[].reference',
    'clocks[].steps', 'clocks[].steps[].at_ns', 'clocks[].steps[].by_ns', 'clocks[].verdict',
    contradictions, hops, 'hops[].cause_clock', 'hops[].clock', 'hops[].edges', 'hops[].margin_ns',
    'hops[].violations', summary]
  check: [caveats, clocks, 'clocks[].basis', 'clocks[].drift_ppm', 'clocks[].explanation',
    'clocks[].id', 'clocks[].max_ns', 'clocks[].min_ns', 'clocks[].offset_ns', 'clocks[].reference',
    'clocks[].steps', 'clocks[].steps[].at_ns', 'clocks[].steps[].by_ns', 'clocks[].verdict',
    contradictions, cross_clock_edges, edges, hops, 'hops[].cause_clock', 'hops[].clock',
    'hops[].edges', 'hops[].margin_ns', 'hops[].violations', spans, summary, traces,
    unresolved_edges, violations, 'violations[].by_ns', 'violations[].cause_clock',
    'violations[].cause_span_id', 'violations[].class', 'violations[].clock', 'violations[].rule',
    'violations[].span_id', 'violations[].trace_id']
  feasibility: [budget_words, delay_ns, epoch_ns, fits, max_words, mean_entries, mean_words,
    p99_words, processes, rate, skew_ns, too_large_share]
  replay: [caveats, order, 'order[].kind', 'order[].name', 'order[].process', 'order[].service',
    'order[].span_id', 'order[].time_ns', 'order[].trace_id']
  replay --ask: [caveats, relation, steps, 'steps[].after', 'steps[].after.kind',
    'steps[].after.name', 'steps[].after.process', 'steps[].after.service', 'steps[].after.span_id',
    'steps[].after.time_ns', 'steps[].after.trace_id', 'steps[].before', 'steps[].before.kind',
    'steps[].before.name', 'steps[].before.process', 'steps[].before.service',
    'steps[].before.span_id', 'steps[].before.time_ns', 'steps[].before.trace_id', 'steps[].reason']
  replay --before: [caveats, counterexample, 'counterexample[].kind', 'counterexample[].name',
    'counterexample[].process', 'counterexample[].service', 'counterexample[].span_id',
    'counterexample[].time_ns', 'counterexample[].trace_id', status, witnesses, 'witnesses[].kind',
    'witnesses[].name', 'witnesses[].process', 'witnesses[].service', 'witnesses[].span_id',
    'witnesses[].time_ns', 'witnesses[].trace_id']
  replay --count: [cap, caveats, count]
  replay --list: [caveats, complete, orders, 'orders[][].kind', 'orders[][].name',
    'orders[][].process', 'orders[][].service', 'orders[][].span_id', 'orders[][].time_ns',
    'orders[][].trace_id']
  replay --never-overlap: [caveats, counterexample, 'counterexample[].kind',
    'counterexample[].name', 'counterexample[].process', 'counterexample[].service',
    'counterexample[].span_id', 'counterexample[].time_ns', 'counterexample[].trace_id', status,
    witnesses, 'witnesses[].kind', 'witnesses[].name', 'witnesses[].process', 'witnesses[].service',
    'witnesses[].span_id', 'witnesses[].time_ns', 'witnesses[].trace_id']
  stragglers: [baseline_step_ns, caveats, job, matched, ranks, 'ranks[].caused_wait_ns',
    'ranks[].clock_proven', 'ranks[].clock_verdict', 'ranks[].host', 'ranks[].late_steps',
    'ranks[].offset_ns', 'ranks[].persistent', 'ranks[].rank', 'ranks[].verdict', shared,
    'shared[].counters', 'shared[].counters[].before', 'shared[].counters[].during',
    'shared[].counters[].moved', 'shared[].counters[].query', 'shared[].counters[].title',
    'shared[].kind', 'shared[].labels', 'shared[].labels.host', 'shared[].labels.switch',
    'shared[].of', slow_groups, 'slow_groups[].group', 'slow_groups[].transfer_ns',
    'slow_groups[].usual_ns', stalled_groups, step_ns, steps, summary, wait_ratio, waste,
    waste.cost, waste.cost_per_hour, waste.gpu_hours]

Python names:
  event: [kind, name, process, service, span_id, time_ns, trace_id]
  history: [always_before, caveats, check, count, event, events, never_overlap, order, orders,
    relation, walk]
  otel_causal: [__version__, causal_span, collective, context_from_bytes, context_to_bytes,
    instrument, uninstrument]
  otel_causal.replay: [InputError, load]
  relation: [order, steps]
  result: [counterexample, status, witnesses]
  state: [done, open]
  step: [after, before, reason]
  walk: [back, done, frontier, take]

Python parameters:
  history.always_before: [first, first at 0, second, second at 1]
  history.check: [cap, cap at 1, cap=100000, predicate, predicate at 0]
  history.count: [cap, cap at 0, cap=10000]
  history.event: [selector, selector at 0]
  history.never_overlap: [selector, selector at 0]
  history.order: [seed, seed at 0, seed=None]
  history.relation: [first, first at 0, second, second at 1]
  otel_causal.causal_span: [attributes, attributes=None, kind, kind=SpanKind.INTERNAL, name,
    name at 0, name=None]
  otel_causal.collective: [completes, completes=True, dense, dense=False, group, group=world, job,
    job=None, operation, operation at 0, rank, rank=None, root, root=None, sequence, sequence=None,
    step, step=None, world_size, world_size=None]
  otel_causal.context_from_bytes: [data, data at 0]
  otel_causal.context_to_bytes: [context, context at 0, context=None]
  otel_causal.instrument: [clock, clock=None, replay_epoch, replay_epoch=None, replay_process,
    replay_process=None, replay_skew, replay_skew=None, send_stamps, send_stamps=None,
    tracer_provider, tracer_provider at 0, tracer_provider=None, trust_incoming,
    trust_incoming=None]
  otel_causal.replay.load: ['*paths', ignore_times, ignore_times=False, order_by, order_by=None,
    per, per=None, since_ns, since_ns=None, trace, trace=None, until_ns, until_ns=None]
  walk.take: [event, event at 0]

attributes:
  add-on: [causal.clock, causal.collective.completes, causal.collective.dense,
    causal.collective.group, causal.collective.job, causal.collective.operation,
    causal.collective.rank, causal.collective.root, causal.collective.sequence,
    causal.collective.step, causal.collective.world_size, causal.hlc.end, causal.hlc.start,
    causal.host, causal.received, causal.received_at, causal.replay.end, causal.replay.fault,
    causal.replay.start]
  repair: [causal.shift_ns, causal.violation, causal.violation.by_ns, causal.violation.cause_clock,
    causal.violation.cause_span_id, causal.violation.class]
  serve: [causal.order, causal.shift_ns, causal.violation, causal.violation.by_ns,
    causal.violation.cause_clock, causal.violation.cause_span_id, causal.violation.class,
    causal.violation.effect_span_id]
  tracestate: [causal, causal-replay]

defaults:
  check: [--format text, --max-clocks 10000, --max-shift 1h, --slow-percent 3, --threshold 1ms]
  feasibility: [--budget 4, --delay 8us, --format text]
  repair: [--max-clocks 10000, --max-shift 1h, --slow-percent 3, --threshold 1ms]
  replay: ['--cap 20, 10000', --format text, --max-clocks 10000, --max-shift 1h, --slow-percent 3,
    --threshold 1ms]
  serve: [--drain 25s, --export console, '--grpc 127.0.0.1:4317', --hold 10s,
    '--http 127.0.0.1:4318', --max-clocks 10000, --max-memory 256MiB,
    --max-request 64MiB, --max-series 1000, --max-shift 1h, --max-spool 1GiB,
    '--metrics 127.0.0.1:9464', --remember 5m, --slow-percent 3, --threshold 1ms]
  stragglers: [--format text, --max-clocks 10000, --max-shift 1h, --slow-percent 3, --threshold 1ms]

exit statuses:
  check: [0 if clean, 1 if skewed, 2 if no file]
  feasibility: [0 if fits, 1 if over budget, 2 if no load]
  repair: [0 if repaired, 1 if violations left, 2 if no file]
  replay: [0 if clean, 2 if no file]
  replay --ask: [0 if ordered]
  replay --before: [1 if broken]
  replay --count: [0 if clean]
  replay --list: [0 if clean]
  replay --never-overlap: [0 if holds, 1 if broken]
  serve: [0 if drained, 1 if spans are left, 2 if a bad setting]
  stragglers: [0 if healthy, 1 if faulty, 2 if no job]

flags:
  check: [--backdated, --config, --format, --help, --html, --max-clocks, --max-shift, --reference,
    --resolution, --since, --slow-percent, --threshold, --until, -h is --help]
  feasibility: [--budget, --delay, --epoch, --format, --help, --processes, --rate, --skew,
    -h is --help]
  otel-causal: [--help, --version, -h is --help]
  repair: [--backdated, --config, --help, --max-clocks, --max-shift, --output, --reference,
    --resolution, --slow-percent, --threshold, --undo, -h is --help, -o is --output]
  replay: [--ask, --backdated, --before, --cap, --config, --count, --format, --help, --html,
    --ignore-times, --list, --max-clocks, --max-shift, --never-overlap, --order-by, --per,
    --reference, --resolution, --seed, --since, --slow-percent, --step, --threshold, --trace,
    --until, -h is --help]
  serve: [--backdated, --config, --drain, --export, --grpc, --help, --hold, --http, --kafka,
    --kafka-option, --max-clocks, --max-file, --max-memory, --max-request, --max-series,
    --max-shift, --max-spool, --metrics, --no-repair, --reference, --remember, --repair,
    --resolution, --slow-percent, --spool, --threshold, --tls-cert, --tls-client-ca, --tls-key,
    --token-file, -h is --help]
  stragglers: [--align, --backdated, --config, --counter, --counter-label, --format, --help, --html,
    --job, --max-clocks, --max-shift, --price, --prometheus, --reference, --resolution, --since,
    --slow-percent, --threshold, --topology, --until, -h is --help]

metrics:
  causal_bad_requests_total: [(counter), reason]
  causal_bad_stamps_total: [(counter)]
  causal_clock_drift_ratio: [(gauge), clock]
  causal_clock_offset_max_seconds: [(gauge), clock, reference]
  causal_clock_offset_min_seconds: [(gauge), clock, reference]
  causal_clock_offset_seconds: [(gauge), clock, reference]
  causal_clock_verdict: [(gauge), clock, verdict]
  causal_edges_total: [(counter), scope, service]
  causal_health: [(gauge)]
  causal_hlc_lead_seconds: [(gauge), clock]
  causal_hop_edges_total: [(counter), cause_clock, clock]
  causal_hop_violations_total: [(counter), cause_clock, clock]
  causal_job_matched: [(gauge), job_name]
  causal_job_step_baseline_seconds: [(gauge), job_name]
  causal_job_step_seconds: [(gauge), job_name]
  causal_job_wait_ratio: [(gauge), job_name]
  causal_kafka_messages_skipped_total: [(counter)]
  causal_kafka_partitions: [(gauge)]
  causal_margin_seconds: [(gauge), cause_clock, clock]
  causal_passthrough_rejected_total: [(counter), exporter, signal]
  causal_queue_bytes: [(gauge), exporter]
  causal_rank_caused_wait_ratio: [(gauge), host, job_name, rank]
  causal_repairs_total: [(counter), outcome]
  causal_slow_group: [(gauge), group, job_name]
  causal_spans_exported_total: [(counter), exporter]
  causal_spans_late_total: [(counter)]
  causal_spans_received_total: [(counter)]
  causal_spans_refused_total: [(counter), reason]
  causal_spans_rejected_total: [(counter), exporter]
  causal_spans_unanalysed_total: [(counter), reason]
  causal_spool_bytes: [(gauge)]
  causal_spool_damaged_files: [(gauge)]
  causal_straggler: [(gauge), host, job_name, kind, rank]
  causal_unnamed_spans_total: [(counter), service]
  causal_unresolved_edges_total: [(counter)]
  causal_unresolved_links_total: [(counter)]
  causal_violation_seconds_bucket: [(histogram), le]
  causal_violation_seconds_count: [(histogram)]
  causal_violation_seconds_sum: [(histogram)]
  causal_violations_total: [(counter), class, rule, service]

routes:
  --http: [POST /v1/logs 200, POST /v1/metrics 200, POST /v1/traces 200]
  --metrics: [GET / 200, GET /clocks 200, GET /healthz 200, GET /metrics 200, GET /readyz 200]

settings:
  YAML keys: [backdated, drain, export, grpc, hold, http, kafka, kafka-option, kafka_option,
    max-clocks, max-file, max-memory, max-request, max-series, max-shift, max-spool, max_clocks,
    max_file, max_memory, max_request, max_series, max_shift, max_spool, metrics, reference,
    remember, repair, resolution, slow-percent, slow_percent, spool, threshold, tls-cert,
    tls-client-ca, tls-key, tls_cert, tls_client_ca, tls_key, token, token-file, token_file]
  add-on: [OTEL_CAUSAL_CLOCK, OTEL_CAUSAL_REPLAY_EPOCH, OTEL_CAUSAL_REPLAY_PROCESS,
    OTEL_CAUSAL_REPLAY_SKEW, OTEL_CAUSAL_SEND_STAMPS, OTEL_CAUSAL_TRUST_INCOMING]
  variables: [OTEL_CAUSAL_BACKDATED, OTEL_CAUSAL_DRAIN, OTEL_CAUSAL_EXPORT, OTEL_CAUSAL_GRPC,
    OTEL_CAUSAL_HOLD, OTEL_CAUSAL_HTTP, OTEL_CAUSAL_KAFKA, OTEL_CAUSAL_KAFKA_OPTION,
    OTEL_CAUSAL_MAX_CLOCKS, OTEL_CAUSAL_MAX_FILE, OTEL_CAUSAL_MAX_MEMORY, OTEL_CAUSAL_MAX_REQUEST,
    OTEL_CAUSAL_MAX_SERIES, OTEL_CAUSAL_MAX_SHIFT, OTEL_CAUSAL_MAX_SPOOL, OTEL_CAUSAL_METRICS,
    OTEL_CAUSAL_REFERENCE, OTEL_CAUSAL_REMEMBER, OTEL_CAUSAL_REPAIR, OTEL_CAUSAL_RESOLUTION,
    OTEL_CAUSAL_SLOW_PERCENT, OTEL_CAUSAL_SPOOL, OTEL_CAUSAL_THRESHOLD, OTEL_CAUSAL_TLS_CERT,
    OTEL_CAUSAL_TLS_CLIENT_CA, OTEL_CAUSAL_TLS_KEY, OTEL_CAUSAL_TOKEN, OTEL_CAUSAL_TOKEN_FILE]
