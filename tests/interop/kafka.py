"""Runs a real Apache Kafka broker, in KRaft mode, on loopback."""

import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from confluent_kafka.admin import AdminClient, NewTopic

from tests.interop import programs
from tests.interop.daemons import running
from tests.support.running import eventually, free_address

_CLUSTER_ID = "b3RlbC1jYXVzYWwtdGVzdA"
_JVM = ["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
_ONE_SMALL_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,"
    + ",".join(f"{name}:{name}" for name in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")),
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 2**21,
}


class Broker:
    def __init__(self, address, command):
        self.address, self._command, self.process = address, command, ExitStack()

    def restart(self):
        """Kills it if it is running, and starts it on the same data."""
        self.process.close()
        self.process.enter_context(running(self._command, "Kafka Server started"))

    def create_topic(self, name, partitions=1):
        """Returns once every partition has a leader."""
        admin = AdminClient({"bootstrap.servers": self.address})
        admin.create_topics([NewTopic(name, partitions, 1)])[name].result(30)

        def led():
            topic = admin.list_topics(timeout=30).topics.get(name)
            return topic and sum(each.leader >= 0 for each in topic.partitions.values())

        eventually(lambda: led() == partitions)


@contextmanager
def running_kafka(properties: dict | None = None):
    """Gives a Broker. `properties` override its own, but `listeners` are added to its own."""
    address = free_address()
    java = [programs.java(), *_JVM, "-cp", programs.kafka()]
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "server.properties"
        settings = _settings(address, Path(folder) / "data", properties or {})
        config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        storage = ["kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", config]
        programs.output_of(*java, *storage)
        broker = Broker(address, [*java, "kafka.Kafka", config])
        with broker.process:
            broker.restart()
            yield broker


def _settings(address, data, properties):
    controller = free_address()
    listeners = [f"PLAINTEXT://{address}", f"CONTROLLER://{controller}"]
    if "listeners" in properties:
        listeners.append(properties["listeners"])
    own = {"log.dirs": data, "controller.quorum.voters": f"1@{controller}"}
    return _ONE_SMALL_NODE | own | properties | {"listeners": ",".join(listeners)}
