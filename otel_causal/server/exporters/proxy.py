"""The proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY give for a URL, as a Collector reads them."""

from __future__ import annotations

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from otel_causal.basics import InputError


def proxy_for(url: URL) -> URL | None:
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
