"""A batch with a `Payload` column, which holds the records themselves."""

from typing import Any

from .. import specs
from ..arrays import BufferPool
from ..decoder import Decoder
from ..records import Origin, Records
from .by_features import FeatureEncoder, store_the_same
from .given import named_values


def payloads_of(given: Any, encoder: FeatureEncoder) -> list[bytes] | None:
    """The records, if the batch has them. Its other columns must be what those records hold."""
    features = encoder.features
    if not any(isinstance(spec, specs.Payload) for spec in features.values()):
        return None
    named = named_values(given)
    whole = [name for name in named if isinstance(features.get(name), specs.Payload)]
    if not whole:
        return None
    rest = {n: v for n, v in named.items() if not isinstance(features.get(n), specs.Key)}
    columns = {
        column.name.key: column for column in encoder.columns(rest) if column.name.key in whole
    }
    first, *copies = (column.part(0, column.rows).row_values() for column in columns.values())
    if not all(isinstance(payload, bytes | bytearray | memoryview) for payload in first):
        raise TypeError(f"column {whole[0]!r} is a Payload, so it needs bytes in every row")
    payloads = list(map(bytes, first))
    others = encoder.columns({name: values for name, values in rest.items() if name not in whole})
    is_same = all(copy == first for copy in copies)
    if others and payloads and is_same:
        read = {name: features[name] for name in rest if name in features and name not in whole}
        records = Records.of(payloads, lambda row, _: Origin("the batch", row, None))
        batch, faults = next(Decoder(read).decode(records, [len(records)], BufferPool()))
        held = {} if faults else {column.name: column for column in encoder.columns(batch)}
        is_same = all(c.name in held and store_the_same(c, held[c.name]) for c in others)
    if not is_same:
        raise ValueError(
            f"column {whole[0]!r} holds whole records, and the other columns differ from them; "
            "leave out one or the other"
        )
    return payloads
