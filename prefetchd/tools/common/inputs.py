"""The files that a tool was given."""

import contextlib
import zlib

from ...errors import printable
from ...storage.filesystems.base import StorageOptions
from ...storage.sources.tfrecords import TFRecords
from ...storage.tfrecord import discovery
from ...storage.tfrecord.compression import WINDOW_BITS, checked_compression
from ...storage.tfrecord.shard import Shard
from ...threads import parallel_map

_RATIO_SAMPLE_BYTES, _MOST_INFLATED_BYTES = 256 << 10, 8 << 20


class Inputs(TFRecords):
    """With `every_set`, a folder may hold several sets of shards.

    `with_blanks` keeps a glob's empty matches that are no data, which a seeded choice may count.
    """

    def __init__(
        self,
        source: discovery.Paths,
        compression: object,
        storage_options: StorageOptions,
        every_set: bool = False,
        with_blanks: bool = False,
    ) -> None:
        compression = checked_compression(compression, auto=True)
        discovered = discovery.select(source, storage_options, every_set)
        self.files = discovered.files if with_blanks else discovered.data
        super().__init__(self.files, compression)
        self.passed_over = list(discovered.passed_over)
        self.gaps = list(dict.fromkeys(discovered.gaps))

    def refuse_pipes(self, purpose: str) -> None:
        for file in self.files:
            if file.is_pipe:
                name = printable(file.name)
                raise ValueError(
                    f"{name} is a pipe, and {purpose} needs a file; save it as one first"
                )

    def look_up(self) -> None:
        """For a tool that reads every file, and so can afford all their fingerprints."""

        def probe(shard: Shard) -> None:
            shard.probe = shard.probe or any(shard.catalog.descriptions(shard.file))
            shard.look_up()

        parallel_map(probe, self.shards, self._threads)

    def unindexed(self) -> list[Shard]:
        """The files whose offsets are not stored, or no longer hold."""
        self.look_up()
        return [shard for shard in self.shards if shard.is_cut or shard.offsets() is None]


def inflated_size(shard: Shard) -> int:
    """Exact for a plain file, and otherwise judged from how well its start was compressed."""
    if not (compression := shard.judge_compression()):
        return shard.file.size
    rest = head = shard.file.read(0, _RATIO_SAMPLE_BYTES)
    inflated = 0
    with contextlib.suppress(zlib.error):
        while rest and inflated < _MOST_INFLATED_BYTES:
            member = zlib.decompressobj(WINDOW_BITS[compression])
            inflated += len(member.decompress(rest, _MOST_INFLATED_BYTES))
            rest = member.unused_data if member.eof else member.unconsumed_tail
    return inflated * shard.file.size // max(1, len(head) - len(rest)) or shard.file.size
