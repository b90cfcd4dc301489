# Scrapes gateways and sidecars as two jobs, since both may count the same violation.
rule_files: [rules.yaml]
scrape_configs:
  - job_name: otel-causal-gateway
    kubernetes_sd_configs: [{role: pod}]
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_container_init]
        regex: causal-metrics;false
      - &by_pod
        source_labels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
        separator: /
        target_label: instance
      - &not_ended
        action: drop
        source_labels: [__meta_kubernetes_pod_phase]
        regex: Succeeded|Failed
  - job_name: otel-causal-sidecar
    kubernetes_sd_configs: [{role: pod}]
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_container_init]
        regex: causal-metrics;true
      - *by_pod
      - *not_ended
