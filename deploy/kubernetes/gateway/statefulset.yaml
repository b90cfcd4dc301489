# A StatefulSet, so that a restarted pod finds its own spool.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: otel-causal
spec:
  replicas: 1 # more need deploy/collector/replicas.yaml in front
  serviceName: otel-causal-replicas
  podManagementPolicy: Parallel
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35 # longer than --drain
      securityContext: {fsGroup: 10001}
      containers:
        - name: otel-causal
          image: otel-causal:0.1.0
          env:
            - {name: OTEL_CAUSAL_EXPORT, value: "grpc://otel-collector:4317"}
            - {name: OTEL_CAUSAL_CLOCK, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: OTEL_CAUSAL_SPOOL, value: /var/lib/otel-causal/spool}
            - {name: OTEL_CAUSAL_MAX_SPOOL, value: 1GiB}
            - {name: OTEL_CAUSAL_MAX_MEMORY, value: 256MiB}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: causal-metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: causal-metrics}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: causal-metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: causal-metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: # memory: over 100 MiB plus twice --max-memory
            requests: {cpu: 250m, memory: 768Mi}
            limits: {cpu: "2", memory: 768Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: spool, mountPath: /var/lib/otel-causal}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: spool}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 3Gi} # with room for a damaged spool that was set aside
