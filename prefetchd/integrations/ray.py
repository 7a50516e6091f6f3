"""A source and a sink of TFRecord files for Ray Data, with no TensorFlow."""

import functools
import itertools
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

try:
    import ray
    from ray.data import Datasink, Datasource, ReadTask
    from ray.data.block import BlockMetadata
except ImportError as error:
    raise ImportError('Ray Data is not installed; add the extra: pip install ".[ray]"') from error

from ..codec import encoding, framing, hashing
from ..codec.arrays import BufferPool
from ..codec.decoder import Decoder
from ..codec.records import Backlog, Records
from ..codec.sizes import parse_bytes
from ..codec.specs import MAX_FEATURES, Features, Spec, checked_features
from ..codec.summary import Summary, Tally
from ..storage.filesystems.base import StorageOptions
from ..storage.filesystems.locating import PathLike
from ..storage.index.index_file import ShardFacts
from ..storage.sources.inference import settle_features
from ..storage.sources.tfrecords import TFRecords
from ..storage.tfrecord.compression import checked_compression
from ..storage.tfrecord.discovery import Paths
from ..storage.tfrecord.publish import Target
from ..tools import layout, pieces
from ..tools.pieces import Piece
from ..tools.runner import map_tasks
from . import ray_blocks

__all__ = ["read_tfrecords", "write_tfrecords"]

_TABLE_BYTES = 16 << 20
_MOST_IMAGES_IN_TABLE = 256


def read_tfrecords(
    source: Paths,
    *,
    features: Mapping[str, Spec] | None = None,
    compression: str | None = "auto",
    split_bytes: int | str = "64MB",
    seed: int = 0,
    storage_options: StorageOptions = None,
    **ray_options: Any,
) -> Any:
    """A `ray.data.Dataset` with a row for each record, checked and decoded as a Loader would.

    Plain files are split across tasks in parts of about `split_bytes`. `seed` decides random crops
    and flips. Other options, such as `concurrency`, go to `ray.data.read_datasource`.
    """
    piece_bytes, seed = parse_bytes(split_bytes, "split_bytes"), operator.index(seed)
    given = None if features is None else checked_features(features)
    data = pieces.open_files(source, compression, storage_options)
    pieces.refuse_pipes(data, "Ray")
    chosen, inferred = settle_features([data], given)
    ray_blocks.check_row_wise(chosen)
    Decoder(chosen)  # refuses columns whose names collide
    if not ray.is_initialized():
        ray.init()
    read = functools.partial(_read, chosen, inferred, seed)
    return ray.data.read_datasource(
        TFRecordDatasource(_split(data, piece_bytes), read), **ray_options
    )


def write_tfrecords(
    dataset: Any,
    path: PathLike,
    *,
    compression: str | None = None,
    feature_lists: Collection[str] = (),
    features: Mapping[str, Spec] | None = None,
    min_rows_per_file: int | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    **ray_options: Any,
) -> list[str]:
    """Writes each row as an Example, and returns the shards, which appear together at the end.

    `out.tfrecord` becomes `out-00000-of-0000N.tfrecord` and so on. The columns in `feature_lists`
    hold a value for each step, and make the records SequenceExamples. `features` are as a
    Writer's. Other options, such as `concurrency`, go to `Dataset.write_datasink`.
    """
    packing = checked_compression(compression, auto=False)
    stored = None if features is None else checked_features(features)
    if min_rows_per_file is not None and operator.index(min_rows_per_file) < 1:
        raise ValueError(f"min_rows_per_file must be at least 1, not {min_rows_per_file}")
    lists = [feature_lists] if isinstance(feature_lists, str) else list(feature_lists)
    target = Target(path, storage_options, bool(overwrite))
    target.check_replaceable(numbered=True)
    sink = TFRecordDatasink(target, packing, lists, min_rows_per_file)
    try:
        dataset.write_datasink(sink, **ray_options)
        if sink.written is None:
            raise RuntimeError("Ray Data ended the write without saying what was written")
        shards = [shard for _, shard, _ in sink.written if len(shard.offsets) > 1]
        summary = _merged(summary for _, _, summary in sink.written)
        if stored is None and len(summary.tallies) <= MAX_FEATURES:
            stored = summary.features()
        paths = target.publish(shards or [target.new_shard(packing).finish()], True, stored)
    finally:
        target.discard()  # also what a worker left when it died
    return paths


