"""Who may send to us: TLS, client certificates and the bearer token."""

from __future__ import annotations

import base64
import hmac
import ssl

import grpc

from otel_causal.basics import InputError
from otel_causal.connections import read_file, tls_context, token_of
from otel_causal.settings import Settings

NO_TOKEN = "a valid bearer token is required"


class Security:
    def __init__(self, settings: Settings) -> None:
        self._token = token_of(settings.token, settings.token_file)
        self.http_tls: ssl.SSLContext | None = None
        self.grpc_tls: grpc.ServerCredentials | None = None
        cert, key, client_ca = settings.tls_cert, settings.tls_key, settings.tls_client_ca
        if cert and key:
            self.http_tls = tls_context(ssl.Purpose.CLIENT_AUTH, client_ca, cert, key)
            self.http_tls.verify_mode = ssl.CERT_REQUIRED if client_ca else ssl.CERT_NONE
            roots = read_file(client_ca) if client_ca else None
            pair = read_file(key), read_file(cert)
            self.grpc_tls = grpc.ssl_server_credentials([pair], roots, bool(client_ca))
        elif cert or key or client_ca:
            raise InputError("TLS needs both --tls-cert and --tls-key")

    def allows(self, authorization: str) -> bool:
        """A bearer token, or the same as a Basic password, which is all a browser can ask for."""
        if self._token is None:
            return True
        scheme, _, value = authorization.partition(" ")
        offered = value.strip().encode(errors="replace")
        if scheme.lower() == "basic":
            try:
                offered = base64.b64decode(offered).partition(b":")[2]
            except ValueError:
                return False
        return scheme.lower() in ("basic", "bearer") and hmac.compare_digest(
            offered, self._token.encode()
        )
