import gzip
import json
import ssl

import grpc
import pytest
import requests
import trustme

from tests.support.running import GrpcBackend, HttpBackend, Sidecar, eventually, free_address, run
from tests.support.spans import Sketch, wire

DATA = wire(Sketch("work", 0, 1))
SECRET = "s3cr3t-value"


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    blobs = {
        "ca": authority.cert_pem,
        "cert": issued.cert_chain_pems[0],
        "key": issued.private_key_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(folder / name)
    return {name: folder / name for name in blobs}


def test_receivers_require_tls_and_a_client_certificate(pem):
    flags = "--tls-cert", pem["cert"], "--tls-key", pem["key"], "--tls-client-ca", pem["ca"]
    with Sidecar(*flags) as sidecar:
        url, headers = (
            f"https://{sidecar.http}/v1/traces",
            {"Content-Type": "application/x-protobuf"},
        )
        own = str(pem["cert"]), str(pem["key"])
        assert requests.post(url, DATA, headers=headers, verify=pem["ca"], cert=own).ok
        with pytest.raises(requests.ConnectionError):
            requests.post(url, DATA, headers=headers, verify=pem["ca"])
        with pytest.raises(grpc.RpcError):
            sidecar.send(DATA)
        files = [pem[name].read_bytes() for name in ("ca", "key", "cert")]
        sidecar.channel = grpc.secure_channel(sidecar.grpc, grpc.ssl_channel_credentials(files[0]))
        with pytest.raises(grpc.RpcError):
            sidecar.send(DATA)
        sidecar.channel = grpc.secure_channel(sidecar.grpc, grpc.ssl_channel_credentials(*files))
        sidecar.send(DATA)
        assert sidecar.total("causal_spans_received_total") == 2


def test_the_token_guards_the_receivers_and_the_report_but_not_the_probes(tmp_path):
    (tmp_path / "token").write_text(f"\ufeff{SECRET}\r\n")
    with Sidecar("--token-file", tmp_path / "token") as sidecar:
        for offered in ("", "Bearer wrong", "Basic !", SECRET):
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                sidecar.send(DATA, metadata=[("authorization", offered)])
            assert sidecar.post(DATA, Authorization=offered).status_code == 401
        sidecar.send(DATA, metadata=[("authorization", f"Bearer {SECRET}")])
        assert sidecar.post(DATA, Authorization=f"bearer {SECRET}").ok
        for path in ("/", "/clocks"):
            assert sidecar.get(path).status_code == 401
            assert sidecar.get(path, auth=("anyone", SECRET)).ok
        assert sidecar.get("/readyz").ok
        assert sidecar.total("causal_spans_received_total") == 2
        assert SECRET not in sidecar.output


def test_exporters_use_the_standard_variables(pem):
    seen = []
    pair = pem["key"].read_bytes(), pem["cert"].read_bytes()
    over_grpc = GrpcBackend(
        lambda data, context: seen.append(dict(context.invocation_metadata())["x-key"]),
        grpc.ssl_server_credentials([pair], pem["ca"].read_bytes(), True),
    )
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem["ca"])
    tls.load_cert_chain(pem["cert"], pem["key"])
    tls.verify_mode = ssl.CERT_REQUIRED
    over_http = HttpBackend(lambda data, request: seen.append(request.headers["x-key"]), tls)
    variables = {
        "ENDPOINT": over_http.url,
        "TRACES_ENDPOINT": f"https://{over_grpc.address}",
        "TRACES_PROTOCOL": "grpc",
        "HEADERS": "other=1, X-Key=a%20b",
        "LOGS_HEADERS": "x-key=logs",
        "COMPRESSION": "gzip",
        "CERTIFICATE": pem["ca"],
        "CLIENT_CERTIFICATE": pem["cert"],
        "CLIENT_KEY": pem["key"],
    }
    env = {f"OTEL_EXPORTER_OTLP_{name}": str(value) for name, value in variables.items()}
    with over_grpc, over_http, Sidecar("--hold=0", env=env) as sidecar:
        sidecar.send(DATA)
        over_grpc.wait_for(1)
        sidecar.send(b"\n\x00", "logs")
        assert gzip.decompress(eventually(lambda: over_http.received["logs"])[0]) == b"\n\x00"
    assert seen == ["a b", "logs"]


def test_secrets_reach_neither_the_log_nor_a_label():
    def quote(data, context):
        context.abort(grpc.StatusCode.UNAUTHENTICATED, f"bad key {SECRET}")

    env = {"OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer {SECRET}"}
    with GrpcBackend(quote) as telling, HttpBackend(lambda data, request: (403, {})) as refusing:
        with_login = [
            f"http://me:{SECRET}@{a}/?key={SECRET}" for a in (refusing.address, telling.address)
        ]
        flags = [
            f"--export={url}" for url in (telling.url, f"named={with_login[0]}", with_login[1])
        ]
        with Sidecar("--hold=1ms", *flags, env=env) as sidecar:
            sidecar.send(DATA)
            eventually(lambda: sidecar.output.count("declines") == 2 and "trying" in sidecar.output)
            assert SECRET not in sidecar.output + sidecar.get("/metrics").text


