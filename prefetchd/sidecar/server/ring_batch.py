"""A batch whose columns lie in the ring, where a client can map them."""

from ...codec.arrays import Array, Batch
from ...errors import SidecarError
from ...ipc.ring import Ring, Segment
from .. import column_bytes
from ..column_bytes import ColumnTypes, Part


def ring_refusal(reason: str) -> SidecarError:
    return SidecarError(f"the ring {reason}; lower batch_size, or give the sidecar more")


class RingBatch:
    """Its buffers stay as they are for as long as this lives."""

    __slots__ = ("_arrays", "_ring", "schema", "parts", "segments", "outside_ring")

    def __init__(self, batch: Batch, ring: Ring) -> None:
        """Finds the columns that are in the ring. `copy_into_ring` must follow if any is not."""
        self.schema: ColumnTypes = []
        self.parts: list[Part] = []
        self.segments: set[Segment] = set()
        self.outside_ring: list[tuple[int, str, Array]] = []
        self._arrays = list(batch.values())
        self._ring = ring
        for name, column in batch.items():
            part = self._part(column)
            if part is None and column.size:
                self.outside_ring.append((len(self.parts), name, column))
            self.parts.append(part)
            self.schema.append((name, column.dtype, column.shape))

    def copy_into_ring(self) -> None:
        for at, name, column in self.outside_ring:
            self._arrays[at] = column_bytes.write_column(name, column, self._ring)
            self.parts[at] = self._part(self._arrays[at])
        self.outside_ring = []

    def _part(self, array: Array) -> Part:
        if (found := self._ring.locate(array)) is None:
            return None
        segment, offset = found
        self.segments.add(segment)
        return segment.number, offset, array.nbytes
