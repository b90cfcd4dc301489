"""`serve` on a real broker, between real Collectors."""

import random
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import pytest
import trustme
from confluent_kafka import Consumer, Producer, TopicPartition
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.spans.encode import count_records
from tests.bench.meter import push
from tests.interop.collector import running_collector
from tests.interop.kafka import running_kafka
from tests.support.running import GrpcBackend, Sidecar, Switchable, eventually, free_address, run
from tests.support.sending import request_of
from tests.support.soak import TIGHT, Soak, drawn
from tests.support.spans import Sketch, attributes_of, examined, ns, span_id, spans_of, stamp, wire
from tests.support.strange import Strange
from tests.support.traffic import Traffic, steady

PASSWORD = "a-kafka-password"
QUICK = "--kafka-option=session.timeout.ms=3000", "--kafka-option=heartbeat.interval.ms=300"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    folder, authority, secure = tmp_path_factory.mktemp("tls"), trustme.CA(), free_address()
    issued = authority.issue_cert("127.0.0.1")
    key = load_pem_private_key(issued.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (folder / "server.pem").write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
    authority.cert_pem.write_to_path(folder / "ca.pem")
    login = (
        f'org.apache.kafka.common.security.plain.PlainLoginModule required user_me="{PASSWORD}";'
    )
    properties = {
        "listeners": f"SASL_SSL://{secure}",
        "auto.create.topics.enable": "false",
        "message.max.bytes": 3_000_000,
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.pem",
    }
    with running_kafka(properties) as running:
        running.secure, running.authority = secure, folder / "ca.pem"
        yield running


@pytest.fixture
def topic(broker):
    name = f"spans-{random.getrandbits(32)}"
    broker.create_topic(name, 4)
    return name


def replica(broker, topic, backend, *flags):
    url = f"kafka://{broker.address}/{topic}?group.id={topic}"
    return Sidecar("--kafka", url, "--export", backend.url, *QUICK, *flags)


def share_of(sidecar):
    lines = [line for line in sidecar.output.splitlines() if "partitions:" in line]
    return lines[-1].partition("partitions:")[2].count(",") + 1 if lines else 0


@contextmanager
def two_replicas(*arguments):
    with replica(*arguments) as first, replica(*arguments) as second:
        eventually(lambda: share_of(first) == share_of(second) == 2, 60)
        yield first, second


@contextmanager
def collector_into(broker, topic):
    address = free_address()
    exporter = {"brokers": [broker.address], "traces": {"topic": topic}}
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": address}}}},
        "exporters": {
            "kafka": exporter
            | {"partition_traces_by_id": True, "sending_queue": {"enabled": False}}
        },
        "service": {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["kafka"]}}},
    }
    with running_collector(config):
        yield lambda requests: push(address, [b"".join(requests)], 10**6)


def skewed(stamped=False):
    errors = {"price-1": steady(5), "mailer-0": steady(-9)}
    return Traffic(1, errors, stamped=stamped).run(Traffic.shop, 200)


def test_a_killed_replica_loses_no_span(broker, topic):
    traffic = skewed()
    requests = traffic.requests()
    with ExitStack() as stack:
        sink = stack.enter_context(Switchable())
        first, _ = stack.enter_context(two_replicas(broker, topic, sink, "--hold=2s"))
        send = stack.enter_context(collector_into(broker, topic))
        send(requests[:300])
        sink.wait_for(100)
        sink.down, before = True, first.total("causal_spans_received_total")
        send(requests[300:600])
        eventually(lambda: first.total("causal_spans_received_total") > before)
        first.process.kill()  # while it holds spans that no backend has
        sink.down = False
        send(requests[600:])
        sink.wait_for_all({work.span_id for work in traffic.work})


