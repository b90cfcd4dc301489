"""The replicas behind a gateway's name, and a connection to one of them."""

from __future__ import annotations

import socket
import ssl
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

from yarl import URL

from otel_causal.basics import SECOND, InputError
from otel_causal.connections import tls_context, token_of
from otel_causal.probe import protocol
from otel_causal.settings import Settings

_TIMEOUT = 3 * SECOND
_HTTP_PORT = 4318
_WRONG_PORT = "give the address that `serve` has as --http, which is usually on port 4318"
_MEANINGS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "it wants its token, in --token-file or OTEL_CAUSAL_TOKEN",
    HTTPStatus.NOT_FOUND: f"it takes no probes: {_WRONG_PORT}. Or upgrade it",
}


class Unreachable(Exception):
    """The message is for the user."""


class Gateway:
    """No proxy is used, since its delays would spoil the measurement."""

    def __init__(self, settings: Settings) -> None:
        url = _url_in(settings.to)
        self.host, self.port = url.raw_host or "", url.explicit_port or _HTTP_PORT
        self.path = url.raw_path.rstrip("/").removesuffix("/v1/traces") + protocol.ROUTE
        self.headers = {"Content-Type": "application/json"}
        if token := token_of(settings.token, settings.token_file):
            self.headers["Authorization"] = f"Bearer {token}"
        files = settings.ca_file, settings.tls_cert, settings.tls_key
        if any(files) and url.scheme != "https":
            raise InputError("--ca-file and --tls-cert need an https:// address in --to")
        self.tls = tls_context(ssl.Purpose.SERVER_AUTH, *files) if url.scheme == "https" else None

    def replicas(self) -> set[str]:
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise Unreachable(f"its name is not found: {_cause(error)}") from None
        return {str(address[0]) for *_, address in found}


class Connection(HTTPConnection):
    """It goes to one address, though its certificate and its Host header have the name."""

    def __init__(self, gateway: Gateway, address: str) -> None:
        super().__init__(gateway.host, gateway.port)
        self._gateway, self._address = gateway, address

    def connect(self) -> None:
        self.sock = socket.create_connection((self._address, self.port), _TIMEOUT / SECOND)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._gateway.tls:
            self.sock = self._gateway.tls.wrap_socket(self.sock, server_hostname=self.host)

    def open(self) -> None:
        """Ahead of a question, so that the handshake is no part of its trip."""
        try:
            if self.sock is None:
                self.connect()
        except OSError as error:
            self.close()
            raise Unreachable(_cause(error)) from None

    def ask(self, question: bytes) -> bytes:
        try:
            self.request("POST", self._gateway.path, question, self._gateway.headers)
            reply = self.getresponse()
            body = reply.read(protocol.LARGEST_MESSAGE)
        except (OSError, HTTPException) as error:
            self.close()
            raise Unreachable(_cause(error)) from None
        if reply.status == HTTPStatus.OK:
            return body
        self.close()
        said = body.decode(errors="replace") if reply.status == HTTPStatus.BAD_REQUEST else ""
        raise Unreachable(_MEANINGS.get(reply.status, f"it answered HTTP {reply.status} {said}"))


def _url_in(text: str | None) -> URL:
    with suppress(ValueError):
        if (url := URL(text or "")).scheme in ("http", "https") and url.host and not url.user:
            return url
    raise InputError(f"--to: expected http://HOST:PORT or https://HOST:PORT; {_WRONG_PORT}")


def _cause(error: Exception) -> str:
    match error:
        case ssl.SSLCertVerificationError():
            return f"its certificate is not trusted: {error.verify_message}. See --ca-file"
        case ssl.SSLError():
            return f"TLS failed ({error.reason}). It may want --tls-cert, or speak plain http://"
        case TimeoutError():
            return f"no answer in {_TIMEOUT // SECOND} s"
        case ConnectionResetError():
            return "it closed the connection. If it has TLS, use https://"
        case HTTPException():
            return f"its answer is not HTTP/1.1; {_WRONG_PORT}"
    return str(getattr(error, "strerror", None) or error)
