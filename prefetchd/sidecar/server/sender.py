"""One pipeline in the sidecar, with its ring, and the sending of its batches to a client."""

import asyncio
import contextlib
import functools
import gc
import itertools
import time
from concurrent.futures import Future

from ...codec.arrays import Batch
from ...ipc import shared_memory
from ...ipc.ring import Ring
from ...order.state import ResumePoint
from ...pipeline.compute_loop.delivery import Delivery, Run
from ...pipeline.explain import explain, slow_stage
from ...pipeline.options import Options
from ...pipeline.pipeline import Pipeline
from ...threads import abandon_when, in_thread
from .. import column_bytes, opened_features
from ..protocol import Message, error_to_dict
from .counters import StreamCounters
from .ring_batch import RingBatch, ring_refusal
from .session import Session, SessionLimits

_GATHER_SECONDS = 0.008


def open_pipeline(options: Options, ring: Ring) -> tuple[Pipeline, SessionLimits]:
    """A pipeline that makes its batches in `ring`, which is given room for them. It blocks."""
    pipeline = Pipeline(options, ring, functools.partial(_copied_into, ring))
    try:
        limits = SessionLimits.for_batches(pipeline.batch_bytes, options.memory)
        # Those sent ahead, as many in the trainer's hands, and a few being made.
        ring.reserve((2 * limits.most_ahead + 4) * pipeline.batch_bytes)
    except BaseException:
        pipeline.close()
        raise
    return pipeline, limits


def _copied_into(ring: Ring, returned: object) -> Batch:
    """Copies a transform's result on the consumer's thread, while it is still in the cache."""
    result = column_bytes.as_arrays(returned)
    for name, column in result.items():
        if column.dtype.kind in "biufc" and not ring.locate(column):
            result[name] = ring.empty(column.shape, column.dtype)
            result[name][...] = column
    return result


