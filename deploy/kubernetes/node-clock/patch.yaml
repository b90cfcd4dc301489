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
            - name: K8S_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: OTEL_RESOURCE_ATTRIBUTES # for every SDK; this replaces your own, so add them
              value: k8s.node.name=$(K8S_NODE_NAME)
