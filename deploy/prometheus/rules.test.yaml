# promtool test rules deploy/prometheus/rules.test.yaml
rule_files: [rules.yaml]
tests:
  - name: a hop pages once for all its replicas, and then clears
    interval: 1m
    input_series:
      - {series: 'causal_hop_edges_total{job="g", instance="0", cause_clock="a", clock="b"}', values: 0+1000x40}
      - {series: 'causal_hop_edges_total{job="g", instance="1", cause_clock="a", clock="b"}', values: 0+1000x40}
      - {series: 'causal_hop_unexplained_violations_total{job="g", instance="0", cause_clock="a", clock="b"}', values: 0+50x15 750x25}
      - {series: 'causal_hop_unexplained_violations_total{job="g", instance="1", cause_clock="a", clock="b"}', values: 0+50x15 750x25}
      # A second job's healthy edges must not dilute the first's.
      - {series: 'causal_hop_edges_total{job="s", instance="0", cause_clock="a", clock="b"}', values: 0+90000x40}
      - {series: 'causal_hop_unexplained_violations_total{job="s", instance="0", cause_clock="a", clock="b"}', values: 0x40}
    alert_rule_test:
      - {alertname: CausalViolationRateHigh, eval_time: 4m}
      - alertname: CausalViolationRateHigh
        eval_time: 10m
        exp_alerts: &a_to_b
          - exp_labels: {severity: critical, job: g, cause_clock: a, clock: b}
            exp_annotations:
              summary: Effects on b precede their causes on a.
              runbook: deploy/runbooks.md#causalviolationratehigh
      - {alertname: CausalViolationRateHigh, eval_time: 25m}

  - name: a hop whose edges are counted under _other still pages
    interval: 1m
    input_series:
      - {series: 'causal_hop_unexplained_violations_total{job="g", instance="0", cause_clock="a", clock="b"}', values: 0+50x15}
    alert_rule_test:
      - {alertname: CausalViolationRateHigh, eval_time: 10m, exp_alerts: *a_to_b}

  - name: rare violations, one burst and devices page nobody
    interval: 1m
    input_series:
      - {series: 'causal_hop_edges_total{job="g", instance="0", cause_clock="a", clock="b"}', values: 0+1000x20}
      - {series: 'causal_hop_unexplained_violations_total{job="g", instance="0", cause_clock="a", clock="b"}', values: 0+5x20}
      - {series: 'causal_hop_edges_total{job="g", instance="0", cause_clock="a", clock="c"}', values: 0+1000x20}
      - {series: 'causal_hop_unexplained_violations_total{job="g", instance="0", cause_clock="a", clock="c"}', values: 0x5 900x15}
      - {series: 'causal_violations_total{job="g", instance="0", class="device"}', values: 0+900x20}
    alert_rule_test:
      - {alertname: CausalViolationRateHigh, eval_time: 10m}
      - {alertname: CausalViolationRateHigh, eval_time: 11m}

  - name: wander under the threshold pages nobody, however many violations it makes
    interval: 1m
    input_series:
      - {series: 'causal_hop_edges_total{job="g", instance="0", cause_clock="a", clock="b"}', values: 0+1000x20}
      - {series: 'causal_hop_violations_total{job="g", instance="0", cause_clock="a", clock="b"}', values: 0+400x20}
      - {series: 'causal_hop_unexplained_violations_total{job="g", instance="0", cause_clock="a", clock="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: CausalViolationRateHigh, eval_time: 15m}
      - {alertname: CausalClockWrong, eval_time: 15m}

  - name: a wrong machine pages once under its own name, whoever else sees it, and then clears
    interval: 1m
    input_series:
      - {series: 'causal_clock_at_fault{job="g", instance="0", clock="b"}', values: 1x12 stale}
      - {series: 'causal_clock_at_fault{job="g", instance="1", clock="b"}', values: 1x12 stale}
      - {series: 'causal_clock_at_fault{job="s", instance="0", clock="b"}', values: 1x12 stale}
      - {series: 'causal_clock_at_fault{job="g", instance="0", clock="harmless"}', values: 0x20}
      - {series: 'causal_clock_verdict{job="g", instance="0", clock="b", verdict="ahead"}', values: 1x12 stale}
      - {series: 'causal_clock_offset_seconds{job="g", instance="0", clock="b", reference="a"}', values: 0.005x12 stale}
      - {series: 'causal_hop_unexplained_violations_total{job="s", instance="1", cause_clock="a", clock="b"}', values: 0+50x12 600x8}
      - {series: 'causal_hop_unexplained_violations_total{job="s", instance="1", cause_clock="b", clock="c"}', values: 0+50x12 600x8}
    alert_rule_test:
      - {alertname: CausalClockWrong, eval_time: 1m}
      - alertname: CausalClockWrong
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, clock: b}
            exp_annotations:
              summary: The clock of b is wrong, and puts effects before their causes.
              runbook: deploy/runbooks.md#causalclockwrong
      - {alertname: CausalViolationRateHigh, eval_time: 10m}
      - {alertname: CausalClockOff, eval_time: 10m}
      - {alertname: CausalClockWrong, eval_time: 14m}
      - {alertname: CausalViolationRateHigh, eval_time: 16m}
      - {alertname: CausalViolationRateHigh, eval_time: 19m}

  - name: only a blamed clock is off, whatever its reference
    interval: 1m
    input_series:
      - {series: 'causal_clock_verdict{job="g", instance="0", clock="a", verdict="behind"}', values: 1x10 stale}
      - {series: 'causal_clock_offset_seconds{job="g", instance="0", clock="a", reference="x"}', values: -0.005x3 stale}
      - {series: 'causal_clock_offset_seconds{job="g", instance="0", clock="a", reference="y"}', values: _x4 -0.005x16}
      - {series: 'causal_clock_verdict{job="g", instance="1", clock="a", verdict="unknown"}', values: 1x20}
      - {series: 'causal_clock_offset_seconds{job="g", instance="1", clock="a", reference="x"}', values: 0x20}
      - {series: 'causal_clock_verdict{job="g", instance="0", clock="b", verdict="suspect"}', values: 1x20}
      - {series: 'causal_clock_offset_seconds{job="g", instance="0", clock="b", reference="x"}', values: 0.02x20}
    alert_rule_test:
      - alertname: CausalClockOff
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: g, clock: a}
            exp_annotations:
              summary: The clock of a is off by -5ms.
              runbook: deploy/runbooks.md#causalclockoff
      - {alertname: CausalClockOff, eval_time: 15m}
      - {alertname: CausalClocksDisagree, eval_time: 9m}
      - alertname: CausalClocksDisagree
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: g}
            exp_annotations:
              summary: 1 clocks disagree, and nothing shows which is wrong.
              runbook: deploy/runbooks.md#causalclocksdisagree

  - name: a margin collapses against its own past only
    interval: 1m
    input_series:
      - {series: 'causal_margin_seconds{job="g", instance="0", cause_clock="a", clock="b"}', values: 0.004x60 0.0005x30}
      - {series: 'causal_margin_seconds{job="g", instance="1", cause_clock="a", clock="b"}', values: 0.005x60 0.002x30}
      - {series: 'causal_margin_seconds{job="g", instance="0", cause_clock="a", clock="always-thin"}', values: 0.0002x60 0.00001x30}
      - {series: 'causal_margin_seconds{job="g", instance="0", cause_clock="a", clock="halved"}', values: 0.04x60 0.02x30}
      - {series: 'causal_margin_seconds{job="g", instance="0", cause_clock="a", clock="paging"}', values: 0.004x60 -0.003x30}
      - {series: 'causal_hop_edges_total{job="g", instance="0", cause_clock="a", clock="paging"}', values: 0+100x90}
      - {series: 'causal_hop_violations_total{job="g", instance="0", cause_clock="a", clock="paging"}', values: 0x60 0+90x30}
    alert_rule_test:
      - {alertname: CausalMarginCollapsed, eval_time: 60m}
      - alertname: CausalMarginCollapsed
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, job: g, cause_clock: a, clock: b}
            exp_annotations:
              summary: The margin from a to b fell to 500us.
              runbook: deploy/runbooks.md#causalmargincollapsed

  - name: a job is blind if it has traffic and no replica has a health
    interval: 1m
    input_series:
      - {series: 'causal_spans_received_total{job="blind", instance="0"}', values: 0+100x40}
      - {series: 'causal_spans_received_total{job="exchanging", instance="0"}', values: 0+100x40}
      - {series: 'causal_clock_verdict{job="exchanging", instance="0", clock="a", verdict="ok"}', values: 1x40}
      - {series: 'causal_spans_received_total{job="idle", instance="0"}', values: 7x40}
      - {series: 'causal_spans_received_total{job="g", instance="0"}', values: 0+100x40}
      - {series: 'causal_spans_received_total{job="g", instance="1"}', values: 0+100x40}
      - {series: 'causal_health{job="g", instance="1"}', values: 0x40}
    alert_rule_test:
      - {alertname: CausalNothingToJudge, eval_time: 20m}
      - alertname: CausalNothingToJudge
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: blind}
            exp_annotations:
              summary: Spans arrive, but no edge joins two named clocks.
              runbook: deploy/runbooks.md#causalnothingtojudge

  - name: lasting refusals page; a brief one, a shutdown and bad ids do not
    interval: 1m
    input_series:
      - {series: 'causal_spans_refused_total{job="g", instance="g-0", reason="spool"}', values: 0+100x20 2000x10}
      - {series: 'causal_spans_refused_total{job="g", instance="g-1", reason="memory"}', values: 0x8 500x22}
      - {series: 'causal_spans_refused_total{job="g", instance="g-1", reason="shutdown"}', values: 0+100x30}
      - {series: 'causal_spans_refused_total{job="g", instance="g-1", reason="bad_id"}', values: 0+100x30}
    alert_rule_test:
      - alertname: CausalSpansRefused
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: g, instance: g-0, reason: spool}
            exp_annotations:
              summary: "g-0 refuses spans, because of its spool."
              runbook: deploy/runbooks.md#causalspansrefused
      - {alertname: CausalSpansRefused, eval_time: 30m}

  - name: a stalled exporter pages; a busy or idle one does not
    interval: 1m
    input_series:
      - {series: 'causal_queue_bytes{job="g", instance="g-0", exporter="dead"}', values: 0+1000x20 0x10}
      - {series: 'causal_spans_exported_total{job="g", instance="g-0", exporter="dead"}', values: 5x20 900x10}
      - {series: 'causal_queue_bytes{job="g", instance="g-0", exporter="busy"}', values: 1000x30}
      - {series: 'causal_spans_exported_total{job="g", instance="g-0", exporter="busy"}', values: 0+100x30}
      - {series: 'causal_queue_bytes{job="g", instance="g-1", exporter="idle"}', values: 0x30}
      - {series: 'causal_spans_exported_total{job="g", instance="g-1", exporter="idle"}', values: 5x30}
    alert_rule_test:
      - alertname: CausalExportStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: g, instance: g-0, exporter: dead}
            exp_annotations:
              summary: g-0 delivers nothing to dead.
              runbook: deploy/runbooks.md#causalexportstalled
      - {alertname: CausalExportStalled, eval_time: 25m}

  - name: an expired key pages once, and a brief 500 not at all
    interval: 1m
    input_series:
      - {series: 'causal_parked_spans{job="g", instance="0", exporter="expired"}', values: 0 9x19 0x9}
      - {series: 'causal_queue_bytes{job="g", instance="0", exporter="expired"}', values: 0 9x19 0x9}
      - {series: 'causal_spans_exported_total{job="g", instance="0", exporter="expired"}', values: 5x29}
      - {series: 'causal_parked_spans{job="g", instance="0", exporter="brief"}', values: 0x12 9 9 0x15}
    alert_rule_test:
      - {alertname: CausalExportStalled, eval_time: 15m}
      - alertname: CausalSpansParked
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: g, exporter: expired}
            exp_annotations:
              summary: expired declines spans, which wait for it. Check its key and its URL.
              runbook: deploy/runbooks.md#causalspansparked
      - {alertname: CausalSpansParked, eval_time: 25m}

  - name: a sender whose requests are all lost is told; one bad request and retried ones are not
    interval: 1m
    input_series:
      - {series: 'causal_bad_requests_total{job="g", reason="unread"}', values: 0+5x20}
      - {series: 'causal_bad_requests_total{job="g", reason="undecodable"}', values: 0x11 1x9}
      - {series: 'causal_bad_requests_total{job="g", reason="crowded"}', values: 0+5x20}
    alert_rule_test:
      - {alertname: CausalRequestsRefused, eval_time: 8m}
      - alertname: CausalRequestsRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: g, reason: unread}
            exp_annotations:
              summary: A sender keeps losing its requests, which are unread.
              runbook: deploy/runbooks.md#causalrequestsrefused

  - name: one lost span is told
    interval: 1m
    input_series:
      - {series: 'causal_spans_rejected_total{job="g", instance="0", exporter="tempo"}', values: 0x5 1x25}
      - {series: 'causal_spans_rejected_total{job="g", instance="1", exporter="tempo"}', values: 0x30}
    alert_rule_test:
      - {alertname: CausalSpansRejected, eval_time: 4m}
      - alertname: CausalSpansRejected
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: g, exporter: tempo}
            exp_annotations:
              summary: tempo refused spans for good.
              runbook: deploy/runbooks.md#causalspansrejected
      - {alertname: CausalSpansRejected, eval_time: 25m}

  - name: a dead replica and a vanished job are down; a restart, a scale-down and other jobs are not
    interval: 1m
    input_series:
      - {series: 'up{job="otel-causal", instance="g-0"}', values: 1x5 0 0 1x20}
      - {series: 'up{job="otel-causal", instance="g-1"}', values: 1x5 0x20}
      - {series: 'up{job="otel-causal", instance="g-2"}', values: 1x5 stale}
      - {series: 'up{job="otel-causal-sidecar", instance="s"}', values: 1x5 stale}
      - {series: 'up{job="node", instance="n"}', values: 0x25}
    alert_rule_test:
      - {alertname: CausalDown, eval_time: 7m}
      - alertname: CausalDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: otel-causal, instance: g-1}
            exp_annotations: {summary: Prometheus cannot reach g-1., runbook: "deploy/runbooks.md#causaldown"}
          - exp_labels: {severity: critical, job: otel-causal-sidecar}
            exp_annotations: {summary: Prometheus cannot reach otel-causal-sidecar., runbook: "deploy/runbooks.md#causaldown"}

  - name: no job at all is down
    interval: 1m
    input_series:
      - {series: 'up{job="node", instance="n"}', values: 1x10}
    alert_rule_test:
      - alertname: CausalDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Prometheus cannot reach otel-causal., runbook: "deploy/runbooks.md#causaldown"}

  - name: a slow rank alerts once for all replicas, and a brief one not at all
    interval: 1m
    input_series:
      - {series: 'causal_straggler{job="g", instance="0", job_name="train", rank="5", host="n1", kind="slow"}', values: 1x6 stale}
      - {series: 'causal_straggler{job="g", instance="1", job_name="train", rank="5", host="n1", kind="slow"}', values: 1x6 stale}
      - {series: 'causal_straggler{job="g", instance="0", job_name="train", rank="6", host="n1", kind="slow"}', values: _x3 1 1 stale}
    alert_rule_test:
      - {alertname: CausalStraggler, eval_time: 1m}
      - alertname: CausalStraggler
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: g, job_name: train, rank: "5", host: n1}
            exp_annotations: {summary: Rank 5 on n1 holds up train., runbook: "deploy/runbooks.md#causalstraggler"}
      - {alertname: CausalRankAbsent, eval_time: 4m}
      - {alertname: CausalStraggler, eval_time: 8m}

  - name: an absent rank pages, and is no straggler
    interval: 1m
    input_series:
      - {series: 'causal_straggler{job="g", instance="0", job_name="train", rank="2", host="n0", kind="absent"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: CausalRankAbsent, eval_time: 0m}
      - alertname: CausalRankAbsent
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, job: g, job_name: train, rank: "2", host: n0}
            exp_annotations:
              summary: Rank 2 of train never arrived at a collective.
              runbook: deploy/runbooks.md#causalrankabsent
      - {alertname: CausalStraggler, eval_time: 4m}
      - {alertname: CausalRankAbsent, eval_time: 6m}

  - name: a wait that has not timed out pages after five minutes
    interval: 1m
    input_series:
      - {series: 'causal_straggler{job="g", instance="0", job_name="train", rank="2", host="n0", kind="absent"}', values: 1x8}
      - {series: 'causal_job_waiting_seconds{job="g", instance="0", job_name="train"}', values: 10+60x8}
    alert_rule_test:
      - {alertname: CausalRankAbsent, eval_time: 4m}
      - alertname: CausalRankAbsent
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: g, job_name: train, rank: "2", host: n0}
            exp_annotations:
              summary: Rank 2 of train never arrived at a collective.
              runbook: deploy/runbooks.md#causalrankabsent

  - name: a slow group alerts while it is named
    interval: 1m
    input_series:
      - {series: 'causal_slow_group{job="g", instance="0", job_name="train", group="dp-3"}', values: 1x4 stale}
    alert_rule_test:
      - {alertname: CausalSlowGroup, eval_time: 1m}
      - alertname: CausalSlowGroup
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: g, job_name: train, group: dp-3}
            exp_annotations:
              summary: Transfers in group dp-3 of train are slow.
              runbook: deploy/runbooks.md#causalslowgroup
      - {alertname: CausalSlowGroup, eval_time: 6m}

  - name: steps are held to their own job's baseline, and one checkpoint is no alert
    interval: 1m
    input_series:
      - {series: 'causal_job_step_seconds{job="g", instance="0", job_name="train"}', values: 2x4 3x9 2x5}
      - {series: 'causal_job_step_baseline_seconds{job="g", instance="0", job_name="train"}', values: 2x20}
      - {series: 'causal_job_step_seconds{job="g", instance="0", job_name="large"}', values: 11x9 60 60 11x8}
      - {series: 'causal_job_step_baseline_seconds{job="g", instance="0", job_name="large"}', values: 10x20}
      - {series: 'causal_job_step_seconds{job="g", instance="0", job_name="new"}', values: 5x20}
      - {series: 'causal_job_step_baseline_seconds{job="g", instance="0", job_name="new"}', values: 0x20}
    alert_rule_test:
      - {alertname: CausalStepTimeHigh, eval_time: 9m}
      - alertname: CausalStepTimeHigh
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: g, job_name: train}
            exp_annotations:
              summary: Steps of train take 1.5 times their baseline.
              runbook: deploy/runbooks.md#causalsteptimehigh
      - {alertname: CausalStepTimeHigh, eval_time: 16m}

  - name: logs that a backend keeps failing to take warn; a brief failure does not
    interval: 1m
    input_series:
      - {series: 'causal_exporter_failing{job="g", exporter="loki", signal="logs"}', values: 1x15 0x5}
      - {series: 'causal_exporter_failing{job="g", exporter="loki", signal="metrics"}', values: 0x9 1x4 0x7}
    alert_rule_test:
      - alertname: CausalExporterFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: g, exporter: loki, signal: logs}
            exp_annotations:
              summary: loki fails to take logs, which wait for it.
              runbook: deploy/runbooks.md#causalexporterfailing
      - {alertname: CausalExporterFailing, eval_time: 18m}

  - name: what waits for an exporter that is gone alerts until it is reassigned
    interval: 1m
    input_series:
      - {series: 'causal_spool_stranded_bytes{job="g", instance="g-0", exporter="old"}', values: 9 9 stale}
    alert_rule_test:
      - alertname: CausalSpoolStranded
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: g, instance: g-0, exporter: old}
            exp_annotations:
              summary: g-0 keeps requests for old, which is gone.
              runbook: deploy/runbooks.md#causalspoolstranded
      - {alertname: CausalSpoolStranded, eval_time: 3m}

  - name: a backend that stays unreadable pages; a restart of it does not
    interval: 1m
    input_series:
      - {series: 'causal_backend_up{job="g", instance="0"}', values: 1 0 0 1 0x9}
    alert_rule_test:
      - alertname: CausalNothingWatched
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: g, instance: "0"}
            exp_annotations:
              summary: 0 cannot read its backend, so no trace is being watched.
              runbook: deploy/runbooks.md#causalnothingwatched
      - {alertname: CausalNothingWatched, eval_time: 6m}

  - name: a backend that gets no more traces warns
    interval: 1m
    input_series:
      - {series: 'causal_backend_up{job="g", instance="0"}', values: 1x60}
      - {series: 'causal_spans_received_total{job="g", instance="0"}', values: 0+9x10 90x49}
    alert_rule_test:
      - alertname: CausalBackendEmpty
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: g, instance: "0"}
            exp_annotations:
              summary: 0 finds no new trace in its backend.
              runbook: deploy/runbooks.md#causalbackendempty
      - {alertname: CausalBackendEmpty, eval_time: 35m}

  - name: a silent probe warns until it is heard
    interval: 1m
    input_series:
      - {series: 'causal_probe_lost{job="g", instance="0", clock="n", state="silent"}', values: 1x7 stale}
    alert_rule_test:
      - alertname: CausalProbeLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: g, clock: "n", state: silent}
            exp_annotations:
              summary: The clock of n is not measured, since its probe is silent.
              runbook: deploy/runbooks.md#causalprobelost
      - {alertname: CausalProbeLost, eval_time: 10m}

  - name: a Prometheus that stays unreadable warns
    interval: 1m
    input_series:
      - {series: 'causal_prometheus_up{job="g", instance="0"}', values: 0x17 1x3}
    alert_rule_test:
      - alertname: CausalPrometheusUnread
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: g, instance: "0"}
            exp_annotations:
              summary: 0 cannot read what the time services claim.
              runbook: deploy/runbooks.md#causalprometheusunread
      - {alertname: CausalPrometheusUnread, eval_time: 19m}

  - name: a damaged spool alerts until its file is removed
    interval: 1m
    input_series:
      - {series: 'causal_spool_damaged_files{job="g", instance="g-0"}', values: 0 0 1 1 0}
    alert_rule_test:
      - {alertname: CausalSpoolDamaged, eval_time: 1m}
      - alertname: CausalSpoolDamaged
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: g, instance: g-0}
            exp_annotations: {summary: g-0 has set a damaged spool aside., runbook: "deploy/runbooks.md#causalspooldamaged"}
      - {alertname: CausalSpoolDamaged, eval_time: 4m}