class TFRecordDatasource(Datasource):  # type: ignore[misc]
    """A task yields the same tables each time, which is what Ray needs to retry it midway."""

    def __init__(self, parts: Sequence[Piece], read: Any) -> None:
        super().__init__()
        self._parts = parts
        self._read = read

    def estimate_inmemory_data_size(self) -> int:
        return sum(part.weight for part in self._parts)

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
        count = max(1, min(parallelism, len(self._parts)))
        edges = [len(self._parts) * task // count for task in range(count + 1)]
        tasks = []
        for first, after in itertools.pairwise(edges):
            parts = self._parts[first:after]
            rows = [(p.stop or p.claim[0]) - p.start for p in parts if p.claim]
            metadata = BlockMetadata(
                num_rows=sum(rows) if len(rows) == len(parts) else None,
                size_bytes=sum(part.weight for part in parts),
                input_files=list(dict.fromkeys(part.file.name for part in parts)),
                exec_stats=None,
            )
            tasks.append(ReadTask(functools.partial(self._read, first, parts), metadata))
        return tasks


class TFRecordDatasink(Datasink):  # type: ignore[misc]
    """Each attempt writes a hidden shard of its own, and Ray reports only those that finished."""

    def __init__(
        self, target: Target, compression: Any, lists: Sequence[str], least_rows: int | None
    ) -> None:
        self.written: list[tuple[int, ShardFacts, Summary]] | None = None
        self._target = target
        self._compression = compression
        self._lists = lists
        self._least_rows = least_rows

    @property
    def min_rows_per_write(self) -> int | None:
        return self._least_rows

    def write(self, blocks: Iterable[Any], ctx: Any) -> tuple[int, ShardFacts, Summary]:
        shard, summary = self._target.new_shard(self._compression), Summary()
        try:
            for block in blocks:
                for row in ray_blocks.rows_of(block):
                    lists = {name: row.pop(name) for name in self._lists if name in row}
                    encoded = encoding.encode_features(row, lists)
                    shard.write(framing.frame(encoding.assemble(encoded)))
                    summary.add_written(encoded)
            return ctx.task_idx, shard.finish(), summary
        except BaseException:
            shard.abort()
            raise

    def on_write_complete(self, write_result: Any) -> None:
        self.written = sorted(write_result.write_returns, key=operator.itemgetter(0))


def _split(data: TFRecords, piece_bytes: int) -> list[Piece]:
    """A file without offsets is worth a scan only if it would hold the other tasks up."""
    fair_share = data.size / max(2, ray.cluster_resources().get("CPU", 0))
    large = [
        shard
        for shard in layout.unindexed(data.shards)
        if shard.file.size > max(piece_bytes, fair_share) and not shard.judge_compression()
    ]
    if large:
        layout.survey(large, False, functools.partial(map_tasks, ray=True))
    return [piece for shard in data.shards for piece in pieces.split(shard, piece_bytes)]


def _read(
    features: Features, inferred: bool, seed: int, first: int, parts: Sequence[Piece]
) -> Iterator[Any]:
    decoder, pool = Decoder(features, inferred=inferred), BufferPool()
    most_rows = max(1, 4 * _TABLE_BYTES // max(1, decoder.row_bytes))
    if decoder.is_slow:
        most_rows = min(most_rows, _MOST_IMAGES_IN_TABLE)
    for part, piece in enumerate(parts, first):
        for number, records in enumerate(_runs(piece, most_rows)):
            key = hashing.derive(0, seed, part, number)
            for batch, faults in decoder.decode(records, [len(records)], pool, [key].__getitem__):
                if faults:
                    raise faults[0]
                yield ray_blocks.to_table(batch, features)


def _runs(piece: Piece, most_rows: int) -> Iterator[Records]:
    backlog, held_bytes = Backlog(), 0
    for records in piece.read():
        backlog.push(records)
        held_bytes += records.nbytes
        while backlog.count >= most_rows or (backlog.count and held_bytes >= _TABLE_BYTES):
            yield backlog.pop(most_rows)
            held_bytes = 0
    if backlog.count:
        yield backlog.pop(backlog.count)


def _merged(summaries: Iterable[Summary]) -> Summary:
    whole = Summary()
    for summary in summaries:
        whole.records += summary.records
        for slot, tally in summary.tallies.items():
            total = whole.tallies.setdefault(slot, Tally())
            total.records += tally.records
            if tally.fewest <= tally.most:
                total.add(tally.kind, tally.fewest)
                total.add(tally.kind, tally.most)
            total.kindless |= tally.kindless
            total.shapes |= tally.shapes
            total.dtypes |= tally.dtypes
    return whole
