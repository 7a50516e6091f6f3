"""One `for` in one of DataLoader's workers, and the state that StatefulDataLoader keeps of it."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...arguments import whole_number
from ...order.state import ResumePoint, from_state, to_state
from ...pipeline.options import Options
from ...pipeline.pipeline import Pipeline
from ...pipeline.stages.jobs import Stride
from .tensors import converter_for

logger = logging.getLogger("prefetchd")

WORKER_STATE_VERSION = 1


class WorkerRun:
    """Every nth batch. Nothing is opened or awaited until a batch or the state is asked for."""

    def __init__(
        self, options: Callable[[], Options], worker: Any, start: Callable[[], ResumePoint]
    ) -> None:
        self._options = options
        self._workers: int = worker.num_workers
        self._point = start
        self._turn: int = worker.id  # the other workers' batches between the point and its next

    def batches(self) -> Iterator[Any]:
        with contextlib.closing(self._pipeline) as pipeline:
            run = pipeline.start(self._point(), Stride(self._turn, self._workers))
            as_tensors = converter_for(pipeline.features)
            while delivery := run.take():
                for fault in delivery.skipped:
                    logger.warning("skipped %s", fault)
                if delivery.batch is not None:
                    self._move_to(delivery._replace(batch=None).resume_point, self._workers - 1)
                    yield as_tensors(delivery.batch)

    def state_dict(self) -> dict[str, Any]:
        return {
            "worker_version": WORKER_STATE_VERSION,
            **self._layout(),
            "turn": self._turn,
            "loader": to_state(self._point(), self._pipeline.description),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> ResumePoint:
        if state.get("worker_version") != WORKER_STATE_VERSION:
            raise ValueError(
                "this is not the state of a DataLoader's worker, or it needs a newer prefetchd"
            )
        for name, ours in self._layout().items():
            if state.get(name) != ours:
                raise ValueError(
                    f"the workers' state was saved with {name}={state.get(name)!r:.40}, but it is "
                    f"now {ours!r}; only a state saved with num_workers=0 can change that"
                )
        point = from_state(state.get("loader"), self._pipeline.description)
        self._move_to(lambda: point, whole_number(state.get("turn"), "turn", 0, self._workers - 1))
        return point

    @functools.cached_property
    def _pipeline(self) -> Pipeline:
        return Pipeline(self._options())

    def _move_to(self, point: Callable[[], ResumePoint], turn: int) -> None:
        self._point, self._turn = point, turn

    def _layout(self) -> dict[str, Any]:
        """Each worker stops at a batch of its own, so they could not share out the rest anew."""
        return {"num_workers": self._workers, **self._options().batching._asdict()}
