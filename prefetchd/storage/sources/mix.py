"""`Mix`: several sources, drawn from in proportion."""

import math
import operator
from collections.abc import Iterable
from typing import Any

from ..tfrecord import discovery
from .files import Files
from .image_folder import ImageFolder
from .slices import Slices


class Mix:
    """Records drawn from several sources in proportion to `weights`.

    Each source cycles on its own, across epochs. `epoch_size` counts records over all ranks, and
    is by default the sum of the sources' sizes.
    """

    def __init__(
        self, sources: Iterable[Any], weights: Iterable[float], *, epoch_size: int | None = None
    ) -> None:
        if isinstance(sources, str | bytes):
            raise TypeError("Mix needs a list of sources")
        self.sources = [checked_source(source) for source in sources]
        self.weights = [float(weight) for weight in weights]
        self.epoch_size = None if epoch_size is None else operator.index(epoch_size)
        if any(isinstance(source, Mix) for source in self.sources):
            raise TypeError("a Mix cannot hold another; list its sources, and multiply the weights")
        if len(self.sources) != len(self.weights):
            raise ValueError(
                f"{len(self.sources)} sources need as many weights, not {self.weights}"
            )
        if not all(0 <= weight < math.inf for weight in self.weights) or not any(self.weights):
            raise ValueError(f"weights must be 0 or more, and not all 0: {self.weights}")
        if self.epoch_size is not None and self.epoch_size < 1:
            raise ValueError(f"epoch_size must be at least 1, not {self.epoch_size}")


Source = discovery.Paths | Files | ImageFolder | Slices | Mix


def checked_source(source: object) -> Source:
    return (
        source
        if isinstance(source, Files | ImageFolder | Slices | Mix)
        else discovery.listed(source)
    )
