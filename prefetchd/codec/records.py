"""Runs of records, held as references into the blocks that they were read in."""

import collections
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from .. import native
from ..errors import DataError
from .arrays import Array
from .framing import FRAME_BYTES, HEADER_BYTES

# The columns of `Records.refs`. START is the payload's; a SIZE below 0 marks a damaged record.
BLOCK, START, SIZE, ROW = range(4)
# What a record costs besides its payload: its frame, and its ref before and after shuffling.
RECORD_OVERHEAD = FRAME_BYTES + 64

_FEW_BLOCKS = 64


class Origin(NamedTuple):
    path: str
    record: int | None
    offset: int | None


class UnreadFile(Protocol):
    """A local file whose records are to be read straight into their batch."""

    @property
    def handle(self) -> tuple[int | bytes, int, int]:
        """Its descriptor or path, and the size and modification time that it must still have."""

    def read_records(
        self, origins: Sequence[Origin], sizes: Sequence[int]
    ) -> Iterator[bytes | DataError]:
        """Each one's checked payload, or its fault."""


class Block:
    """Records that were read together. `locate(row, start)` says where one came from.

    Rows that are made from records have `reports`: by ROW, the faults of the records under them.
    """

    __slots__ = ("data", "faults", "locate", "source", "reports", "unread")

    def __init__(
        self,
        data: memoryview,
        locate: Callable[[int, int], Origin],
        faults: dict[int, DataError] | None = None,
        unread: UnreadFile | None = None,
    ) -> None:
        self.data = native.shareable(data)
        self.locate = locate
        self.faults = faults or {}
        self.unread = unread
        self.source = 0  # its number in a Mix, if that has `keys`
        self.reports: dict[int, list[DataError]] | None = None


def consecutive(path: str, record: int, offset: int) -> Callable[[int, int], Origin]:
    """`locate` for a block that starts with this record, at this offset of its file."""
    return lambda row, start: Origin(path, record + row, offset + start - HEADER_BYTES)


