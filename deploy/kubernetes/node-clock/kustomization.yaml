# Names the clock of each Deployment labelled otel-causal/node-clock=true after its node.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    target: {kind: Deployment, labelSelector: otel-causal/node-clock=true}
