"""The shapes that a record's int64 features state, as "height" and "width" do."""

import os
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ...codec.arrays import Array
from .guess import words_of

_WIDTH_WORDS = {"height": ["width"], "h": ["w"], "rows": ["cols", "columns"]}
_CHANNEL_WORDS = {"channels", "channel", "depth", "c", "bands"}
_SHAPE_WORDS = {"shape", "dims", "size"}
_AXIS_WORDS = {*_WIDTH_WORDS, *_CHANNEL_WORDS, *_SHAPE_WORDS}.union(*_WIDTH_WORDS.values())
_MOST_TRIED = 8  # of each kind of feature
MOST_AXES = 8


class StatedShape(NamedTuple):
    names: str | tuple[str, ...]  # one feature with every axis, or a feature for each
    axes: Array  # a row for each string

    @property
    def lacks_channels(self) -> bool:
        return len(self.axes[0]) == 2


def may_state_axes(key: str) -> bool:
    return not _AXIS_WORDS.isdisjoint(words_of(key)[-1:])


def stated_shapes(key: str, numbers: Mapping[str, Array], rows: Array) -> Iterator[StatedShape]:
    """Those that might be the shape of `key`'s strings in `rows`, the nearest in name first.

    `numbers` has a row for each record, with -1 where the record lacks that feature.
    """
    nearest = sorted(numbers, key=lambda name: -len(os.path.commonprefix([name, key])))

    def ending_in(words: Container[str]) -> list[str]:
        return [name for name in nearest if words_of(name)[-1] in words][:_MOST_TRIED]

    def stated(names: str | tuple[str, ...]) -> Iterator[StatedShape]:
        parts = [numbers[name][rows] for name in ([names] if isinstance(names, str) else names)]
        axes = np.hstack(parts)
        if axes.min() >= 0 and (isinstance(names, str) or axes.shape[1] == len(names)):
            yield StatedShape(names, axes)

    for name in ending_in(_SHAPE_WORDS):
        if numbers[name].shape[1] > 1 or words_of(name)[-1] != "size":
            yield from stated(name)
    for height in ending_in(_WIDTH_WORDS):
        word = words_of(height)[-1]
        start, _, end = height.lower().rpartition(word)
        widths = {f"{start}{other}{end}".lower() for other in _WIDTH_WORDS[word]}
        for width in (name for name in nearest if name.lower() in widths):
            for channels in ending_in(_CHANNEL_WORDS):
                if channels.lower().startswith(start):
                    yield from stated((height, width, channels))
            yield from stated((height, width))
