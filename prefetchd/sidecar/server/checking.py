"""Trying a config's streams, without serving them."""

import contextlib
from collections.abc import Iterator

from ...errors import DataError, SidecarError, os_error_text, printable
from ...ipc.ring import Ring
from ...order.state import ResumePoint
from ...pipeline.pipeline import Pipeline
from ..config import Config, ConfigError
from ..protocol import Message
from .ring_batch import RingBatch, ring_refusal
from .sender import open_pipeline


def try_opening(config: Config, name: str) -> None:
    """Opens the stream's source and makes its ring, and lets both go."""
    with _opened(config, name):
        pass


def try_first_batch(config: Config, name: str) -> Message:
    """Also tries the features and the transform. Returns the columns and the ring's size."""
    with _opened(config, name) as (pipeline, ring):
        run = pipeline.start(ResumePoint())
        while (delivery := run.take()) and delivery.resume_points is None:
            pass
        ring_batch = RingBatch(delivery.batch if delivery else {}, ring)
        ring_batch.copy_into_ring()
        columns = {column: f"{dtype} {shape}" for column, dtype, shape in ring_batch.schema}
        return {"columns": columns, "ring_bytes": ring.usage()[1]}


@contextlib.contextmanager
def _opened(config: Config, name: str) -> Iterator[tuple[Pipeline, Ring]]:
    """Its errors name the file and the stream."""
    where = f"{config.path}: streams.{printable(name)}"
    try:
        with contextlib.closing(Ring(others_write=False, refusal=ring_refusal)) as ring:
            pipeline, _ = open_pipeline(config.streams[name].options, ring)
            with contextlib.closing(pipeline):
                yield pipeline, ring
    except SidecarError as error:
        raise SidecarError(f"{where}: {error}") from None
    except DataError as error:
        error.add_note(f"It is read by {where}")
        raise
    except OSError as error:
        raise ConfigError(f"{where}.source: {os_error_text(error)}") from None
    except Exception as error:
        kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        raise ConfigError(f"{where}: {kind}{error}") from None
