"""What a loader's stats mean, in plain words."""

import math
from collections.abc import Mapping
from typing import Any

from ..codec.routes import Routes, has_images
from ..codec.specs import Features

_NEGLIGIBLE_WAIT = 0.05
_BUSY, _CROWDED = 0.9, 0.5  # of the cores' time
_NEGLIGIBLE_TRANSFORM = 0.1  # of the compute loop's time


def slow_stage(stats: Mapping[str, Any]) -> str:
    """What the compute loop waits on: "reading", "decoding" or "transform", or else "compute"."""
    if stats["compute_loop"]["wait_share"] < _NEGLIGIBLE_WAIT:
        return "compute"
    producers, consumers = stats["producers"], stats["consumers"]
    if _waits_for_reads(stats):
        return "reading"
    if consumers["transform_seconds"] > consumers["work_seconds"] / 2:
        return "transform"
    # A record that was only listed is read by a consumer, and that is nearly all of its work.
    return "reading" if producers.get("listed", 0) > producers["records"] / 2 else "decoding"


def _waits_for_reads(stats: Mapping[str, Any]) -> bool:
    """Records are also late while buckets are sorted, or while decoding has every core."""
    consumers, loop = stats["consumers"], stats["compute_loop"]
    waited = loop["first_batch_seconds"] + loop["wait_seconds"]
    reading = min(consumers["wait_for_records_seconds"], stats["producers"]["work_seconds"])
    decoding = consumers["work_seconds"] - consumers["transform_seconds"]
    return bool(reading > waited / 2 and decoding < _BUSY * stats["cores"] * stats["seconds"])


def explain(
    stats: Mapping[str, Any],
    features: Features,
    routes: Routes | None = None,
    *,
    in_sidecar: bool = False,
) -> str:
    """`routes` are those of the process that decodes. They come on a line of their own."""
    diagnosis = _diagnosis(stats, has_images(features), in_sidecar)
    if not routes:
        return diagnosis
    listed = "; ".join(f"{name}: {route}" for name, route in routes.items())
    return f"{diagnosis}\n{listed}."


def _diagnosis(stats: Mapping[str, Any], decodes_images: bool, in_sidecar: bool) -> str:
    loop = stats["compute_loop"]
    # The time is counted between the batches of one `for`.
    if stats["batches"] < 2 or not (loop["work_seconds"] or loop["wait_seconds"]):
        return "Too few batches have been taken to tell. Iterate for a while, and ask again."
    share, stage = loop["wait_share"], slow_stage(stats)
    pace = f"{stats['records_per_second']:,.0f} records/s"
    if stage == "compute":
        return (
            f"The compute loop is not waiting for data ({share:.1%} of its time, at {pace}). "
            f"Your step sets the pace, {_effect_on_the_step(stats, in_sidecar)}"
        )
    finding = f"The compute loop is waiting for data {share:.0%} of its time, at {pace}."
    return f"{finding} The slow stage is {stage}. {_advice(stats, stage, decodes_images)}"


def _effect_on_the_step(stats: Mapping[str, Any], in_sidecar: bool) -> str:
    """A step that waits for the GIL or a core is late, and that counts as its own work."""
    consumers, seconds, processes = stats["consumers"], stats["seconds"], stats.get("processes", {})
    shares_gil = not (in_sidecar or processes.get("count"))
    if shares_gil and consumers["transform_seconds"] > _NEGLIGIBLE_TRANSFORM * seconds:
        return (
            "but transform runs beside it. If that holds the GIL, as Python code does, it makes "
            f"the step late; pass processes={stats['cores']} to run it elsewhere."
        )
    decoding = consumers["work_seconds"] - consumers["transform_seconds"]
    if decoding + processes.get("cpu_seconds", 0) > _CROWDED * stats["cores"] * seconds:
        return (
            "but making the batches takes over half of the cores' time, which can make the step "
            "late. If it is quicker on one batch used again and again, use more cores."
        )
    return "so there is nothing to change here."


def _advice(stats: Mapping[str, Any], stage: str, decodes_images: bool) -> str:
    if stats["strategy"] != "file_queue":
        limit = "nothing" if stats["strategy"] == "serial" else "only one task a stage"
        return f'Under {stats["strategy"]!r} {limit} runs ahead; use strategy="file_queue".'
    memory = stats["memory"]
    busy = memory.get("busy_workers", stats["workers"])  # an older sidecar does not say
    processes = stats.get("processes", {}).get("count", 0)
    wanted, kind = max((stats["workers"], "workers"), (processes, "processes"))
    if stage != "reading" and busy < wanted:
        return (
            f"The limit is memory, which has room for the batches of only {busy} of the "
            f"{wanted} {kind}; "
            f'memory="{math.ceil(memory["bytes_for_all_workers"] / 1e6)}MB" would keep all busy.'
        )
    if memory["is_tight"]:
        return (
            "The limit is memory, which leaves little room to read ahead; "
            "raise memory, or lower shuffle_buffer."
        )
    if stage == "transform":
        return _transform_advice(stats["workers"], processes, stats["cores"])
    if stats["workers"] < stats["cores"]:
        return f"Raise workers from {stats['workers']} towards the {stats['cores']} usable cores."
    if stage == "reading":
        return (
            "If storage is the limit, raise workers and memory for more reads at once, or use a "
            "faster disk or the remote cache. If the files are compressed, use more shards, or "
            "store them plain with `prefetchd convert`."
        )
    smaller = " store images smaller with `prefetchd pack --size`," if decodes_images else ""
    return (
        f"Ask for fewer features,{smaller} or use more cores. "
        "If your step holds the GIL, run the loader as a sidecar (`prefetchd serve`)."
    )


def _transform_advice(workers: int, processes: int, cores: int) -> str:
    cheaper = "make it work on whole arrays, or move it to the accelerator."
    if 0 < processes < cores:
        return f"Raise processes from {processes} towards the {cores} usable cores."
    if processes or cores == 1:
        return f"It can use every core already, so {cheaper}"
    if workers < cores:
        cheaper = f"raise workers from {workers} towards the {cores} usable cores."
    return (
        f"If it holds the GIL, as Python code does, pass processes={cores} to run it on every "
        f"core. Otherwise {cheaper}"
    )
