"""A source and a sink of TFRecord files for Ray Data, with no TensorFlow."""

import functools
import itertools
import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

try:
    import ray
    from ray.data import Datasink, Datasource, ReadTask
    from ray.data.block import BlockMetadata
except ImportError as error:
    raise ImportError('Ray Data is not installed; add the extra: pip install ".[ray]"') from error

from ..codec import encoding, hashing
from ..codec.arrays import BufferPool
from ..codec.decoder import Decoder
from ..codec.encoding.by_features import FeatureEncoder
from ..codec.example import StoredName
from ..codec.records import Backlog, Records
from ..codec.sizes import parse_bytes
from ..codec.specs import MAX_FEATURES, Features, Spec, checked_features
from ..codec.summary import Summary
from ..codec.tally import Tally
from ..storage.filesystems.base import StorageOptions
from ..storage.filesystems.locating import PathLike
from ..storage.index.index_file import ShardFacts
from ..storage.sources.inference import settle_features
from ..storage.tfrecord.compression import checked_compression
from ..storage.tfrecord.discovery import Paths
from ..storage.tfrecord.publish import Target
from ..storage.tfrecord.rollover import RollingShards
from ..tools.common.inputs import Inputs
from ..tools.common.spans import CheckingReader, SpanTask, scan_in_tasks, split_by_size
from ..tools.common.tasks import TaskRunner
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
    span_bytes, seed = parse_bytes(split_bytes, "split_bytes"), operator.index(seed)
    given = None if features is None else checked_features(features)
    inputs = Inputs(source, compression, storage_options, with_blanks=True)
    inputs.refuse_pipes("Ray")
    chosen, inferred = settle_features([inputs], given)
    ray_blocks.check_row_wise(chosen)
    Decoder(chosen)  # refuses columns whose names collide
    if not ray.is_initialized():
        ray.init()
    read = functools.partial(_read, chosen, inferred, seed)
    return ray.data.read_datasource(
        TFRecordDatasource(_split(inputs, span_bytes), read), **ray_options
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
    compression = checked_compression(compression, auto=False)
    stored = None if features is None else checked_features(features)
    if min_rows_per_file is not None and operator.index(min_rows_per_file) < 1:
        raise ValueError(f"min_rows_per_file must be at least 1, not {min_rows_per_file}")
    lists = [feature_lists] if isinstance(feature_lists, str) else list(feature_lists)
    target = Target(path, storage_options, bool(overwrite))
    target.check_replaceable(numbered=True)
    target.check_file_system()
    sink = TFRecordDatasink(target, compression, lists, stored, min_rows_per_file)
    try:
        dataset.write_datasink(sink, **ray_options)
        if sink.written is None:
            raise RuntimeError("Ray Data ended the write without saying what was written")
        shards = [each.shard for each in sink.written if len(each.shard.offsets) > 1]
        summary = _merged(sink.written)
        if stored is None and len(summary.tallies) <= MAX_FEATURES:
            stored = summary.features()
        paths = target.publish(shards or [target.new_shard(compression).finish()], True, stored)
    finally:
        target.discard()  # also what a worker left when it died
    return paths


class TFRecordDatasource(Datasource):  # type: ignore[misc]
    """A task yields the same tables each time, which is what Ray needs to retry it midway."""

    def __init__(self, spans: Sequence[SpanTask], read: Any) -> None:
        super().__init__()
        self._spans = spans
        self._read = read

    def estimate_inmemory_data_size(self) -> int:
        return sum(task.stored_bytes for task in self._spans)

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
        count = max(1, min(parallelism, len(self._spans)))
        edges = [len(self._spans) * task // count for task in range(count + 1)]
        tasks = []
        for first, after in itertools.pairwise(edges):
            spans = self._spans[first:after]
            rows = [(s.span.stop or s.counted.records) - s.span.start for s in spans if s.counted]
            metadata = BlockMetadata(
                num_rows=sum(rows) if len(rows) == len(spans) else None,
                size_bytes=sum(task.stored_bytes for task in spans),
                input_files=list(dict.fromkeys(task.span.shard.file.name for task in spans)),
                exec_stats=None,
            )
            tasks.append(ReadTask(functools.partial(self._read, first, spans), metadata))
        return tasks


class _WrittenShard(NamedTuple):
    task_number: int
    shard: ShardFacts
    tallies: dict[StoredName, Tally]


class TFRecordDatasink(Datasink):  # type: ignore[misc]
    """Each attempt writes a hidden shard of its own, and Ray reports only those that finished."""

    def __init__(
        self,
        target: Target,
        compression: Any,
        lists: Sequence[str],
        features: Features | None,
        least_rows: int | None,
    ) -> None:
        self.written: list[_WrittenShard] | None = None
        self._target = target
        self._compression = compression
        self._lists = lists
        self._features = features
        self._least_rows = least_rows

    @property
    def min_rows_per_write(self) -> int | None:
        return self._least_rows

    def write(self, blocks: Iterable[Any], ctx: Any) -> _WrittenShard:
        summary = Summary()
        by_features = FeatureEncoder(self._features) if self._features else None
        with RollingShards(self._target, self._compression) as output:
            output.start_shard()
            for table in map(ray_blocks.table_of, blocks):
                if not (self._lists or by_features) and (columns := ray_blocks.columns_of(table)):
                    batch = encoding.CheckedBatch(columns, summary.string_keys)
                    summary.add_batch(batch)
                    for chunk in encoding.framed_chunks(batch):
                        output.write_run(chunk.data, chunk.offsets[1:])
                    continue
                for row in ray_blocks.rows_of(table):
                    lists = {name: row.pop(name) for name in self._lists if name in row}
                    record = by_features.record(row, lists) if by_features else (row, lists)
                    output.write(summary.frame_and_add(*record)[0])
            return _WrittenShard(ctx.task_idx, output.finish()[0], summary.tallies)

    def on_write_complete(self, write_result: Any) -> None:
        self.written = sorted(write_result.write_returns, key=lambda shard: shard.task_number)


def _split(inputs: Inputs, span_bytes: int) -> list[SpanTask]:
    """A file without offsets is worth a scan only if it would hold the other tasks up."""
    fair_share = inputs.size / max(2, ray.cluster_resources().get("CPU", 0))
    large = [
        shard
        for shard in inputs.unindexed()
        if shard.file.size > max(span_bytes, fair_share) and not shard.judge_compression()
    ]
    if large:
        scan_in_tasks(large, False, TaskRunner(ray=True))
    return [task for shard in inputs.shards for task in split_by_size(shard, span_bytes)]


def _read(
    features: Features, inferred: bool, seed: int, first: int, spans: Sequence[SpanTask]
) -> Iterator[Any]:
    decoder, pool = Decoder(features, inferred=inferred), BufferPool()
    most_rows = max(1, 4 * _TABLE_BYTES // max(1, decoder.row_bytes))
    if decoder.is_slow:
        most_rows = min(most_rows, _MOST_IMAGES_IN_TABLE)
    for span_number, task in enumerate(spans, first):
        for number, records in enumerate(_records_by_table(task, most_rows)):
            key = hashing.derive(0, seed, span_number, number)
            for batch, faults in decoder.decode(records, [len(records)], pool, [key].__getitem__):
                if faults:
                    raise faults[0]
                yield ray_blocks.to_table(batch, features)


def _records_by_table(task: SpanTask, most_rows: int) -> Iterator[Records]:
    backlog, held_bytes = Backlog(), 0
    for records in CheckingReader(task):
        backlog.push(records)
        held_bytes += records.nbytes
        while backlog.count >= most_rows or (backlog.count and held_bytes >= _TABLE_BYTES):
            yield backlog.pop(most_rows)
            held_bytes = 0
    if backlog.count:
        yield backlog.pop(backlog.count)


def _merged(written: Iterable[_WrittenShard]) -> Summary:
    whole = Summary()
    for each in written:
        whole.records += len(each.shard.offsets) - 1
        for stored_name, tally in each.tallies.items():
            whole.tallies.setdefault(stored_name, Tally()).merge(tally)
    return whole
