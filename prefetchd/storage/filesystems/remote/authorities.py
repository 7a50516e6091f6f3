"""Whose certificates a web server may have: all that obstore accepts from a bucket."""

import contextlib
import glob
import os
import ssl

from .failures import Failure, Kind

# Python may have a list of its own, as in conda, or none, as from python.org on macOS.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def trusting(ca_bundle: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Many a company's authority is an intermediate one, or lacks fields that Python 3.13 demands.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for path in _system_files():
        with contextlib.suppress(OSError):
            context.load_verify_locations(path)
    if ca_bundle:
        try:
            context.load_verify_locations(ca_bundle)
        except OSError:
            raise Failure(Kind.OTHER, "ca_bundle is no readable PEM file") from None
    return context


def _system_files() -> list[str]:
    """Those that OpenSSL may not have read. In a folder, it finds only files named by a hash."""
    folders = list(filter(None, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)))
    if folders or os.environ.get("SSL_CERT_FILE"):
        paths = [path for folder in folders for path in glob.glob(f"{glob.escape(folder)}/*")]
    else:
        paths = list(filter(os.path.isfile, _SYSTEM_BUNDLES))[:1]
    read = os.path.realpath(ssl.get_default_verify_paths().cafile or "")
    return sorted(set(map(os.path.realpath, paths)) - {read})