@pytest.mark.parametrize("stamped", [False, True])
def test_replicas_flag_what_one_process_does_within_traces(broker, topic, stamped):
    traffic = skewed(stamped)
    alone = examined(*traffic.requests()).violations
    within = {v.effect.span_id for v in alone if v.cause.trace_id == v.effect.trace_id}
    with ExitStack() as stack:
        sink = stack.enter_context(GrpcBackend())
        pair = stack.enter_context(two_replicas(broker, topic, sink, "--hold=5s", "--remember=1s"))
        stack.enter_context(collector_into(broker, topic))(traffic.requests())
        spans = sink.wait_for(len(traffic.work))
        flagged = {span.span_id for span in spans if "causal.violation" in attributes_of(span)}
        assert len(spans) == len(traffic.work)
        assert flagged - {span.span_id for span in spans if span.links} == within
        assert all(one.total("causal_spans_received_total") > 500 for one in pair)
        eventually(lambda: sum(one.total("causal_unresolved_links_total") for one in pair) > 50)


def test_a_links_stamp_is_judged_whichever_replica_has_its_cause(broker, topic):
    def pair(n):
        received = {"causal.received": [stamp(f"put{n}", 1)], "causal.received_at": ns(-3)}
        link = [(f"t{n}", f"put{n}")]
        take = Sketch(f"take{n}", -3, 9, "b", trace=f"u{n}", links=link, attributes=received)
        return wire(Sketch(f"put{n}", 0, 2, trace=f"t{n}"), take)

    with GrpcBackend() as sink, two_replicas(broker, topic, sink, "--hold=1s"):
        with collector_into(broker, topic) as send:
            send(map(pair, range(40)))
        assert sum("causal.violation" in attributes_of(span) for span in sink.wait_for(80)) == 40


def read_all(broker, topic):
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": "reader"})
    partitions = [TopicPartition(topic, number, 0) for number in range(4)]
    count = sum(consumer.get_watermark_offsets(partition, 30)[1] for partition in partitions)
    consumer.assign(partitions)
    messages = consumer.consume(count, 30)
    consumer.close()
    return messages


def test_the_collector_reads_what_we_write_and_partitions_alike(broker, topic):
    traffic, url = Traffic(1).run(Traffic.shop, 30), f"kafka://{broker.address}/{topic}"
    sent = spans_of(*map(ExportTraceServiceRequest.FromString, traffic.requests()))
    with Sidecar("--export", url) as sidecar:
        sidecar.send(b"".join(traffic.requests()))
        assert sidecar.stop() == 0
    with GrpcBackend() as sink:
        receiver = {"brokers": [broker.address], "initial_offset": "earliest", "group_id": topic}
        config = {
            "receivers": {"kafka": receiver | {"traces": {"topics": [topic]}}},
            "exporters": {"otlp_grpc": {"endpoint": sink.address, "tls": {"insecure": True}}},
            "service": {
                "pipelines": {"traces": {"receivers": ["kafka"], "exporters": ["otlp_grpc"]}}
            },
        }
        with running_collector(config):
            got = sink.wait_for(len(sent))
    for span in (*got, *sent):
        span.status.SetInParent()  # the Collector always writes one
    assert sorted(got, key=lambda s: s.span_id) == sorted(sent, key=lambda s: s.span_id)
    with collector_into(broker, topic) as send:
        send(traffic.requests())
    partitions = defaultdict(list)
    for message in read_all(broker, topic):
        partitions[message.key().decode()].append(message.partition())
    assert partitions.keys() == {span.trace_id.hex() for span in sent}
    assert all(len(found) >= 2 and len(set(found)) == 1 for found in partitions.values())


def produce(broker, topic, values):
    producer = Producer({"bootstrap.servers": broker.address})
    for value in values:
        producer.produce(topic, value, partition=0)
    assert producer.flush(30) == 0


def committed(broker, topic):
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": topic})
    (found,) = consumer.committed([TopicPartition(topic, 0)], 30)
    consumer.close()
    return max(found.offset, 0)


