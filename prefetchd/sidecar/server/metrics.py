"""The sidecar's status as Prometheus metrics."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ..protocol import Message

_ANSWER_SECONDS = 10.0

_COUNTERS = {
    "batches": "Batches sent. One that several clients share counts once.",
    "records": "Records in those batches.",
    "errors": "Failures to open the stream, or to make a batch.",
}
# For each gauge: its help, and a pipeline's part of it.
_GAUGES: dict[str, tuple[str, Callable[[Message], int]]] = {
    "clients": ("Connected clients.", lambda pipeline: len(pipeline["clients"])),
    "ring_bytes": ("Shared memory.", lambda pipeline: pipeline["ring_bytes"]),
    "ring_used_bytes": ("Shared memory in use.", lambda pipeline: pipeline["ring_used_bytes"]),
}
_STAGES = ("reading", "decoding", "transform", "compute")


def import_prometheus() -> ModuleType:
    try:
        import prometheus_client.core
    except ImportError:
        raise ImportError(
            "[metrics] needs prometheus-client; install prefetchd's `metrics` extra"
        ) from None
    return prometheus_client


@contextlib.contextmanager
def serving(host: str, port: int, status: Callable[[], Message]) -> Iterator[None]:
    """Answers HTTP on threads of its own. `status` is called on the running loop."""
    prometheus = import_prometheus()
    registry = prometheus.CollectorRegistry()
    registry.register(_Collector(status))
    prometheus.ProcessCollector(registry=registry)
    try:
        server, _ = prometheus.start_http_server(port, host, registry)
    except OSError as error:
        raise OSError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


class _Collector:
    def __init__(self, status: Callable[[], Message]) -> None:
        self._status = status
        self._loop = asyncio.get_running_loop()

    def collect(self) -> Iterator[Any]:
        core = import_prometheus().core
        asking = asyncio.run_coroutine_threadsafe(self._streams(), self._loop)
        streams = asking.result(_ANSWER_SECONDS)
        for key, text in _COUNTERS.items():
            family = core.CounterMetricFamily(f"prefetchd_{key}", text, labels=["stream"])
            for name, stream in streams.items():
                family.add_metric([name], stream[key])
            yield family
        for key, (text, part) in _GAUGES.items():
            family = core.GaugeMetricFamily(f"prefetchd_{key}", text, labels=["stream"])
            for name, stream in streams.items():
                family.add_metric([name], sum(map(part, stream["pipelines"])))
            yield family
        text = "Pipelines whose slow stage is this one."
        family = core.GaugeMetricFamily("prefetchd_slow_stage", text, labels=["stream", "stage"])
        for name, stream in streams.items():
            slow = [pipeline["slow_stage"] for pipeline in stream["pipelines"]]
            for stage in _STAGES:
                family.add_metric([name, stage], slow.count(stage))
        yield family

    async def _streams(self) -> Message:
        streams: Message = self._status()["streams"]
        return streams