def test_bad_security_settings_stop_start_up_without_quoting_secrets(pem):
    own = free_address()

    def refusal(*flags, **variables):
        listeners = "--grpc", free_address(), "--http", own, "--metrics", free_address()
        env = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()}
        done = run("serve", *listeners, *flags, env=env)
        assert (done.returncode, done.stderr.count("\n"), SECRET in done.stderr) == (2, 1, False)
        return done.stderr

    export = f"--export=grpcs://{free_address()}"
    assert "both --tls-cert and --tls-key" in refusal("--tls-cert", pem["cert"])
    assert "not a PEM certificate" in refusal("--tls-cert", pem["key"], "--tls-key", pem["key"])
    assert "not a PEM certificate" in refusal(export, CERTIFICATE=str(pem["key"]))
    assert "item 1 is not NAME=VALUE" in refusal(export, HEADERS=f"Bearer {SECRET}")
    for flags, variables in [
        ([f"--export=http://{free_address()}"], {"HEADERS": f"key={SECRET}"}),
        ([], {"HEADERS": f"key={SECRET}", "ENDPOINT": f"http://{free_address()}"}),
        ([], {"LOGS_HEADERS": f"key={SECRET}", "LOGS_ENDPOINT": f"http://{free_address()}"}),
    ]:
        assert "HEADERS seems to be for" in refusal(export, *flags, **variables)
    assert "Percent-encode" in refusal(f"--export=http://me:{SECRET}")
    named = f"--export=a=grpcs://{free_address()}"
    assert "expected none or gzip" in refusal(named, "--export-option=a.compression=zstd")
    assert "an unknown key" in refusal(named, f"--export-option=a.token={SECRET}")
    assert "--export NAME=URL" in refusal(named, f"--export-option=b.header.key={SECRET}")
    for url, option, told in [
        ("http://", "protocol=grpc", "a.protocol contradicts the URL's http://"),
        ("grpc://", "protocol=http/json", "a.protocol contradicts"),
        ("http://", "certificate=ca.pem", "a.certificate contradicts"),
        ("https://", "insecure=true", "a.insecure contradicts"),
        ("http://me:x@", f"header.Authorization={SECRET}", "the URL has a login too"),
        ("http://", "header.Content-Length=3", "content-length is set for each request"),
    ]:
        assert told in refusal(f"--export=a={url}{free_address()}", f"--export-option=a.{option}")
    assert "a scheme and a host" in refusal("--cors-origin=example.com")
    assert "two exporters are named a" in refusal(named, "--export=a=console")
    assert "is empty" in run("check", "-", env={"OTEL_CAUSAL_TOKEN": ""}).stderr
    assert "cannot read" in refusal("--token-file", SECRET)
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in refusal(ENDPOINT=f"http://me:{SECRET}@{own}")


def test_a_named_exporter_has_its_own_headers_and_tls_and_none_of_the_shared(pem, tmp_path):
    def backend(name, tls=None):
        return HttpBackend(lambda data, request: seen.update({name: request.headers["x-key"]}), tls)

    seen, tls = {}, ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pem["cert"], pem["key"])
    with backend("own", tls) as own, backend("bare") as bare, backend("old") as old:
        config = {
            "export": [f"own={own.url}", f"bare={bare.url}", old.url],
            "export_option": {"own.header.X-Key": "a=b, 5%20", "own.certificate": str(pem["ca"])},
        }
        (tmp_path / "config").write_text(json.dumps(config))
        env = {"OTEL_EXPORTER_OTLP_HEADERS": "x-key=shared"}
        with Sidecar("--config", tmp_path / "config", "--hold=0", env=env) as sidecar:
            sidecar.send(DATA)
            eventually(lambda: sidecar.total("causal_spans_exported_total", exporter="own"))
            assert sidecar.stop() == 0
        assert seen == {"own": "a=b, 5%20", "bare": None, "old": "shared"}


def test_a_key_goes_to_the_endpoint_that_it_was_given_with():
    seen = []
    with HttpBackend(lambda data, request: seen.append(request.headers["x-key"])) as vendor:
        env = {"OTEL_EXPORTER_OTLP_HEADERS": "x-key=k", "OTEL_EXPORTER_OTLP_ENDPOINT": vendor.url}
        with Sidecar("--hold=0", "--export", vendor.url, env=env) as sidecar:
            sidecar.send(DATA)
            assert eventually(lambda: seen) == ["k"]


@pytest.mark.parametrize(
    ("name", "value", "warnings"),
    [("COMPRESSION", "zstd", 1), ("TIMEOUT", "10s", 1), ("TIMEOUT", "0", 0)],
)
def test_a_variable_that_another_program_may_understand_stops_nothing(name, value, warnings):
    env = {f"OTEL_EXPORTER_OTLP_{name}": value}
    with (
        GrpcBackend() as one,
        HttpBackend() as other,
        Sidecar("--hold=0", "--export", one.url, "--export", other.url, env=env) as sidecar,
    ):
        sidecar.send(DATA)
        eventually(lambda: one.received["traces"] and other.received["traces"])
        assert sidecar.output.count(f"{name} is ignored") == warnings


def test_what_is_written_to_disk_is_for_its_owner_alone(tmp_path):
    (spool := tmp_path / "spool").mkdir(mode=0o755)
    with Sidecar("--spool", spool, "--export", f"file:{tmp_path}/out", "--hold=0") as sidecar:
        sidecar.send(DATA)
        eventually(lambda: (tmp_path / "out").stat().st_size)
        files = [tmp_path / "out", *(file for file in spool.iterdir() if file.stat().st_size)]
        assert len(files) > 1
        assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
