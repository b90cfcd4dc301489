# From the repository's root: docker build -f deploy/Dockerfile -t otel-causal:0.1.0 .
FROM python:3.11-slim AS installed
ENV PATH=/opt/otel-causal/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /opt/source
COPY pyproject.toml README.md requirements.lock ./
COPY otel_causal otel_causal
RUN python3 -m venv /opt/otel-causal \
    && /opt/otel-causal/bin/pip install --no-cache-dir --constraint requirements.lock ".[kafka]" \
    && install -d -o 10001 /var/lib/otel-causal

# The traffic for the Compose stack.
FROM installed AS example
RUN pip install --no-cache-dir --constraint requirements.lock \
    opentelemetry-exporter-otlp-proto-grpc pyzmq
COPY examples/inference_pipeline example
USER 10001:10001
ENTRYPOINT ["python", "example/run.py"]

FROM installed
# Every interface, over IPv4 and IPv6.
ENV OTEL_CAUSAL_GRPC=:4317 OTEL_CAUSAL_HTTP=:4318 OTEL_CAUSAL_METRICS=:9464
# The default spool is then in the volume.
ENV XDG_STATE_HOME=/var/lib
VOLUME /var/lib/otel-causal
WORKDIR /var/lib/otel-causal
USER 10001:10001
EXPOSE 4317 4318 9464
ENTRYPOINT ["otel-causal"]
CMD ["serve"]
