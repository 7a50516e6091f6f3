"""Values and columns to Examples, in the usual layout and in the order given.

One record is `Summary.frame_and_add(values)`. A batch takes these steps:

    batch = CheckedBatch(columns_of(given), summary.string_keys)  # or it is refused, whole
    for piece in framed_pieces(batch):
        ...  # piece.data, piece.offsets
    summary.add_batch(batch)
"""

from .checking import CheckedBatch
from .column import OBJECTS, Column
from .given import column_of, columns_of, named_values
from .pieces import Piece, framed_pieces
from .values import (
    Encoded,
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
    "Column",
    "Encoded",
    "Piece",
    "assemble",
    "column_of",
    "columns_of",
    "encode_features",
    "encode_value",
    "entry",
    "field",
    "framed_pieces",
    "named_values",
    "varint",
]
