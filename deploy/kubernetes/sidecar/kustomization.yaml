# Adds otel-causal to each Deployment labelled otel-causal/sidecar=true.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    target: {kind: Deployment, labelSelector: otel-causal/sidecar=true}
