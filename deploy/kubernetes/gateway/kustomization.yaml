apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [statefulset.yaml, services.yaml]
labels:
  - pairs: {app.kubernetes.io/name: otel-causal}
    includeSelectors: true
