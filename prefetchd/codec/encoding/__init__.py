"""Values and columns to Examples, in the usual layout and in the order given.

One record is `Summary.frame_and_add(values)`. A batch takes these steps:

    batch = CheckedBatch(columns_of(given), summary.string_keys)  # or it is refused, whole
    for chunk in framed_chunks(batch):
        ...  # chunk.data, chunk.offsets
    summary.add_batch(batch)
"""

from .checking import CheckedBatch
from .chunks import FramedChunk, framed_chunks
from .given import column_of, columns_of, named_values
from .input_column import OBJECTS, InputColumn
from .values import (
    EncodedFeature,
    assemble,
    encode_features,
    encode_value,
    entry,
    field,
    varint,
)

__all__ = [
    "OBJECTS",
    "CheckedBatch",
    "EncodedFeature",
    "FramedChunk",
    "InputColumn",
    "assemble",
    "column_of",
    "columns_of",
    "encode_features",
    "encode_value",
    "entry",
    "field",
    "framed_chunks",
    "named_values",
    "varint",
]
