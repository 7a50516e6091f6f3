"""Which proxy the variables name. Where Python's rules differ, obstore's hold, as for buckets."""

import contextlib
import ipaddress
import os
import urllib.request
from urllib.parse import urlsplit


def proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    exempt = [entry.strip() for entry in _variable("NO_PROXY").split(",")]
    if "*" in exempt or urllib.request.proxy_bypass_environment(  # type: ignore[attr-defined]
        parts.netloc, {"no": ",".join(exempt)}
    ):
        return None
    for network in exempt:  # urllib knows names, but not 10.0.0.0/8
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(parts.hostname or "") in ipaddress.ip_network(network, False):
                return None
    named = (_variable(f"{parts.scheme.upper()}_PROXY"), _variable("ALL_PROXY"))
    return next(filter(_is_proxy, named), None)


def _variable(name: str) -> str:
    return os.environ.get(name, os.environ.get(name.lower(), ""))


def _is_proxy(text: str) -> bool:
    """SOCKS counts, and so fails: it must not be passed by in silence."""
    scheme, _, rest = text.lower().rpartition("://")
    return rest.split() == [rest] and (scheme in ("", "http", "https") or scheme[:5] == "socks")
