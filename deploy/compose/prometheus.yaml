global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [rules.yaml]
scrape_configs:
  - job_name: otel-causal
    static_configs:
      - targets: [otel-causal:9464]
