"""What a record of a TFDS data set is once it is decoded."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...codec.arrays import BufferPool
from ...codec.decoder import Decoder
from ...codec.records import Records
from ..common.tfds import TFDSInputs

logger = logging.getLogger("prefetchd")


class DecodedFeature(NamedTuple):
    dtype: str
    shape: tuple[int | None, ...]
    classes: list[str] | None  # the name of each of its labels; of a mask, each that occurs


class RecordDecoder:
    def __init__(self, inputs: TFDSInputs) -> None:
        self._decoder = Decoder(inputs.features)
        self._columns = inputs.description.columns
        self._classes = inputs.classes

    def decode(self, record: Records) -> dict[str, DecodedFeature] | None:
        """By stored key. None, with a warning, if the record does not fit the features."""
        [(batch, faults)] = self._decoder.decode(record, [1], BufferPool())
        if faults:
            logger.warning("%s", faults[0])
            return None
        return {
            column.stored_name.key: self._described(column.name, column.only_row(batch))
            for column in self._decoder.columns
            if column.stored_name
        }

    def _described(self, name: str, row: Mapping[str, Any]) -> DecodedFeature:
        value, names = row[name], None
        if name in self._classes and np.asarray(value).dtype.kind in "iu":
            labels = np.unique(value) if np.ndim(value) > 1 else np.ravel(value)
            names = class_names(labels.tolist(), self._classes[name])
        return DecodedFeature(self._columns[name].dtype, _shape(value), names)


def class_names(labels: Iterable[int], names: Sequence[str]) -> list[str]:
    return [names[label] if 0 <= label < len(names) else str(label) for label in labels]


def _shape(value: Any) -> tuple[int | None, ...]:
    """An axis on which a list's steps differ is None."""
    if not isinstance(value, np.ndarray):
        return ()
    items = value.ravel() if value.dtype.hasobject else ()
    steps = [item.shape for item in items if isinstance(item, np.ndarray)]
    axes = (set(sizes) for sizes in zip(*steps, strict=False))
    return (*value.shape, *(sizes.pop() if len(sizes) == 1 else None for sizes in axes))
