"""The real command, and stock OTLP peers for either side of it, on loopback."""

import os
import resource
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from otel_causal.spans.schema import GRPC_SERVICES
from tests.support.spans import spans_of

COMMAND = [sys.executable, "-m", "otel_causal"]
_reserved, _MOST_RESERVED = [], 200
_STATE = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ["XDG_STATE_HOME"] = _STATE.name  # default spools must not land in the user's own


def free_address(for_udp=False):
    """Below the ports that the system hands out, one of which any connection could take first.

    Its UDP twin is held for a while, so that no test in another process picks it too, unless
    it is the one that is wanted.
    """
    while True:
        address = "127.0.0.1", 20_000 + secrets.randbelow(12_000)
        _reserved.append(twin := socket.socket(type=socket.SOCK_DGRAM))
        if len(_reserved) > _MOST_RESERVED:
            _reserved.pop(0).close()
        with suppress(OSError), socket.create_server(address):
            twin.bind(address)
            if for_udp:
                twin.close()
            return "{}:{}".format(*address)


def eventually(condition, seconds=30):
    """Wait for a true value. The limit only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def limit_files_to(size):
    """For `preexec_fn`: writes past this size fail, as on a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def run(*arguments, stdin=b"", env=None, **options):
    command = [*COMMAND, *map(str, arguments)]
    env = os.environ | (env or {})
    done = subprocess.run(command, input=stdin, capture_output=True, env=env, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done


class Sidecar:
    """`otel-causal serve` on free ports, ready on entry and killed on exit."""

    def __init__(self, *flags, env=None, command=COMMAND, addresses=None, **popen):
        self.addresses = addresses or (free_address(), free_address(), free_address())
        self.grpc, self.http, self.admin = self.addresses
        listeners = ["--grpc", self.grpc, "--http", self.http, "--metrics", self.admin]
        self._output = tempfile.TemporaryFile("a+")  # noqa: SIM115 - closed on exit
        self.process = subprocess.Popen(
            [*command, "serve", *listeners, *map(str, flags)],
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env=os.environ | (env or {}),
            **popen,
        )
        self.channel = grpc.insecure_channel(self.grpc, [("grpc.max_send_message_length", -1)])

    def __enter__(self):
        try:
            eventually(lambda: "Senders need" in self.output or self.process.poll() is not None)
            assert self.process.poll() is None, self.output
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.process.kill()
        self.process.wait()
        output = self.output
        self._output.close()
        assert "Traceback" not in output, output

    @property
    def output(self):
        return os.pread(self._output.fileno(), 2**24, 0).decode()

    def send(self, data, signal="traces", **options):
        export = self.channel.unary_unary(f"/{GRPC_SERVICES[signal]}/Export")
        return export(data, timeout=60, **options)

    def post(self, data, signal="traces", content_type="application/x-protobuf", **headers):
        headers = {key.replace("_", "-"): value for key, value in headers.items()}
        headers["Content-Type"] = content_type
        return requests.post(f"http://{self.http}/v1/{signal}", data, headers=headers, timeout=60)

    def get(self, path, **options):
        return requests.get(f"http://{self.admin}{path}", timeout=30, **options)

    def samples(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        found = [sample for family in families for sample in family.samples if sample.name == name]
        return [sample for sample in found if labels.items() <= sample.labels.items()]

    def total(self, name, **labels):
        return sum(sample.value for sample in self.samples(name, **labels))

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


class _Backend:
    def __init__(self):
        self.address = free_address()
        self.received = {signal: [] for signal in GRPC_SERVICES}
        self.calls, self.headers = 0, []  # of each request that was taken, with its bytes

    def forget(self):
        for kept in (self.headers, *self.received.values()):
            kept.clear()

    def holds(self, text, signal="traces"):
        return any(text.encode() in data for data in list(self.received[signal]))

    def headers_with(self, text, name="x-scope-orgid"):
        """That header's value in each request that held this text."""
        return [headers.get(name) for headers, data in list(self.headers) if text.encode() in data]

    @property
    def spans(self):
        return spans_of(*map(ExportTraceServiceRequest.FromString, list(self.received["traces"])))

    def wait_for(self, count):
        eventually(lambda: len(self.spans) >= count)
        return self.spans


class GrpcBackend(_Backend):
    """Keeps what it gets. `answer(data, context)` may abort, or return a reply's bytes."""

    def __init__(self, answer=None, credentials=None, options=(), parses=False):
        super().__init__()
        self._parser = ExportTraceServiceRequest.FromString if parses else None
        self.answer = answer or (lambda data, context: b"")
        self.url = f"{'grpcs' if credentials else 'grpc'}://{self.address}"
        handlers = [self._handler(signal, service) for signal, service in GRPC_SERVICES.items()]
        self._server = grpc.server(ThreadPoolExecutor(8), handlers, options=options)
        if credentials:
            self._server.add_secure_port(self.address, credentials)
        else:
            self._server.add_insecure_port(self.address)

    def _handler(self, signal, service):
        def export(data, context):
            self.calls += 1
            data = data.SerializeToString() if self._parser else data
            context.signal = signal
            reply = self.answer(data, context)
            self.headers.append((dict(context.invocation_metadata()), data))
            self.received[signal].append(data)
            return reply or b""

        methods = {"Export": grpc.unary_unary_rpc_method_handler(export, self._parser)}
        return grpc.method_handlers_generic_handler(service, methods)

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()


class Switchable(GrpcBackend):
    def __init__(self, down=False):
        super().__init__(self._answer)
        self.down = down

    def _answer(self, data, context):
        if self.down:
            context.abort(grpc.StatusCode.UNAVAILABLE, "down")

    def wait_for_all(self, ids):
        assert ids
        eventually(lambda: ids <= {span.span_id for span in self.spans}, 60)


class HttpServing:
    """Serves on loopback for the length of a `with` block."""

    def listen(self, port, handler, tls):
        self._server = ThreadingHTTPServer(("127.0.0.1", port), handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class HttpBackend(_Backend, HttpServing):
    """Keeps what it gets. `answer(data, request)` may return a status, headers and a body."""

    def __init__(self, answer=None, tls=None):
        super().__init__()
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        backend = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                backend.calls += 1
                data = self.rfile.read(int(self.headers["Content-Length"]))
                status, headers, *body = (answer and answer(data, self)) or (200, {})
                if status == 200:
                    backend.headers.append((self.headers, data))
                    backend.received[self.path.rpartition("/")[2]].append(data)
                self.send_response(status)
                for header in {"Content-Length": len(b"".join(body)), **headers}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.writelines(body)

            def log_message(self, *_):
                pass

        self.listen(int(self.address[10:]), Handler, tls)
