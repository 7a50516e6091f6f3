"""One pipeline in the sidecar, with its ring, and the sending of its batches to a client."""

import asyncio
import contextlib
import dataclasses
import functools
import gc
from concurrent.futures import Future
from typing import Any

from ..codec.arrays import Batch
from ..codec.spec_dicts import to_dicts
from ..order.state import ResumePoint
from ..pipeline.delivery import Delivery, Run
from ..pipeline.explain import explain, slow_stage
from ..pipeline.options import Options, Transform
from ..pipeline.pipeline import Pipeline
from ..threads import in_thread
from . import packing
from .member import Limits, Member, Parcel
from .meter import Meter
from .protocol import Message, error_table
from .ring import Ring


def open_feed(options: Options, ring: Ring) -> tuple[Pipeline, Limits]:
    """A pipeline that makes its batches in `ring`, which is given room for them. It blocks."""
    if options.transform:
        transform = functools.partial(_transform_into, ring, options.transform)
        options = dataclasses.replace(options, transform=transform)
    feed = Pipeline(options, ring)
    try:
        limits = Limits.for_batches(feed.batch_bytes, options.memory)
        # A window on its way, one in the trainer's hands, and a few being made.
        ring.reserve((2 * limits.window + 4) * feed.batch_bytes)
    except BaseException:
        feed.close()
        raise
    return feed, limits


def _transform_into(ring: Ring, transform: Transform, batch: Batch, rng: Any) -> Batch:
    """Copies the result on the consumer's thread, while it is still in the cache."""
    result = packing.as_arrays(transform(batch, rng))
    for name, column in result.items():
        if column.dtype.kind in "biufc" and not ring.locate(column):
            result[name] = ring.empty(column.shape, column.dtype)
            result[name][...] = column
    return result


def _next_ready(run: Run) -> Delivery | None:
    run.collect()
    return run.poll()


class Relay:
    """Serves one client, from wherever it asks. All but `open_feed` runs on the server's loop."""

    is_shared = False

    def __init__(self, options: Options, meter: Meter) -> None:
        self.options = options
        self.ring = Ring(clients_write=not self.is_shared)
        self.members: list[Member] = []
        self.feed: Pipeline | None = None
        self._meter = meter
        self._audience: list[Member] = []  # those that the current run is sent to
        self._run: Run | None = None
        self._steps = 0  # sent in the current run
        self._pump: asyncio.Task[None] | None = None
        self._has_room = asyncio.Event()
        self._opening = in_thread(open_feed, self._feed_options(), self.ring)

    async def welcome(self, member: Member) -> None:
        """Tells the member when the pipeline is open, or why it is not."""
        try:
            self.feed, member.limits = await asyncio.wrap_future(self._opening)
            member.peer.send(
                {
                    "type": "opened",
                    "description": self.description(),
                    "features": to_dicts(self.feed.features),
                    "stats": self.feed.stats(),
                    **member.limits._asdict(),
                    **self._sharing(),
                }
            )
        except Exception as error:
            self._meter.fail(error)
            member.peer.fail(error)

    def add(self, member: Member) -> None:
        self.members.append(member)

    def remove(self, member: Member) -> None:
        self.members.remove(member)
        member.abandon()
        self.stop(member)

    def start(self, member: Member, place: ResumePoint) -> None:
        self.stop(member)
        self._begin(place, [member])

    def stop(self, member: Member) -> None:
        if member in self._audience:
            self._audience.remove(member)
            self.look_for_room()
            if not self._audience:
                self._end_run()

    def look_for_room(self) -> None:
        self._has_room.set()

    def description(self) -> Message:
        assert self.feed
        return self.feed.description._replace(epochs=self.options.epochs)._asdict()

    def report(self) -> Message:
        used, size = self.ring.usage()
        stats = self.feed.stats() if self.feed else None
        if stats:  # the pipeline sees only this relay's waits, in bursts of a window
            stats["compute_loop"]["wait_share"] = min(each.wait_share for each in self.members)
        return {
            "rank": self.options.rank,
            "world_size": self.options.world_size,
            "state": "running" if self._audience else "waiting" if self.feed else "opening",
            "ring_bytes": size,
            "ring_used_bytes": used,
            "slow_stage": slow_stage(stats) if stats and stats["batches"] > 1 else None,
            "explanation": explain(stats) if stats else None,
            "clients": [
                {"pid": member.peer.pid, "batches": member.sent, "wait_share": member.wait_share}
                for member in self.members
            ],
        }

    def close(self) -> Future[None]:
        """Returns at once, as opening or a read may be stuck."""
        self._end_run()
        return in_thread(self._shut)

    def _shut(self) -> None:
        with contextlib.closing(self.ring):
            if not self._opening.exception():
                self._opening.result()[0].close()
        # A failed run's traceback holds batches, and an idle process would never collect it.
        gc.collect()

    def _feed_options(self) -> Options:
        return self.options

    def _sharing(self) -> Message:
        return {"shared": False}

    def _begin(self, place: ResumePoint, audience: list[Member]) -> None:
        self._audience, self._steps = audience, 0
        self._pump = asyncio.create_task(self._serve(place))

    def _run_from(self, place: ResumePoint) -> Run:
        assert self.feed
        return self.feed.start(place)

    def _end_run(self) -> None:
        if self._pump:
            self._pump.cancel()
        if self._run:
            self._run.stop()
        self._pump = self._run = None
        self._audience = []

    def _after_run(self, is_whole: bool) -> None:
        self._end_run()

    async def _serve(self, place: ResumePoint) -> None:
        try:
            self._run = run = self._run or self._run_from(place)
            while await self._send_next(run):
                pass
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # a transform's SystemExit must not end the other streams
            self._meter.fail(error)
            for member in self._audience:
                member.tell("error", error=error_table(error))
            self._after_run(is_whole=False)
        else:
            for member in self._audience:
                member.tell("end")
            self._after_run(is_whole=True)

    async def _send_next(self, run: Run) -> bool:
        """Waits for a batch, and sends it with those that are ready behind it."""
        while (room := min(member.room for member in self._audience)) <= 0:
            self._has_room.clear()
            await self._has_room.wait()
        if (delivery := _next_ready(run) or await run.take_async()) is None:
            return False
        errors: list[Message] = []
        while delivery:
            if delivery.resume_points is None:
                errors = list(map(error_table, delivery.skipped))
                if not (run.ready and run.ready[0].resume_points):  # their batch, if they have one
                    for member in self._audience:
                        member.tell("skipped", skipped=errors)
                    errors = []
            else:
                parcel = Parcel(delivery.batch, self.ring)
                if parcel.strays:
                    await self._copy_strays(parcel)
                for member in self._audience:
                    member.queue_batch(parcel, delivery, errors)
                errors, room = [], room - 1
                self._steps += 1
                self._meter.count(delivery.rows)
            delivery = _next_ready(run) if room else None
        self._flush()
        return True

    async def _copy_strays(self, parcel: Parcel) -> None:
        if all(packing.is_quick_to_pack(column) for _, _, column in parcel.strays):
            parcel.copy_strays()
        else:
            self._flush()
            await asyncio.wrap_future(in_thread(parcel.copy_strays))

    def _flush(self) -> None:
        for member in self._audience:
            member.flush_soon()
