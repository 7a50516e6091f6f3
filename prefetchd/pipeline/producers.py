"""Producers: pull a span from the filename queue, read and check a block, and queue its records."""

from .engine import Engine
from .filename_queue import FilenameQueue
from .lanes import Lane, Reading
from .stats import Stats


async def produce(filenames: FilenameQueue, engine: Engine, stats: Stats) -> None:
    while True:
        # In a call of its own, so that an idle producer holds no block.
        await _carry(*await filenames.get(), engine, stats)
        filenames.task_done()


async def _carry(lane: Lane, reading: Reading, engine: Engine, stats: Stats) -> None:
    try:
        piece = await engine.work(stats.reading, reading.read)
    except Exception as error:
        lane.receive(reading, error)
    else:
        stats.count_read(len(piece.records), piece.records.nbytes)
        lane.receive(reading, piece)
