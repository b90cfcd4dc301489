apiVersion: 1
providers:
  - {name: otel-causal, type: file, options: {path: /etc/grafana/dashboards}}
