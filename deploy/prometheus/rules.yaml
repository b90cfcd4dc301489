# Replicas within a job are summed. Jobs are not: chained instances count a violation again.
# Browsers and phones are in no hop or clock metric, so no rule here can see their clocks.
groups:
  - name: otel-causal-clocks
    rules:
      - record: job_hop:causal_hop_violations:rate5m
        expr: sum by (job, cause_clock, clock) (rate(causal_hop_violations_total[5m]))
      - record: job_hop:causal_hop_edges:rate5m
        expr: sum by (job, cause_clock, clock) (rate(causal_hop_edges_total[5m]))
      - record: job_hop:causal_hop_violations_per_edge:ratio_rate5m
        expr: job_hop:causal_hop_violations:rate5m / job_hop:causal_hop_edges:rate5m
      - record: job_hop:causal_margin_seconds:min
        expr: min by (job, cause_clock, clock) (causal_margin_seconds)
      - record: job_hop:causal_margin_seconds:past_median
        expr: quantile_over_time(0.5, job_hop:causal_margin_seconds:min[6h] offset 30m)

      - record: job_hop:causal_hop_unexplained_violations:rate5m
        expr: sum by (job, cause_clock, clock) (rate(causal_hop_unexplained_violations_total[5m]))
      # Over all jobs, since there is one machine to mend. A clock that flaps stays in it.
      - record: clock:causal_clock_at_fault:max
        expr: |
          max by (clock) (causal_clock_at_fault == 1 or max_over_time(causal_clock_at_fault[30s]) == 1)

      - alert: CausalClockWrong
        expr: clock:causal_clock_at_fault:max
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The clock of {{ $labels.clock }} is wrong, and puts effects before their causes.
          runbook: deploy/runbooks.md#causalclockwrong

      - alert: CausalViolationRateHigh
        # `unless`, because past --max-series a hop may have violations and no count of edges.
        # A sidecar may only suspect the clock that its gateway blames, and that pages already.
        expr: |
          job_hop:causal_hop_unexplained_violations:rate5m > 0
          unless job_hop:causal_hop_unexplained_violations:rate5m / job_hop:causal_hop_edges:rate5m <= 0.01
          unless on (clock) clock:causal_clock_at_fault:max
          unless on (cause_clock) label_replace(clock:causal_clock_at_fault:max, "cause_clock", "$1", "clock", "(.*)")
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Effects on {{ $labels.clock }} precede their causes on {{ $labels.cause_clock }}.
          runbook: deploy/runbooks.md#causalviolationratehigh

      - alert: CausalClockOff
        expr: |
          avg by (job, clock) (
            causal_clock_offset_seconds
            and on (job, instance, clock) causal_clock_verdict{verdict=~"ahead|behind"}
          )
          unless on (clock) clock:causal_clock_at_fault:max
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ $labels.clock }} is off by {{ $value | humanizeDuration }}.
          runbook: deploy/runbooks.md#causalclockoff

      - alert: CausalClocksDisagree
        # Only probes can show this with no violation, so one alert speaks for all the suspects.
        expr: |
          count by (job) (max by (job, clock) (causal_clock_verdict{verdict="suspect"}))
          unless on (job) job_hop:causal_hop_unexplained_violations:rate5m > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} clocks disagree, and nothing shows which is wrong."
          runbook: deploy/runbooks.md#causalclocksdisagree

      - alert: CausalMarginCollapsed
        # It has lost three quarters, and over 1 ms. A hop that pages already needs no warning.
        expr: |
          job_hop:causal_margin_seconds:min < job_hop:causal_margin_seconds:past_median / 4
          and job_hop:causal_margin_seconds:past_median - job_hop:causal_margin_seconds:min > 0.001
          unless job_hop:causal_hop_violations_per_edge:ratio_rate5m > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The margin from {{ $labels.cause_clock }} to {{ $labels.clock }} fell to {{ $value | humanizeDuration }}.
          runbook: deploy/runbooks.md#causalmargincollapsed

      - alert: CausalNothingToJudge
        # Probes' exchanges of times give verdicts with no edge.
        expr: |
          sum by (job) (rate(causal_spans_received_total[5m])) > 0
          unless on (job) causal_health
          unless on (job) causal_clock_verdict{verdict!="unknown"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Spans arrive, but no edge joins two named clocks.
          runbook: deploy/runbooks.md#causalnothingtojudge

      - alert: CausalNothingWatched
        expr: causal_backend_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its backend, so no trace is being watched."
          runbook: deploy/runbooks.md#causalnothingwatched

      - alert: CausalBackendEmpty
        expr: causal_backend_up == 1 and rate(causal_spans_received_total[5m]) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} finds no new trace in its backend."
          runbook: deploy/runbooks.md#causalbackendempty

      - alert: CausalProbeLost
        expr: max by (job, clock, state) (causal_probe_lost)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ $labels.clock }} is not measured, since its probe is {{ $labels.state }}.
          runbook: deploy/runbooks.md#causalprobelost

      - alert: CausalPrometheusUnread
        expr: causal_prometheus_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read what the time services claim."
          runbook: deploy/runbooks.md#causalprometheusunread

  - name: otel-causal-stragglers
    rules:
      - alert: CausalStraggler
        expr: max by (job, job_name, rank, host) (causal_straggler{kind="slow"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Rank {{ $labels.rank }} on {{ $labels.host }} holds up {{ $labels.job_name }}.
          runbook: deploy/runbooks.md#causalstraggler

      - alert: CausalSlowGroup
        expr: max by (job, job_name, group) (causal_slow_group) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Transfers in group {{ $labels.group }} of {{ $labels.job_name }} are slow.
          runbook: deploy/runbooks.md#causalslowgroup

      - alert: CausalRankAbsent
        # A job that has stopped sends no more spans, so the gauge may not last.
        # Ranks that still wait may be waiting for a checkpoint, so they get five minutes.
        expr: |
          max by (job, job_name, rank, host) (causal_straggler{kind="absent"}) == 1
          unless on (job, job_name) causal_job_waiting_seconds < 300
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: Rank {{ $labels.rank }} of {{ $labels.job_name }} never arrived at a collective.
          runbook: deploy/runbooks.md#causalrankabsent

      - alert: CausalStepTimeHigh
        expr: max by (job, job_name) (causal_job_step_seconds / (causal_job_step_baseline_seconds > 0)) > 1.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Steps of {{ $labels.job_name }} take {{ $value | printf "%.1f" }} times their baseline.
          runbook: deploy/runbooks.md#causalsteptimehigh

  - name: otel-causal-delivery
    rules:
      - alert: CausalSpansRefused
        expr: |
          sum by (job, instance, reason) (
            rate(causal_spans_refused_total{reason=~"memory|spool|exporter"}[5m])
          ) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses spans, because of its {{ $labels.reason }}."
          runbook: deploy/runbooks.md#causalspansrefused

      - alert: CausalExportStalled
        expr: |
          min_over_time(causal_queue_bytes[5m]) > 0 and rate(causal_spans_exported_total[5m]) == 0
          unless max_over_time(causal_parked_spans[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} delivers nothing to {{ $labels.exporter }}."
          runbook: deploy/runbooks.md#causalexportstalled

      - alert: CausalSpansParked
        expr: max by (job, exporter) (max_over_time(causal_parked_spans[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.exporter }} declines spans, which wait for it. Check its key and its URL."
          runbook: deploy/runbooks.md#causalspansparked

      - alert: CausalExporterFailing
        expr: max by (job, exporter, signal) (causal_exporter_failing{signal!="traces"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.exporter }} fails to take {{ $labels.signal }}, which wait for it."
          runbook: deploy/runbooks.md#causalexporterfailing

      - alert: CausalRequestsRefused
        # Senders do not retry these.
        expr: |
          sum by (job, reason) (
            rate(causal_bad_requests_total{reason=~"unread|too_large|undecodable"}[5m])
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A sender keeps losing its requests, which are {{ $labels.reason }}.
          runbook: deploy/runbooks.md#causalrequestsrefused

      - alert: CausalSpansRejected
        expr: sum by (job, exporter) (rate(causal_spans_rejected_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.exporter }} refused spans for good."
          runbook: deploy/runbooks.md#causalspansrejected

      - alert: CausalSpoolDamaged
        expr: causal_spool_damaged_files > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has set a damaged spool aside."
          runbook: deploy/runbooks.md#causalspooldamaged

      - alert: CausalSpoolStranded
        expr: causal_spool_stranded_bytes > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps requests for {{ $labels.exporter }}, which is gone."
          runbook: deploy/runbooks.md#causalspoolstranded

      - alert: CausalDown
        # An instance that does not answer; a job whose targets have all gone; no job at all.
        expr: |
          up{job=~"otel-causal.*"} == 0
          or (group by (job) (last_over_time(up{job=~"otel-causal.*"}[1h])) unless on (job) up)
          or on () absent(up{job=~"otel-causal.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot reach {{ or $labels.instance $labels.job "otel-causal" }}.
          runbook: deploy/runbooks.md#causaldown
