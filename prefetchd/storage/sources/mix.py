"""`Mix`: several sources, drawn from in proportion."""

import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from ...codec.stored_keys import Keys
from ..tfrecord import discovery
from .base import SourceRecipe
from .files import Files
from .image_folder import ImageFolder
from .reprs import as_call
from .slices import Slices


class Mix:
    """Records drawn from several sources in proportion to `weights`.

    Each source cycles on its own, across epochs. `epoch_size` counts records over all ranks, and
    is by default the sum of the sources' sizes. `keys` has a dict for each source, from a column's
    name to the name that this source stores it under. It affects neither the order nor the state.
    """

    def __init__(
        self,
        sources: Iterable[Any],
        weights: Iterable[float],
        *,
        epoch_size: int | None = None,
        keys: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> None:
        if isinstance(sources, str | bytes):
            raise TypeError("Mix needs a list of sources")
        if isinstance(sources, set | frozenset) and len(sources) > 1:
            raise TypeError("a set has no order to match the weights; give the sources as a list")
        is_misread = isinstance(weights, Mapping | set | frozenset | str | bytes | bytearray)
        if is_misread or getattr(weights, "ndim", 1) != 1:
            raise TypeError(
                "weights must be a list of numbers, one for each source in order, "
                f"not this {type(weights).__name__}"
            )
        self.sources = [checked_source(source) for source in sources]
        self.weights = list(map(float, weights))
        self.epoch_size = None if epoch_size is None else operator.index(epoch_size)
        if any(isinstance(source, Mix) for source in self.sources):
            raise TypeError("a Mix cannot hold another; list its sources, and multiply the weights")
        checked_weights(self)
        if self.epoch_size is not None and self.epoch_size < 1:
            raise ValueError(f"epoch_size must be at least 1, not {self.epoch_size}")
        self.keys = _keys_for_each(keys, len(self.sources))

    def __repr__(self) -> str:
        keys = self.keys if any(self.keys) else None
        return as_call(self, self.sources, self.weights, epoch_size=self.epoch_size, keys=keys)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from the first release has no `keys`."""
        vars(self).update({"keys": [{} for _ in state["sources"]]} | state)


def checked_weights(mix: Mix) -> list[float]:
    """A copy, since a program may change them between one Loader and the next."""
    weights = list(map(float, mix.weights))
    if len(mix.sources) != len(weights):
        raise ValueError(f"{len(mix.sources)} sources need as many weights, not {weights}")
    if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise ValueError(f"weights must be 0 or more, and not all 0: {weights}")
    return weights


def checked_keys(mix: Mix) -> list[Keys]:
    """A program may have added or removed sources since it made the Mix."""
    return _keys_for_each(mix.keys if any(mix.keys) else None, len(mix.sources))


def _keys_for_each(keys: Any, count: int) -> list[Keys]:
    if keys is None:
        return [{} for _ in range(count)]
    if isinstance(keys, Mapping | str | bytes) or not isinstance(keys, Iterable):
        raise TypeError(f"keys must be a list with a dict for each source, not {keys!r:.80}")
    checked: list[Keys] = []
    for number, given in enumerate(keys):
        if not isinstance(given := {} if given is None else given, Mapping):
            raise TypeError(f"keys[{number}] must be a dict, not {given!r:.80}")
        for name, key in given.items():
            names = key if isinstance(key, list | tuple) and len(key) == 4 else [key]
            if not all(isinstance(each, str) for each in (name, *names)):
                raise TypeError(
                    f"keys[{number}] must map columns to stored names, not {name!r} to {key!r:.80}"
                )
        checked.append({n: key if isinstance(key, str) else tuple(key) for n, key in given.items()})
    if len(checked) != count:
        raise ValueError(
            f"{count} sources need as many dicts in keys, not {len(checked)}; "
            "give {} for a source that needs no other names"
        )
    return checked


Source = discovery.Paths | Files | ImageFolder | Slices | SourceRecipe | Mix


def checked_source(source: object) -> Source:
    return (
        source
        if isinstance(source, Files | ImageFolder | Slices | SourceRecipe | Mix)
        else discovery.listed(source)
    )
