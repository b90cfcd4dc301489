apiVersion: v1
kind: Service
metadata:
  name: otel-causal
spec:
  ports:
    - {name: otlp-grpc, port: 4317, appProtocol: grpc}
    - {name: otlp-http, port: 4318}
    - {name: report, port: 9464}
---
# Resolves to every replica, for a Collector that splits traces among them.
apiVersion: v1
kind: Service
metadata:
  name: otel-causal-replicas
spec:
  clusterIP: None
  ports:
    - {name: otlp-grpc, port: 4317, appProtocol: grpc}
