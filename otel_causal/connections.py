"""What every connection to a backend needs: its proxy, TLS files, pauses, and secrets kept."""

from __future__ import annotations

import base64
import random
import ssl
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from ipaddress import ip_address, ip_network
from itertools import count
from pathlib import Path
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from otel_causal.basics import InputError


def backoff(first: float, longest: float) -> Iterator[float]:
    """Pauses that double, in seconds. Each is cut at random, so that senders fall out of step."""
    return (min(first * 2 ** min(n, 10), longest) * random.uniform(0.5, 1) for n in count())


def proxy_for(url: URL) -> URL | None:
    """From HTTPS_PROXY, HTTP_PROXY and NO_PROXY, as a Collector reads them."""
    proxies, host = getproxies(), url.host or ""
    proxy = proxies.get(url.scheme)
    if not proxy or host == "localhost" or proxy_bypass(f"{host}:{url.port}"):
        return None
    if any(_is_in(host, one) for one in ("127.0.0.0/8", "::1", *proxies.get("no", "").split(","))):
        return None
    with suppress(ValueError):
        found = URL(proxy if "://" in proxy else f"http://{proxy}")
        if found.scheme in ("http", "https") and found.host:
            return found
    raise InputError(f"{url.scheme.upper()}_PROXY: expected http://HOST:PORT")


def _is_in(host: str, network: str) -> bool:
    """Clusters put their address ranges in NO_PROXY, which urllib does not understand."""
    try:
        return ip_address(host) in ip_network(network.strip(), strict=False)
    except ValueError:
        return False


def read_file(path: Path, what: str = "a TLS file") -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        # A key or token pasted in place of its path must not reach the log.
        shown = path if path.suffix in (".pem", ".crt", ".key", ".txt") else what
        raise InputError(f"cannot read {shown}: {error.strerror}") from None


def token_of(given: str | None, file: Path | None) -> str | None:
    if file:
        given = read_file(file, "--token-file").decode("utf-8-sig", "replace")
    token = given and given.strip()
    if given is not None and not (token and token.isascii() and token.isprintable()):
        raise InputError(f"{file or 'the token'}: expected a token, as one line of ASCII")
    return token


def tls_context(
    purpose: ssl.Purpose, authority: Path | None, cert: Path | None, key: Path | None
) -> ssl.SSLContext:
    """Also how files meant for gRPC are checked, since it accepts bad ones in silence."""
    for path in filter(None, (authority, cert, key)):
        read_file(path)
    try:
        context = ssl.create_default_context(purpose, cafile=authority)
    except ssl.SSLError:
        raise InputError(f"{authority}: not a PEM certificate") from None
    try:
        if cert:
            context.load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise InputError(
            f"{cert} and {key}: not a PEM certificate and the unencrypted key that matches it"
        ) from None
    return context


def redacted(reason: str, secrets: Iterable[str]) -> str:
    """A backend's error may quote the credentials that it was sent."""
    for word in (word for secret in secrets for word in secret.split() if len(word) > 3):
        reason = reason.replace(word, "***")
    return reason[:300]


def seconds_to_wait(retry_after: str) -> float:
    if retry_after.isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return mktime_tz(date) - time.time() if date else 0


def login_in(url: URL | None) -> tuple[str, str]:
    """Its Authorization header and its password, both of which are secret; empty for none."""
    if not url or not url.user:
        return "", ""
    password = url.password or ""
    return f"Basic {base64.b64encode(f'{url.user}:{password}'.encode()).decode()}", password
