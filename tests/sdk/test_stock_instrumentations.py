import threading
from concurrent.futures import ThreadPoolExecutor

import flask
import grpc
import requests
from opentelemetry.instrumentation.flask import FlaskInstrumentor
from opentelemetry.instrumentation.grpc import GrpcInstrumentorClient, server_interceptor
from opentelemetry.instrumentation.requests import RequestsInstrumentor
from werkzeug.serving import make_server

import otel_causal
from otel_causal.clocks.stamp import parse_stamp
from tests.sdk.support import Recorder, hlc


def assert_stamp_crossed(client, server):
    [call], [served] = client.spans, server.spans
    [stamp] = map(parse_stamp, served.attributes["causal.received"])
    assert (stamp.span_id, stamp.clock) == (call.context.span_id, "here")
    assert hlc(call)[0] < stamp.hlc < hlc(served)[0]
    assert stamp.sent_ns <= served.start_time


def test_requests_to_flask(recorder):
    otel_causal.instrument()
    client, server = recorder, Recorder({"host.name": "server"})
    app = flask.Flask(__name__)
    app.get("/")(lambda: "hello")
    FlaskInstrumentor().instrument_app(app, tracer_provider=server.provider)
    RequestsInstrumentor().instrument()
    listener = make_server("127.0.0.1", 0, app)
    serving = threading.Thread(target=listener.handle_request, daemon=True)
    serving.start()
    try:
        with requests.Session() as session:
            session.trust_env = False
            assert session.get(f"http://127.0.0.1:{listener.port}/", timeout=30).text == "hello"
        serving.join()
    finally:
        RequestsInstrumentor().uninstrument()
        listener.server_close()
    assert_stamp_crossed(client, server)


def test_grpc_client_to_server(recorder):
    otel_causal.instrument()
    client, server = recorder, Recorder({"host.name": "server"})
    echo = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    listener = grpc.server(
        ThreadPoolExecutor(1),
        [grpc.method_handlers_generic_handler("test.Test", echo)],
        [server_interceptor(server.provider)],
    )
    port = listener.add_insecure_port("127.0.0.1:0")
    listener.start()
    GrpcInstrumentorClient().instrument()
    try:
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel:
            assert channel.unary_unary("/test.Test/Echo")(b"hello", timeout=30) == b"hello"
    finally:
        GrpcInstrumentorClient().uninstrument()
        listener.stop(None).wait()
    assert_stamp_crossed(client, server)
