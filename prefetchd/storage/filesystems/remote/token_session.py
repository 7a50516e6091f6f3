"""How google-auth reaches the servers that give it tokens."""

from typing import Any

from . import lazy_imports
from .settings import Settings


def new_session(settings: Settings) -> Any:
    """A `requests.Session` with the proxy and the authorities that obstore is given."""
    requests = lazy_imports.required("requests")
    authorities = None
    if settings.ca_bundle:
        with open(settings.ca_bundle, encoding="ascii", errors="ignore") as bundle:
            authorities = bundle.read()

    class Adapter(requests.adapters.HTTPAdapter):  # type: ignore[name-defined,misc]
        def send(self, request: Any, **keywords: Any) -> Any:
            if settings.proxy_url:  # a session's own proxies lose to the variables
                keywords["proxies"] = {"all": settings.proxy_url}
            return super().send(request, **keywords)

        def cert_verify(self, pool: Any, *arguments: Any) -> None:
            super().cert_verify(pool, *arguments)
            if authorities and pool.scheme == "https":  # `verify` would replace the usual ones
                pool.conn_kw["ca_cert_data"] = authorities

    session = requests.Session()
    session.auth = lambda request: request  # or a login in ~/.netrc would replace google-auth's
    for scheme in ("http://", "https://"):
        session.mount(scheme, Adapter())
    return session
