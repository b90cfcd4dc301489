# Pods share their node's clock, but a pod's host name is its own.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: app # your application's container
          env:
            - name: OTEL_CAUSAL_CLOCK # for the add-on's stamps
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: OTEL_RESOURCE_ATTRIBUTES # for every SDK; this replaces your own, so add them
              value: k8s.node.name=$(OTEL_CAUSAL_CLOCK)