def numbered(count, padding=0):
    return [wire(Sketch(f"s{n}", 0, 1, attributes={"x": "x" * padding})) for n in range(count)]


def test_poison_is_counted_and_skipped(broker, topic):
    one, two = numbered(2)
    produce(broker, topic, [one, b"{not protobuf", two[:-5], None, two])
    with GrpcBackend() as sink, replica(broker, topic, sink, "--hold=0") as sidecar:
        assert [span.name for span in sink.wait_for(2)] == ["s0", "s1"]
        assert sidecar.total("causal_kafka_messages_skipped_total") == 2
        assert "partition 0, offset 1" in sidecar.output
        assert sidecar.stop() == 0
    assert committed(broker, topic) == 5


def test_offsets_wait_for_delivery_and_a_full_replica_pauses(broker, topic):
    produce(broker, topic, numbered(60, 100_000))
    flags = "--hold=0", "--max-memory=2MiB", "--drain=1s"
    with Switchable(down=True) as sink:
        with replica(broker, topic, sink, *flags) as sidecar:
            eventually(lambda: sink.calls > 3)
            assert sidecar.total("causal_spans_received_total") < 30
            sidecar.stop()
        assert committed(broker, topic) == 0
        with replica(broker, topic, sink, *flags) as sidecar:
            eventually(lambda: sidecar.total("causal_queue_bytes") > 2**20)
            sink.down = False
            sink.wait_for_all({span_id(f"s{n}") for n in range(60)})
            eventually(lambda: committed(broker, topic) == 60)


def test_with_a_spool_offsets_follow_the_disk(broker, topic, tmp_path):
    produce(broker, topic, numbered(5))
    with Switchable(down=True) as sink:
        with replica(broker, topic, sink, "--spool", tmp_path):
            eventually(lambda: committed(broker, topic) == 5)
        sink.down = False
        with Sidecar("--export", sink.url, "--spool", tmp_path, "--hold=0"):
            assert len(sink.wait_for(5)) == 5


def test_a_default_spool_lets_no_offset_be_committed(broker, topic):
    """It may go with its pod."""
    produce(broker, topic, numbered(5))
    with (
        Switchable(down=True) as sink,
        replica(broker, topic, sink, "--hold=1ms", "--drain=0") as one,
    ):
        eventually(lambda: sink.calls > 3)
        one.stop()
    assert committed(broker, topic) == 0


def test_tenants_pass_through_a_topic(broker, topic):
    tenants = {f"<{number}>": [None, "acme", "globex"][number % 3] for number in range(60)}
    with Sidecar("--export", f"kafka://{broker.address}/{topic}", "--hold=0") as writer:
        for name, tenant in tenants.items():
            assert writer.post(request_of("traces", name), X_Scope_OrgID=tenant).ok
    with GrpcBackend() as sink, replica(broker, topic, sink, "--hold=1s"):
        sink.wait_for(60)
    assert {name: sink.headers_with(name)[0] for name in tenants} == tenants


def test_tls_and_sasl_both_ways_and_no_password_in_the_log(broker, topic):
    def secured(password, *flags):
        options = "security.protocol=SASL_SSL", "sasl.mechanism=PLAIN", "sasl.username=me"
        options += f"sasl.password={password}", f"ssl.ca.location={broker.authority}"
        return Sidecar("--hold=0", *flags, env={"OTEL_CAUSAL_KAFKA_OPTION": ",".join(options)})

    url = f"kafka://{broker.secure}/{topic}"
    with GrpcBackend() as sink, secured(PASSWORD, "--export", url) as writer:
        writer.send(numbered(1)[0])
        with secured(PASSWORD, "--kafka", url, "--export", sink.url):
            assert len(sink.wait_for(1)) == 1
    with secured(f"wrong-{PASSWORD}", "--kafka", url) as refused:
        eventually(lambda: "Authentication failed" in refused.output)
        assert PASSWORD not in refused.output