class Sender:
    """Serves one client, from wherever it asks. Its methods run on the server's loop."""

    is_shared = False

    def __init__(self, options: Options, counters: StreamCounters) -> None:
        self.options = options
        self.ring = Ring(others_write=not self.is_shared, refusal=ring_refusal)
        self.sessions: list[Session] = []
        self.pipeline: Pipeline | None = None
        self._counters = counters
        self._receivers: list[Session] = []  # those that the current run is sent to
        self._run: Run | None = None
        self._steps = 0  # sent in the current run
        self._sending: asyncio.Task[None] | None = None
        self._flushed_at = 0.0
        self._has_room = asyncio.Event()
        self._is_closed = False
        self._opening = in_thread(self._open, self._pipeline_options())

    async def welcome(self, session: Session) -> None:
        """Tells the session when the pipeline is open, or why it is not."""
        try:
            self.pipeline, session.limits = await asyncio.wrap_future(self._opening)
            session.connection.send(
                {
                    "type": "opened",
                    "description": self.description(),
                    **opened_features.to_fields(self.pipeline.features),
                    "stats": self.pipeline.stats(),
                    "routes": self.pipeline.routes() | shared_memory.routes(),
                    "window": session.limits.most_ahead,
                    "most_held": session.limits.most_held,
                    **self._sharing(),
                }
            )
        except Exception as error:
            self._counters.fail(error)
            session.connection.fail(error)

    def add(self, session: Session) -> None:
        self.sessions.append(session)

    def remove(self, session: Session) -> None:
        self.sessions.remove(session)
        session.abandon()
        self.stop(session)

    def start(self, session: Session, point: ResumePoint, insists: bool) -> None:
        self.stop(session)
        self._begin(point, [session])

    def stop(self, session: Session) -> None:
        if session in self._receivers:
            self._receivers.remove(session)
            self.look_for_room()
            if not self._receivers:
                self._end_run()

    def look_for_room(self) -> None:
        self._has_room.set()

    def description(self) -> Message:
        assert self.pipeline
        return self.pipeline.description._replace(epochs=self.options.epochs)._asdict()

    def report(self) -> Message:
        used, size = self.ring.usage()
        stats = pipeline.stats() if (pipeline := self.pipeline) else None
        if stats:  # the pipeline sees only this sender's waits, which come in bursts
            stats["compute_loop"]["wait_share"] = min(each.wait_share for each in self.sessions)
        explanation = pipeline and stats and explain(stats, pipeline.features, in_sidecar=True)
        return {
            "rank": self.options.rank,
            "world_size": self.options.world_size,
            "state": "running" if self._receivers else "waiting" if self.pipeline else "opening",
            "ring_bytes": size,
            "ring_used_bytes": used,
            "slow_stage": slow_stage(stats) if stats and stats["batches"] > 1 else None,
            "explanation": explanation,
            "clients": [
                {
                    "pid": session.connection.pid,
                    "batches": session.sent,
                    "wait_share": session.wait_share,
                }
                for session in self.sessions
            ],
        }

    def close(self) -> Future[None]:
        """Returns at once, as opening or a read may be stuck."""
        self._is_closed = True
        self._end_run()
        return in_thread(self._shut)

    def _open(self, options: Options) -> tuple[Pipeline, SessionLimits]:
        abandon_when(lambda: self._is_closed)
        return open_pipeline(options, self.ring)

    def _shut(self) -> None:
        with contextlib.closing(self.ring):
            if not self._opening.exception():
                self._opening.result()[0].close()
        # A failed run's traceback holds batches, and an idle process would never collect it.
        gc.collect()

    def _pipeline_options(self) -> Options:
        return self.options

    def _sharing(self) -> Message:
        return {"shared": False}

    def _begin(self, point: ResumePoint, receivers: list[Session]) -> None:
        self._receivers, self._steps = receivers, 0
        self._sending = asyncio.create_task(self._serve(point))

    def _run_from(self, point: ResumePoint) -> Run:
        assert self.pipeline
        return self.pipeline.start(point)

    def _end_run(self) -> None:
        if self._sending:
            self._sending.cancel()
        if self._run:
            self._run.stop()
        self._sending = self._run = None
        self._receivers = []

    def _after_run(self, is_whole: bool) -> None:
        self._end_run()

    async def _serve(self, point: ResumePoint) -> None:
        try:
            self._run = run = self._run or self._run_from(point)
            while await self._send_next(run):
                pass
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # a transform's SystemExit must not end the other streams
            self._counters.fail(error)
            for session in self._receivers:
                session.tell("error", error=error_to_dict(error))
            self._after_run(is_whole=False)
        else:
            for session in self._receivers:
                session.tell("end")
            self._after_run(is_whole=True)

    async def _send_next(self, run: Run) -> bool:
        """Waits for a batch, and sends it with those that follow it closely."""
        await self._wait_for_room()
        if not await run.fill_async():
            return False
        deliveries = await self._gather(run)
        errors: list[Message] = []
        for delivery, following in itertools.pairwise([*deliveries, Delivery()]):
            if delivery.resume_points is None:
                errors = list(map(error_to_dict, delivery.skipped))
                if not following.resume_points:  # or they go with their batch
                    for session in self._receivers:
                        session.tell("skipped", skipped=errors)
                    errors = []
                continue
            ring_batch = RingBatch(delivery.batch, self.ring)
            if ring_batch.outside_ring:
                await self._copy_into_ring(ring_batch)
            if self._room() <= 0:  # a latecomer may have less than the others
                self._flush()
                await self._wait_for_room()
            for session in self._receivers:
                session.queue_batch(ring_batch, delivery, errors)
            errors = []
            self._steps += 1
            self._counters.count(delivery.rows)
        self._flush()
        return True

    async def _wait_for_room(self) -> None:
        while self._room() <= 0:
            self._has_room.clear()
            await self._has_room.wait()

    def _room(self) -> int:
        return min([session.room for session in self._receivers])

    async def _gather(self, run: Run) -> list[Delivery]:
        """Waking a client is dear, and so is each return to Python with cold caches."""
        deliveries: list[Delivery] = []
        room, batches = self._room(), 0
        enough = min(room, self._receivers[0].limits.most_ahead / 2)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._flushed_at + _GATHER_SECONDS - time.monotonic()):
                while batches < room:
                    is_over = run.collect()
                    if delivery := run.poll():
                        deliveries.append(delivery)
                        batches += delivery.resume_points is not None
                    elif is_over or batches >= enough:
                        break
                    else:
                        await run.wait_async()
        return deliveries

    async def _copy_into_ring(self, ring_batch: RingBatch) -> None:
        if all(column_bytes.is_quick_to_write(column) for _, _, column in ring_batch.outside_ring):
            ring_batch.copy_into_ring()
        else:
            self._flush()
            await asyncio.wrap_future(in_thread(ring_batch.copy_into_ring))

    def _flush(self) -> None:
        for session in self._receivers:
            session.flush()
        self._flushed_at = time.monotonic()
