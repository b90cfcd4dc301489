# A demonstration with no passwords, so every port is published on loopback only.
name: otel-causal

services:
  otel-causal:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    environment:
      OTEL_CAUSAL_EXPORT: grpc://jaeger:4317
      OTEL_CAUSAL_SPOOL: /var/lib/otel-causal/spool
    volumes: [spool:/var/lib/otel-causal]
    ports: [127.0.0.1:4317:4317, 127.0.0.1:4318:4318, 127.0.0.1:9464:9464]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    mem_limit: 768m
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 5s
    depends_on: [jaeger] # so that it stops first, and can drain

  example:
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: example}
    command: [--send-to, otel-causal:4317]
    depends_on:
      otel-causal: {condition: service_healthy}

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    environment: {JAEGER_LISTEN_HOST: 0.0.0.0}
    ports: [127.0.0.1:16686:16686]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
    ports: [127.0.0.1:9090:9090]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/otel-causal.json
    volumes:
      - ./grafana-datasources.yaml:/etc/grafana/provisioning/datasources/otel-causal.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/otel-causal.yaml:ro
      - ../grafana:/etc/grafana/dashboards:ro
    ports: [127.0.0.1:3000:3000]

volumes:
  spool:
