"""The messages on the sidecar's socket, as docs/contributing/protocol.md sets them out. No I/O."""

import builtins
import json
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from ..errors import DataError, SidecarError

VERSION = 1
MAX_REQUEST_BYTES = 64 << 10
MAX_REPLY_BYTES = 64 << 20
HANDSHAKE_SECONDS = 5.0

Message = dict[str, Any]

_LENGTH = struct.Struct("<I")
_MOST_ERROR_CHARACTERS = 100_000
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode = json.JSONDecoder().decode


class ProtocolError(SidecarError):
    """The other side sent something that the protocol does not allow."""


class Open(NamedTuple):
    stream: str
    rank: int | None
    world_size: int | None


class Status(NamedTuple):
    pass


class Ask(NamedTuple):
    session: str
    question: str


class Start(NamedTuple):
    place: list[Any]  # a `ResumePoint`, under its name on the wire


class Seek(NamedTuple):
    """A `Start` on a shared stream that means its place, even if the stream has passed it."""

    place: list[Any]


class Stop(NamedTuple):
    run: int


class Ack(NamedTuple):
    taken: int
    released: list[int]
    kept: list[int]
    wait_share: float = 0.0


Request = Open | Status | Ask | Start | Seek | Stop | Ack

# The first message of a connection is one of these, and carries the version.
GREETINGS = (Open, Status, Ask)
_REQUESTS: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (*GREETINGS, Start, Seek, Stop, Ack)
}


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


_FITS: dict[str, Callable[[Any], bool]] = {
    "stream": lambda value: isinstance(value, str),
    "rank": lambda value: value is None or _is_count(value),
    "world_size": lambda value: value is None or _is_count(value),
    "session": lambda value: isinstance(value, str),
    "question": lambda value: value in ("stats", "steps_per_epoch"),
    "place": lambda value: isinstance(value, list),
    "run": _is_count,
    "wait_share": lambda value: type(value) in (int, float) and 0 <= value <= 1,
    "taken": _is_count,
    "released": lambda value: isinstance(value, list) and all(map(_is_count, value)),
    "kept": lambda value: isinstance(value, list) and all(map(_is_count, value)),
}


def frame(message: Message, limit: int = MAX_REPLY_BYTES) -> bytes:
    body = _encode(message).encode()
    if len(body) > limit:
        raise ValueError(f"a message of {len(body):,} bytes is over the limit of {limit:,}")
    return _LENGTH.pack(len(body)) + body


def frame_request(request: Request) -> bytes:
    message = {"type": type(request).__name__.lower(), **request._asdict()}
    if isinstance(request, GREETINGS):
        message["version"] = VERSION
    return frame(message, MAX_REQUEST_BYTES)


def whole_messages(buffer: bytearray, limit: int) -> tuple[list[Message], int]:
    """Those at the front of `buffer`, and how many bytes they take."""
    messages, start = [], 0
    while (body := start + _LENGTH.size) <= len(buffer):
        (size,) = _LENGTH.unpack_from(buffer, start)
        if size > limit:
            raise ProtocolError(f"a message of {size:,} bytes is over the limit of {limit:,}")
        if body + size > len(buffer):
            break
        start = body + size
        try:
            message = _decode(buffer[body:start].decode())
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            raise ProtocolError("a message is not JSON") from None
        if not isinstance(message, dict) or not isinstance(message.get("type"), str):
            raise ProtocolError("a message is not an object with a type")
        messages.append(message)
    return messages, start


def take_requests(buffer: bytearray) -> list[Request]:
    """Removes the whole requests from the front of `buffer`. Raises only `ProtocolError`."""
    try:
        messages, size = whole_messages(buffer, MAX_REQUEST_BYTES)
    except ValueError:  # a number too long for Python
        raise ProtocolError("a message is not JSON") from None
    del buffer[:size]
    return list(map(_request, messages))


def _request(message: Message) -> Request:
    name = message.pop("type")
    if name not in _REQUESTS:
        raise ProtocolError(f"there is no request {name[:40]!r}")
    kind = _REQUESTS[name]
    if kind in GREETINGS:
        version = message.pop("version", None)
        if not _is_count(version):
            raise ProtocolError(f"{name!r} needs a version")
        if version != VERSION:
            raise ProtocolError(
                f"the client speaks protocol version {version}, and the sidecar version {VERSION}"
            )
    if message.keys() != set(kind._fields):
        raise ProtocolError(f"{name!r} must have exactly the fields {list(kind._fields)}")
    for field, value in message.items():
        if not _FITS[field](value):
            raise ProtocolError(f"{name!r} has an invalid {field!r}")
    request: Request = kind(**message)
    return request


def error_to_dict(error: BaseException) -> Message:
    """An exception as data. One that is not built in is known by its nearest built-in base."""
    notes = list(map(str, getattr(error, "__notes__", ())))
    if isinstance(error, DataError):
        fields = (error.cause, error.path, error.record, error.offset, error.feature)
        return {"class": "DataError", "args": fields, "notes": notes}
    text = str(error)[:_MOST_ERROR_CHARACTERS]
    if isinstance(error, SidecarError):
        return {"class": "SidecarError", "args": [text]}
    if isinstance(error, OSError) and error.errno and error.strerror:
        name = None if error.filename is None else str(error.filename)
        return {"class": "OSError", "args": [error.errno, error.strerror, name], "notes": notes}
    for base in type(error).__mro__:
        if _sendable(base.__name__) is base:
            break
    else:
        base = RuntimeError
    if base is not type(error):
        text = f"{type(error).__name__}: {text}"
    elif len(error.args) == 1 and isinstance(error.args[0], str):
        text = error.args[0][:_MOST_ERROR_CHARACTERS]  # a KeyError would quote it twice
    return {"class": base.__name__, "args": [text], "notes": notes}


def error_from_dict(fields: Message) -> Exception:
    own: dict[str, type[Exception]] = {"DataError": DataError, "SidecarError": SidecarError}
    kind = own.get(fields["class"]) or _sendable(fields["class"]) or SidecarError
    error = kind(*fields["args"])
    for note in fields.get("notes", ()):
        error.add_note(note)
    return error


def _sendable(name: str) -> type[Exception] | None:
    """The built-in exception of that name, if one string makes it and it cannot end a `for`."""
    kind = getattr(builtins, name, None)
    unfit = (StopIteration, StopAsyncIteration, ExceptionGroup)
    if not isinstance(kind, type) or not issubclass(kind, Exception) or issubclass(kind, unfit):
        return None
    return None if UnicodeError in kind.__bases__ else kind
