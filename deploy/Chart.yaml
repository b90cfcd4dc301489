apiVersion: v2
name: otel-causal
description: Names the node whose clock is wrong, from the traces that pass through it.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.26.0-0" # for Services that keep traffic on its node
