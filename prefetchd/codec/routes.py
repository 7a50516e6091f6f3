"""Where there is a fast way and a slower one, which of them this process takes."""

import sys

from .. import native
from ..threads import IS_FREE_THREADED
from .specs import EncodedImage, EncodedMask, Features, step_of

# What is done, and how, both in words for people.
Routes = dict[str, str]


def routes_in_use(with_jpeg: bool) -> Routes:
    """Asking about JPEG loads Pillow."""
    routes = _native_routes() if _is_native() else _portable_routes()
    if with_jpeg:
        routes["JPEG"] = _jpeg_route()
    routes["protobuf"] = _protobuf_route()
    if IS_FREE_THREADED:
        is_on = getattr(sys, "_is_gil_enabled")()  # noqa: B009
        routes["GIL"] = "turned back on, by an import or PYTHON_GIL=1" if is_on else "off"
    return routes


def has_images(features: Features) -> bool:
    return any(isinstance(step_of(s), EncodedImage | EncodedMask) for s in features.values())


def _is_native() -> bool:
    return native.ext is not None and native.enabled()  # without the warning of one not built


def _native_routes() -> Routes:
    crc, vectors = native.ext.instructions()
    return {
        "C extension": "in use",
        "CRC32C": "by table (slower)" if crc == "table" else crc,
        "Varints and resizing": vectors or "plain C",
    }


def _portable_routes() -> Routes:
    import crc32c

    cause = native.load_failure or "PREFETCHD_NATIVE is 0"
    how = "with the CPU's instructions" if crc32c.hardware_based else "by table (slower)"
    return {
        "C extension": f"not in use (much slower), as {cause}",
        "CRC32C": f"the crc32c package, {how}",
    }


def _jpeg_route() -> str:
    from .images import jpeg

    if _is_native() and jpeg.has_libjpeg():
        return "Pillow's libjpeg-turbo, a batch at a time"
    if not jpeg.simplejpeg() and not jpeg.has_libjpeg():
        return f"cannot be decoded, as {jpeg.NO_CHECKER}"
    cause = "this Pillow's libjpeg cannot be bound" if _is_native() else "the C is not in use"
    return f"an image at a time (slower), as {cause}"


def _protobuf_route() -> str:
    from google.protobuf.internal import api_implementation

    kind: str = api_implementation.Type()
    reach = " for unusual records" if _is_native() else ""
    return f"pure Python (slower{reach})" if kind == "python" else kind
