# Stands for your application. An SDK's default endpoint, localhost, is the sidecar.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  labels: {otel-causal/node-clock: "true", otel-causal/sidecar: "true"}
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
        - name: app
          image: shop
          env:
            - {name: OTEL_SERVICE_NAME, value: shop}
