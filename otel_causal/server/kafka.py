"""What the Kafka receiver and exporter share: URLs, client settings and error reports."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from otel_causal.basics import InputError
from otel_causal.connections import redacted
from otel_causal.report.limiter import Limiter

log = logging.getLogger(__name__)

_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_OTHER_SIGNALS = "metrics", "logs"


class Endpoint:
    """kafka://HOST:PORT/TOPIC?PROPERTY=VALUE, where the properties are librdkafka's.

    The query may also name `metrics_topic` and `logs_topic`.
    """

    def __init__(self, url: str, options: Sequence[str]) -> None:
        expected = InputError("expected kafka://HOST:PORT/TOPIC, with any login in --kafka-option")
        try:
            parts = urlsplit(url)
        except ValueError:
            raise expected from None
        query = dict(parse_qsl(parts.query))
        self.topic = parts.path.strip("/") or "otlp_spans"
        self.topics = {name: query.pop(f"{name}_topic", f"otlp_{name}") for name in _OTHER_SIGNALS}
        self.topics["traces"] = self.topic
        has_broker = parts.scheme == "kafka" and parts.netloc and "@" not in parts.netloc
        if not has_broker or not all(map(_TOPIC.fullmatch, self.topics.values())):
            raise expected
        if not all("=" in option for option in options):
            raise InputError("--kafka-option: expected PROPERTY=VALUE")
        self.name = f"kafka://{parts.netloc}/{self.topic}"
        self.properties = {
            "bootstrap.servers": parts.netloc,
            **dict(option.split("=", 1) for option in options),
            **query,
        }
        secret = re.compile(r"password|secret|key\.pem")
        self._secrets = [value for key, value in self.properties.items() if secret.search(key)]
        self._limiter = Limiter(3, 60, time.monotonic)

    def client(self, kind: str, defaults: dict[str, Any], required: dict[str, Any]) -> Any:
        """A Producer or Consumer. The user may override the defaults, but not what keeps spans."""
        try:
            import confluent_kafka
        except ImportError:
            raise InputError(
                "Kafka needs the extra: in a clone, run pip install '.[kafka]'"
            ) from None
        ours = {"client.id": "otel-causal", "log_level": 0, "error_cb": self.complain}
        try:
            return getattr(confluent_kafka, kind)(ours | defaults | self.properties | required)
        except confluent_kafka.KafkaException as error:
            raise InputError(f"{self.name}: {self.describe(error.args[0])}") from None

    def describe(self, error: Any) -> str:
        return redacted(error.str(), self._secrets)

    def complain(self, error: Any) -> None:
        if self._limiter.allows(error.code()):
            log.warning("%s, will keep trying: %s", self.name, self.describe(error))
