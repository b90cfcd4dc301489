"""Every setting, once. Flags override OTEL_CAUSAL_* variables, which override the YAML file."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from otel_causal import units
from otel_causal.attributes import SDK_VARIABLES
from otel_causal.basics import InputError
from otel_causal.units import Address, Reference

PREFIX = "OTEL_CAUSAL_"
STORES = {"clickhouse": "ClickHouse", "opensearch": "OpenSearch", "elasticsearch": "Elasticsearch"}
BACKENDS = {
    **dict.fromkeys(["jaeger", "jaeger-v1", "jaeger-v3"], "Jaeger"),
    "zipkin": "Zipkin",
    "tempo": "Tempo",
    **STORES,
}
CONFIG_VARIABLE = f"{PREFIX}CONFIG"
# Kubernetes gives every pod these for a Service named otel-causal or otel-causal-something.
_SERVICE_LINK = re.compile(r"OTEL_CAUSAL_(\w+_)?(SERVICE_(HOST|PORT\w*)|PORT(_\d+_\w+)?)")


@dataclass(frozen=True)
class Quirks:
    """What the operator knows about instrumentation that the spans do not say."""

    resolution: Mapping[str, int] = field(default_factory=dict)  # by service, in ns
    backdated: frozenset[str] = frozenset()  # span names


class Spec(NamedTuple):
    parse: Callable[[str], Any]
    metavar: str
    help: str
    default: str | None = None
    many: bool = False
    used_by: str = "serve"  # the groups of commands, as `with_settings` is given them
    secret: bool = False  # has no flag, which any user of the machine could read


def _setting(*args: Any, **kwargs: Any) -> Any:
    spec = Spec(*args, **kwargs)
    unset = () if spec.many else None
    default = unset if spec.default is None else spec.parse(spec.default)
    return field(default=default, repr=not spec.secret, metadata={"spec": spec})


@dataclass(frozen=True)
class Settings:
    """Durations are in nanoseconds and sizes in bytes."""

    grpc: Address = _setting(units.address, "HOST:PORT", "OTLP/gRPC listener.", "127.0.0.1:4317")
    http: Address = _setting(units.address, "HOST:PORT", "OTLP/HTTP listener.", "127.0.0.1:4318")
    metrics: Address = _setting(
        units.address,
        "HOST:PORT",
        "Listener for the report, /metrics and the probes.",
        "127.0.0.1:9464",
    )
    from_: str | None = _setting(
        str,
        "URL",
        "The backend to read traces from. `serve` then receives only probes, on --http, and exports"
        " nothing.",
        used_by="serve proxy",
    )
    listen: Address = _setting(
        units.address, "HOST:PORT", "The proxy's listener.", "127.0.0.1:16680", used_by="proxy"
    )
    max_wait: int = _setting(
        units.duration,
        "DURATION",
        "How long a trace may wait to be judged, before it is shown as stored.",
        "5s",
        used_by="proxy",
    )
    sample: int = _setting(units.count, "N", "Most traces to ask --from for in a minute.", "1000")
    lag: int = _setting(
        units.duration, "DURATION", "How long --from may take to store a trace.", "30s"
    )
    prometheus: str | None = _setting(
        str,
        "URL",
        "Use node_exporter's bounds on each clock's error, from this Prometheus.",
        used_by="serve judge",
    )
    to: str | None = _setting(
        str, "URL", "The HTTP listener of a `serve`, such as http://gateway:4318.", used_by="probe"
    )
    export: tuple[str, ...] = _setting(
        str,
        "URL",
        "Where spans go: grpc://, grpcs://, http://, https://, kafka://, file:PATH or console."
        " Repeat it for several. NAME=URL gives one a name.  [default: console]",
        many=True,
    )
    export_option: tuple[str, ...] = _setting(
        str, "NAME.KEY=VALUE", "A header or TLS file for the named exporter. Repeatable.", many=True
    )
    park: str = _setting(
        units.one_of("always", "spooled", "never"),
        "WHEN",
        "Keep what a backend answers with 401, 403, 404 or 500: always, spooled or never.",
        "always",
    )
    forward_header: tuple[str, ...] = _setting(
        str, "NAME", "Pass this header of senders on, as X-Scope-OrgID is. Repeatable.", many=True
    )
    cors_origin: tuple[str, ...] = _setting(
        units.origin,
        "ORIGIN",
        "Let this site's pages send spans; * matches any text. Repeatable.",
        many=True,
    )
    kafka: str | None = _setting(str, "URL", "Also consume spans from kafka://HOST:PORT/TOPIC.")
    kafka_option: tuple[str, ...] = _setting(
        str, "PROPERTY=VALUE", "A librdkafka property, as for TLS or SASL. Repeatable.", many=True
    )
    hold: int = _setting(
        units.duration, "DURATION", "How long a trace waits for more of its spans.", "10s"
    )
    repair: bool = _setting(units.switch, "", "Move the spans of wrong clocks.", "false")
    remember: int = _setting(
        units.duration, "DURATION", "How long a span that has left can judge a late one.", "5m"
    )
    drain: int = _setting(
        units.duration, "DURATION", "How long a shutdown waits for the backends.", "25s"
    )
    spool: Path | None = _setting(
        Path,
        "DIR",
        "Store each request here until it is delivered."
        "  [default: in the user's state folder, unless --hold is 0]",
    )
    no_spool: bool = _setting(
        units.switch, "", "Acknowledge from memory, and lose what is held in a crash.", "false"
    )
    reassign: tuple[tuple[str, str], ...] = _setting(
        units.reassignment,
        "OLD=NEW",
        "Give what the spool keeps for a former exporter to a present one. Repeatable.",
        many=True,
    )
    tls_cert: Path | None = _setting(
        Path, "FILE", "Our own PEM certificate chain.", used_by="serve probe"
    )
    tls_key: Path | None = _setting(Path, "FILE", "Its PEM key.", used_by="serve probe")
    tls_client_ca: Path | None = _setting(Path, "FILE", "Require client certificates from this CA.")
    token_file: Path | None = _setting(
        Path,
        "FILE",
        "The bearer token of `serve`. OTEL_CAUSAL_TOKEN can hold it instead.",
        used_by="serve probe",
    )
    token: str | None = _setting(str, "", "", secret=True)
    max_spool: int = _setting(units.size, "SIZE", "Budget for the spool.", "1GiB")
    max_request: int = _setting(
        units.size, "SIZE", "Largest request, after decompression.", "64MiB"
    )
    max_records: int = _setting(
        units.count, "N", "Most resources, scopes and records in a request.", "500000"
    )
    upload_timeout: int = _setting(
        units.duration, "DURATION", "How long a sender may take over a request.", "30s"
    )
    max_memory: int = _setting(
        units.size, "SIZE", "Budget for arriving, held and queued spans.", "256MiB"
    )
    max_file: int | None = _setting(
        units.size, "SIZE", "Keep only this much of a file exporter's spans, and delete the oldest."
    )
    max_series: int = _setting(units.count, "N", "Most label sets for each metric.", "1000")
    max_clocks: int = _setting(
        units.count, "N", "Most clocks tracked.", "10000", used_by="serve judge proxy"
    )
    clock: str | None = _setting(
        str,
        "NAME",
        "This machine's clock, as its spans name it.  [default: the host's name]",
        used_by="serve probe",
    )
    reference: tuple[Reference, ...] = _setting(
        units.reference,
        "CLOCK[=OFFSET]",
        "A clock known to be right, or to be this far ahead. Repeatable.",
        many=True,
        used_by="serve judge stragglers proxy",
    )
    ignore: tuple[str, ...] = _setting(
        str,
        "NAME",
        "Leave this clock, service or span name out of the verdicts. Repeatable.",
        many=True,
        used_by="serve judge stragglers proxy",
    )
    threshold: int = _setting(
        units.duration,
        "DURATION",
        "The least offset worth blaming.",
        "1ms",
        used_by="serve judge stragglers proxy",
    )
    slow_percent: float = _setting(
        units.percent,
        "N",
        "The least lateness that counts, as a share of a step.",
        "3",
        used_by="serve stragglers",
    )
    max_shift: int = _setting(
        units.duration,
        "DURATION",
        "The most that repair moves a span.",
        "1h",
        used_by="serve repair proxy",
    )
    resolution: tuple[tuple[str, int], ...] = _setting(
        units.service_duration,
        "SERVICE=DURATION",
        "How coarse a service's times are, in place of the guess. Repeatable.",
        many=True,
        used_by="serve judge proxy",
    )
    backdated: tuple[str, ...] = _setting(
        str,
        "SPAN_NAME",
        "Spans that may rightly start before their cause. Repeatable.",
        many=True,
        used_by="serve judge proxy",
    )

    trace_url: str | None = _setting(
        units.trace_url,
        "TEMPLATE",
        "Link each trace in the report to this address, with its id in place of {trace_id}.",
        used_by="serve check",
    )
    service: tuple[str, ...] = _setting(
        str,
        "NAME",
        "Fetch only the traces that pass through it. Repeatable.",
        many=True,
        used_by="serve fetch",
    )
    backend: str | None = _setting(
        units.one_of(*BACKENDS),
        "KIND",
        f"What is at --from: {', '.join(BACKENDS)}.  [default: ask it]",
        used_by="serve fetch proxy",
    )
    table: str | None = _setting(
        str,
        "NAME",
        "The table or the indices to read, in a store.  [default: find it]",
        used_by="serve fetch",
    )
    header: tuple[str, ...] = _setting(
        str,
        "'NAME: VALUE'",
        "Send this header to --from. Repeatable.",
        many=True,
        used_by="serve fetch",
    )
    ca_file: Path | None = _setting(
        Path,
        "FILE",
        "Trust this PEM authority, not the system's.",
        used_by="serve fetch probe proxy",
    )
    max_traces: int = _setting(
        units.count, "N", "Most traces to fetch; past that, a sample.", "5000", used_by="fetch"
    )
    max_answer: int = _setting(
        units.size,
        "SIZE",
        "Largest answer, after decompression.",
        "64MiB",
        used_by="serve fetch proxy",
    )
    timeout: int = _setting(
        units.duration,
        "DURATION",
        "How long --from may take over an answer.",
        "60s",
        used_by="serve fetch proxy",
    )

    def __post_init__(self) -> None:
        if self.spool and self.no_spool:
            raise InputError("--spool and --no-spool contradict each other")
        offsets = dict(self.reference)
        for clock, offset in self.reference:
            if offset != offsets[clock] or clock in self.ignore:
                cause = "is also given to --ignore" if clock in self.ignore else "has two offsets"
                raise InputError(f"the reference {clock} {cause}")

    @property
    def largest_request(self) -> int:
        """One that could never fit the spool would otherwise be retried for ever."""
        return min(self.max_request, self.max_spool * 3 // 4) if self.spool else self.max_request

    @property
    def parks(self) -> bool:
        return self.park == "always" or (self.park == "spooled" and self.spool is not None)

    @property
    def quirks(self) -> Quirks:
        return Quirks(dict(self.resolution), frozenset(self.backdated))


# `from` is a keyword, so its field has an underscore more.
_FIELDS = {setting.name.rstrip("_"): setting for setting in fields(Settings)}
SPECS: dict[str, Spec] = {name: setting.metadata["spec"] for name, setting in _FIELDS.items()}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def load(flags: Mapping[str, Any], environ: Mapping[str, str], file: Path | None) -> Settings:
    values = _from_file(file) if file else {}
    values |= _from_environment(environ)
    for name, value in flags.items():
        if value is not None and value != ():
            values[name] = _parse(name, value, flag(name))
    return Settings(**{_FIELDS[name].name: value for name, value in values.items()})


def _from_file(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader keeps every scalar as text, so that it is parsed as a flag would be.
        document = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}: line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: not UTF-8 or UTF-16 text") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected lines of the form `setting: value`")
    values = {}
    for key, value in document.items():
        name = key.replace("-", "_")
        if name not in SPECS:
            raise InputError(f"{path}: {_unknown(key, SPECS)}")
        if isinstance(value, dict) and SPECS[name].many:
            value = [f"{left}={right}" for left, right in value.items()]
        if SPECS[name].secret and not value:
            raise InputError(f"{path}: {key} is empty; remove it to run without one")
        if value != "":
            values[name] = _parse(name, value, f"{path}: {key}")
    return values


def _from_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    known = {PREFIX + name.upper(): name for name in SPECS}
    values = {}
    for variable, value in environ.items():
        if name := known.get(variable):
            if SPECS[name].secret and not value.strip():
                raise InputError(f"{variable} is empty; unset it to run without one")
            if value:
                items = [item.strip() for item in value.split(",")]
                values[name] = _parse(name, items if SPECS[name].many else value, variable)
        elif variable.startswith(PREFIX) and not _belongs_to_another(variable):
            raise InputError(_unknown(variable, known))
    return values


def _belongs_to_another(variable: str) -> bool:
    return variable in (*SDK_VARIABLES, CONFIG_VARIABLE) or bool(_SERVICE_LINK.fullmatch(variable))


def _unknown(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), 1, 0.8)
    return f"unknown setting {name}" + (f"; did you mean {close[0]}?" if close else "")


def _parse(name: str, value: Any, source: str) -> Any:
    spec = SPECS[name]
    items = value if spec.many and isinstance(value, list | tuple) else [value]
    parsed = []
    for item in items:
        if isinstance(item, list | dict):
            raise InputError(f"{source}: expected a single value")
        try:
            parsed.append(spec.parse(str(item)))
        except ValueError as error:
            given = "" if "@" in str(item) else f", not {item!r}"  # it may hold a login
            raise InputError(f"{source}: {error}{given}") from None
    return tuple(parsed) if spec.many else parsed[0]
