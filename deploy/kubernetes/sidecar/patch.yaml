apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      # An init container that keeps running (Kubernetes 1.29) starts before the application and
      # stops after it, so its last spans have somewhere to go.
      initContainers:
        - name: otel-causal
          image: otel-causal:0.1.0
          restartPolicy: Always
          # While any of its containers is down, a pod is not Ready and gets no traffic. So this
          # one restarts `serve` itself, and has no probe that could end it or delay the application.
          command:
            - sh
            - -c
            - |
              trap 'kill $!; wait; exit 0' TERM
              while :; do otel-causal serve & wait $!; sleep 2 & wait $!; done
          env:
            - {name: OTEL_CAUSAL_EXPORT, value: "grpc://otel-collector:4317"}
            - {name: OTEL_CAUSAL_GRPC, value: "127.0.0.1:4317"}
            - {name: OTEL_CAUSAL_HTTP, value: "127.0.0.1:4318"}
            # Not 9464, which the SDKs' Prometheus exporter takes by default.
            - {name: OTEL_CAUSAL_METRICS, value: ":19464"}
            - {name: OTEL_CAUSAL_CLOCK, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: OTEL_CAUSAL_HOLD, value: 0s}
            - {name: OTEL_CAUSAL_DRAIN, value: 10s} # the application uses the pod's grace first
            - {name: OTEL_CAUSAL_MAX_MEMORY, value: 64MiB}
            - {name: OTEL_CAUSAL_MAX_REQUEST, value: 16MiB}
          ports:
            - {name: causal-metrics, containerPort: 19464}
          resources: # memory: over 100 MiB plus twice --max-memory
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: "1", memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
