"""Finds the next sound record after a header that is damaged."""

import sys
from collections.abc import Callable

from ...codec import framing
from ...codec.framing import FRAME_BYTES, HEADER_BYTES
from ...codec.records import Origin
from ...errors import DataError
from .compression import CompressionError
from .cursor import Cursor

# Of false starts while looking for the next record. Each costs a CRC of all that it claims.
MOST_FALSE_HEADERS = 1000
_LARGEST_UNCHECKED_LENGTH = 4 << 20
# What may only look like a record is held up to this size, or a block's. Going back is slow.
_LARGEST_HELD_GUESS = 1 << 20


class RecordSearch:
    """Moves a cursor from the header at `origin` to the next record with two good CRCs, or else
    to the end. Once it has read `most_bytes`, it gives up and leaves the cursor closed."""

    def __init__(
        self, cursor: Cursor, origin: Origin, admit: Callable[[int], None], most_bytes: int
    ) -> None:
        self._cursor = cursor
        self._origin = origin
        self._admit = admit
        self._most_bytes = most_bytes

    def run(self) -> None:
        cursor = self._cursor
        head, cursor.readable_bytes = bytes(cursor.data[:HEADER_BYTES]), self._most_bytes
        fails_crc = framing.checked_length(head) is None
        length = self._likely_length(head) if fails_crc else None
        cursor.skip(1 if length is None else length + FRAME_BYTES)
        if not self._find_record() and self._origin.offset == 0 and fails_crc and length is None:
            raise DataError(
                "this is not a TFRecord file, or it is damaged beyond repair: its first "
                f"header fails its CRC (it starts {head.hex(' ')}), and no record follows",
                *self._origin,
            )
        cursor.readable_bytes = sys.maxsize

    def _likely_length(self, head: bytes) -> int | None:
        """The true length behind a bad header, so that records nested in it are not mistaken."""
        if (length := framing.mended_length(head)) is not None:
            return length
        length = int.from_bytes(head[:8], "little")
        is_likely = length <= _LARGEST_UNCHECKED_LENGTH and self._payload_is_sound(length)
        return length if is_likely else None

    def _find_record(self) -> bool:
        cursor, false_headers = self._cursor, 0
        while self._try_fill(FRAME_BYTES):
            found = framing.find_header(cursor.data)
            if found < 0:
                cursor.skip(len(cursor.data) - HEADER_BYTES + 1)
                continue
            cursor.skip(found)
            length = int.from_bytes(cursor.data[:8], "little")
            if not cursor.ends_within(length + FRAME_BYTES):
                if self._payload_is_sound(length):
                    return True
                if (false_headers := false_headers + 1) > MOST_FALSE_HEADERS:
                    raise DataError(
                        "the file is damaged beyond repair: this header is bad, and over "
                        f"{MOST_FALSE_HEADERS} after it lead to no sound record",
                        *self._origin,
                    )
            cursor.skip(1)
        cursor.skip(len(cursor.data))
        return False

    def _payload_is_sound(self, length: int) -> bool:
        """Of what may be a record at the cursor, which stays where it is."""
        cursor = self._cursor
        needed, start = length + FRAME_BYTES, cursor.offset
        if cursor.ends_within(needed):
            return False
        if needed > max(cursor.block_bytes, _LARGEST_HELD_GUESS, len(cursor.data)):
            if not cursor.shard.file.is_pipe:
                try:
                    is_sound = cursor.check_in_chunks(length, cursor.block_bytes)
                except CompressionError:
                    is_sound = False
                cursor.move_to(start)
                self._try_fill(HEADER_BYTES)
                return is_sound
            self._admit(needed)
        self._try_fill(needed)
        return framing.payload_is_sound(cursor.data, length)

    def _try_fill(self, least: int) -> bool:
        """Like `fill`, but leaves a failure for later."""
        try:
            return self._cursor.fill(least)
        except CompressionError:
            return False
