apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      # An init container that keeps running (Kubernetes 1.29) starts before the application and
      # stops after it, so the first and last spans have somewhere to go.
      initContainers:
        - name: otel-causal
          image: otel-causal:0.1.0
          restartPolicy: Always
          env:
            - {name: OTEL_CAUSAL_EXPORT, value: "grpc://otel-collector:4317"}
            - {name: OTEL_CAUSAL_GRPC, value: "127.0.0.1:4317"}
            - {name: OTEL_CAUSAL_HTTP, value: "127.0.0.1:4318"}
            - {name: OTEL_CAUSAL_CLOCK, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: OTEL_CAUSAL_HOLD, value: 0s}
            - {name: OTEL_CAUSAL_DRAIN, value: 10s} # the application uses the pod's grace first
            - {name: OTEL_CAUSAL_MAX_MEMORY, value: 64MiB}
            - {name: OTEL_CAUSAL_MAX_REQUEST, value: 16MiB}
          ports:
            - {name: causal-metrics, containerPort: 9464}
          # No readiness probe: trouble with telemetry must not take the application out of service.
          startupProbe:
            httpGet: {path: /readyz, port: 9464}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 9464}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: # memory: over 100 MiB plus twice --max-memory
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: "1", memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