def test_bad_kafka_settings_stop_start_up(broker):
    url = f"kafka://{broker.address}"
    listeners = [f"--{name}={free_address()}" for name in ("grpc", "http", "metrics")]
    for flags, cause in [
        (["--kafka", url, "--export", f"{url}/otlp_spans"], "the topic that we consume"),
        (["--kafka", url, "--kafka-option", "nope=1"], 'property: "nope"'),
        (["--kafka", broker.address], "expected kafka://"),
    ]:
        done = run("serve", *listeners, *flags)
        assert (done.returncode, cause in done.stderr) == (2, True)


LOG = b"\n\x06\x12\x04\x12\x02\x10\x09"


def test_a_missing_topic_for_logs_is_named_and_stops_no_span(broker, topic):
    with Sidecar("--export", f"kafka://{broker.address}/{topic}", "--hold=1ms") as sidecar:
        sidecar.send(LOG, "logs")
        sidecar.send(numbered(1)[0])
        eventually(lambda: sidecar.total("causal_spans_exported_total") == 1)
        eventually(lambda: sidecar.total("causal_exporter_failing", signal="logs"))
        assert "topic otlp_logs" in sidecar.output


def test_spans_wait_for_their_topic_and_logs_have_their_own(broker, topic):
    url = f"kafka://{broker.address}/{topic}-later?logs_topic={topic}"
    with Sidecar("--export", url, "--hold=1ms") as sidecar:
        sidecar.send(numbered(1)[0])
        sidecar.send(LOG, "logs")
        eventually(lambda: f"topic {topic}-later" in sidecar.output)
        broker.create_topic(f"{topic}-later")
        eventually(lambda: sidecar.total("causal_spans_exported_total") == 1)
    assert [message.value() for message in read_all(broker, topic)] == [LOG]


@pytest.mark.parametrize(("limit", "fit"), [(20_000, 40), (2_500_000, 41), (9_000_000, 41)])
def test_message_max_bytes_is_obeyed_and_so_is_the_brokers(broker, topic, limit, fit):
    huge = [
        Sketch(str(size), 0, 1, attributes={"x": "x" * size}) for size in (2 * 10**6, 35 * 10**5)
    ]
    url = f"kafka://{broker.address}/{topic}?message.max.bytes={limit}"
    with Sidecar("--export", url, "--hold=0") as sidecar:
        sidecar.send(b"".join(numbered(40, 2000)) + wire(*huge))
        eventually(lambda: sidecar.total("causal_spans_rejected_total") == 42 - fit)
        assert sidecar.stop() == 0
    assert sum(count_records(message.value()) for message in read_all(broker, topic)) >= fit


def test_no_span_is_lost_among_faults_and_a_restart_of_the_broker(broker, tmp_path):
    outcome = Soak(2, tmp_path, TIGHT, broker=broker).run(drawn(2, 15, restarts=1))
    assert (outcome.acknowledged["traces"] > 1000, outcome.lost, outcome.mixed) == (True, 0, 0)


def test_strange_requests_reach_kafka(broker, topic):
    strange = Strange(random.Random(1))
    requests = [strange.request().SerializeToString() for _ in range(100)]
    with Sidecar("--export", f"kafka://{broker.address}/{topic}", "--repair") as sidecar:
        assert not any(map(sidecar.send, requests))
        assert sidecar.stop() == 0
    values = [message.value() for message in read_all(broker, topic)]
    assert sum(map(count_records, values)) == sum(map(count_records, requests))


def test_the_newer_group_protocol_works(broker, topic):
    url = f"kafka://{broker.address}/{topic}?group.id={topic}&group.protocol=consumer"
    producer = Producer({"bootstrap.servers": broker.address})
    producer.produce(topic, wire(Sketch("only", 0, 1)))
    producer.flush()
    with GrpcBackend() as backend, Sidecar("--kafka", url, "--export", backend.url, "--hold=0"):
        assert [span.name for span in backend.wait_for(1)] == ["only"]