class Records:
    """A sequence of records. Reordering one moves refs, never bytes.

    A damaged record keeps its place, so that the order and every rank's step count hold.
    """

    __slots__ = ("_nbytes", "blocks", "refs")

    def __init__(self, blocks: list[Block], refs: Array) -> None:
        self._nbytes: int | None = None
        self.blocks = blocks
        self.refs = refs

    @staticmethod
    def of(
        payloads: Sequence[bytes | DataError], locate: Callable[[int, int], Origin]
    ) -> "Records":
        faults = {row: item for row, item in enumerate(payloads) if isinstance(item, DataError)}
        sound = [b"" if isinstance(item, DataError) else item for item in payloads]
        refs = np.zeros((len(sound), 4), np.int64)
        refs[:, SIZE] = [len(payload) for payload in sound]
        refs[:, START] = np.cumsum(refs[:, SIZE]) - refs[:, SIZE]
        refs[:, ROW] = np.arange(len(sound))
        refs[list(faults), SIZE] = -1
        return Records([Block(memoryview(b"".join(sound)), locate, faults)], refs)

    @staticmethod
    def join(chunks: Sequence["Records"], nbytes: int | None = None) -> "Records":
        """The chunks end to end, with refs of their own. `nbytes` saves adding them up again."""
        blocks: list[Block] = []
        refs = np.empty((sum(len(chunk.refs) for chunk in chunks), 4), np.int64)
        is_native, at = native.enabled(), 0
        first_block: dict[int, int] = {}
        for chunk in chunks:
            if id(chunk.blocks) not in first_block:
                first_block[id(chunk.blocks)] = len(blocks)
                blocks += chunk.blocks
            if is_native:
                native.ext.rebase(chunk.refs, refs, at, first_block[id(chunk.blocks)])
            else:
                refs[at : at + len(chunk)] = chunk.refs + (first_block[id(chunk.blocks)], 0, 0, 0)
            at += len(chunk.refs)
        joined = Records(blocks, refs)
        joined._nbytes = nbytes
        return joined

    def __len__(self) -> int:
        return len(self.refs)

    def __getitem__(self, rows: slice | Array | list[int]) -> "Records":
        return Records(self.blocks, self.refs[rows])

    @property
    def nbytes(self) -> int:
        if self._nbytes is None:
            # NumPy would give up the GIL for this.
            is_native = native.enabled()
            sizes = native.ext.total_size(self.refs) if is_native else self.refs[:, SIZE].sum()
            self._nbytes = int(sizes) + RECORD_OVERHEAD * len(self.refs)
        return self._nbytes

    def compacted(self) -> "Records":
        """The same records. If they lie in few of many blocks, only those are listed."""
        if len(self.blocks) <= max(_FEW_BLOCKS, len(self.refs)):
            return self
        refs = self.refs.copy()
        used, refs[:, BLOCK] = np.unique(refs[:, BLOCK], return_inverse=True)
        return Records([self.blocks[number] for number in used.tolist()], refs)

    def of_source(self, source: int) -> "Records":
        """The same records, in blocks that say which source of a Mix they came from."""
        if not source:
            return self
        records = self.compacted()
        blocks = list(map(copy.copy, records.blocks))
        for block in blocks:
            block.source = source
        return Records(blocks, records.refs)

    def buffers(self) -> list[object]:
        """The blocks as the C extension takes them."""
        return [block.unread.handle if block.unread else block.data for block in self.blocks]

    def origin(self, row: int) -> Origin:
        block, start, _, block_row = self.refs[row].tolist()
        return self.blocks[int(block)].locate(block_row, start)

    def locator(self) -> Callable[[int, int], Origin]:
        """`locate` for a block with a row for each record. It keeps none of their bytes alive."""
        locators, refs = [block.locate for block in self.blocks], self.refs

        def locate(row: int, _: int) -> Origin:
            block, start, _, block_row = refs[row].tolist()
            return locators[int(block)](block_row, start)

        return locate

    def error(self, row: int, cause: str, feature: str | None = None) -> DataError:
        return DataError(cause, *self.origin(row), feature)

    def faults(self) -> dict[int, DataError]:
        """The damaged records, by row."""
        rows = np.flatnonzero(self.refs[:, SIZE] < 0).tolist()
        return {row: self.blocks[self.refs[row, BLOCK]].faults[self.refs[row, ROW]] for row in rows}

    def reports(self) -> list[DataError]:
        """What the rows report, in order. A fault comes once for each row that it touches."""
        numbers = [number for number, block in enumerate(self.blocks) if block.reports]
        if not numbers:
            return []
        places = self.refs[np.isin(self.refs[:, BLOCK], numbers)][:, [BLOCK, ROW]].tolist()
        found = ((self.blocks[number].reports or {}).get(row, ()) for number, row in places)
        return [fault for faults in found for fault in faults]

    def payloads(self) -> Iterator[bytes]:
        """Each record's bytes. Raises at the first damaged one."""
        for payload in self.payloads_and_faults():
            if isinstance(payload, DataError):
                raise payload
            yield payload

    def in_memory(self) -> "Records":
        """The same records, none of them left unread."""
        if not any(block.unread for block in self.blocks):
            return self
        return Records.of(list(self.payloads_and_faults()), lambda row, _: self.origin(row))

    def payloads_and_faults(self) -> Iterator[bytes | DataError]:
        readers: dict[int, Iterator[bytes | DataError]] = {}
        for number, start, size, row in self.refs.tolist():
            block = self.blocks[number]
            if size < 0:
                yield block.faults[row]
            elif block.unread:
                if number not in readers:
                    refs = self.refs[(self.refs[:, BLOCK] == number) & (self.refs[:, SIZE] >= 0)]
                    origins = list(map(block.locate, *refs[:, [ROW, START]].T.tolist()))
                    readers[number] = block.unread.read_records(origins, refs[:, SIZE].tolist())
                yield next(readers[number])
            else:
                yield bytes(block.data[start : start + size])


NO_RECORDS = Records([], np.empty((0, 4), np.int64))


def woven(parts: Sequence[Records], rows: Array) -> Records:
    """The parts' records, taken end to end, each at its place in `rows`."""
    if len(parts) == 1:
        return parts[0]
    joined = Records.join([part.compacted() for part in parts])
    refs = np.empty_like(joined.refs)
    refs[rows] = joined.refs
    return Records(joined.blocks, refs)


class Backlog:
    """Records waiting in line. They stay in chunks, so that each block is freed in its turn."""

    def __init__(self) -> None:
        self._chunks: collections.deque[Records] = collections.deque()
        self.count = 0

    def push(self, records: Records) -> None:
        if len(records):
            self._chunks.append(records)
            self.count += len(records)

    def pop_chunk(self, most: int) -> Records:
        if not self._chunks:
            return NO_RECORDS
        chunk = self._chunks.popleft()
        if len(chunk) > most:
            self._chunks.appendleft(chunk[most:])
            chunk = chunk[:most]
        self.count -= len(chunk)
        return chunk

    def pop(self, most: int) -> Records:
        chunks = []
        while most and self._chunks:
            chunks.append(self.pop_chunk(most))
            most -= len(chunks[-1])
        return chunks[0] if len(chunks) == 1 else Records.join([p.compacted() for p in chunks])
