"""A quick look at a data set of any size: some of its records, and how many there are in all."""

from typing import NamedTuple

from ...codec.framing import FRAME_BYTES
from ...codec.records import SIZE, Records
from ...errors import DataError
from ...storage.filesystems.base import threads_for
from ...storage.index.dali_idx import idx_names
from ...storage.sources.base import spread_over
from ...storage.tfrecord.compression import Compression
from ...storage.tfrecord.reader import ShardSpan
from ...storage.tfrecord.sampling import BROWSING, FirstRecords
from ...storage.tfrecord.shard import Shard
from ...threads import parallel_map
from ..common.faults import Faults, sound
from ..common.inputs import Inputs, inflated_size

_WHOLE_BYTES = 32_000_000
_SAMPLE_BYTES = 8 << 20
_MOST_RECORDS = 1 << 18
_MOST_SPANS = 16
_MOST_FAULTS = 16  # in a span
_MOST_LOOKED_UP = 512
_QUICK_IDX_BYTES = 256 << 20


class SampledRecords(NamedTuple):
    records: Records  # the sound ones
    faults: Faults
    is_whole: bool
    total: int  # records in the data set
    is_estimate: bool
    compressions: list[Compression]


class _SpanSample(NamedTuple):
    blocks: list[Records]
    faults: Faults
    is_whole: bool


def take_sample(inputs: Inputs) -> SampledRecords:
    """All of a small data set. Else the starts of some files, and with offsets their middles."""
    threads = threads_for(inputs.files)
    parallel_map(Shard.compare_size, inputs.shards, threads)
    shards = [shard for shard in inputs.shards if shard.file.size]
    is_small = inputs.size < _WHOLE_BYTES and len(shards) <= _MOST_LOOKED_UP
    chosen = shards if is_small else spread_over(shards, _MOST_SPANS)
    spans = []
    if not is_small:
        _look_up_some(shards, inputs.size, threads)
    for shard in chosen:
        spans += _spans_of(shard, 1 if is_small else _MOST_SPANS // len(chosen))
    budget = (2 * _WHOLE_BYTES if is_small else _SAMPLE_BYTES) // max(1, len(spans))

    def sample_span(span: ShardSpan) -> _SpanSample:
        most_bytes = max(budget, span.shard.file.size + 1) if is_small else budget
        return _sample_span(span, most_bytes, _MOST_RECORDS // (1 if is_small else len(spans)))

    samples = parallel_map(sample_span, spans, threads)
    faults = Faults()
    for found in samples:
        faults.merge(found.faults)
    faults.add(shard.cut_error() for shard in inputs.shards if shard.is_cut)
    records = Records.join([block for found in samples for block in found.blocks])
    files = [shard for shard in chosen if not shard.file.is_pipe]
    compressions = list(dict.fromkeys(parallel_map(Shard.judge_compression, files, threads)))
    if len(spans) == len(shards) == len(chosen) and all(found.is_whole for found in samples):
        return SampledRecords(records, faults, True, len(records), False, compressions)
    if is_small:
        _look_up_some(shards, inputs.size, threads)
    total, is_estimate = _count(shards, files, records, threads)
    return SampledRecords(records, faults, False, total, is_estimate, compressions)


def _look_up_some(shards: list[Shard], size: int, threads: int) -> None:
    """Stored counts, where they are quick to get."""
    first = shards[0].file
    beside = (
        first.store.join(first.store.split(first.path)[0], n) for n in idx_names(first.basename)
    )
    is_slow = size > _QUICK_IDX_BYTES and any(map(first.store.find, beside))

    def written(shard: Shard) -> None:
        if shard.known is None and shard.catalog.may_be_written(shard.file, shard.probe):
            shard.learn(shard.catalog.written(shard.file, False))

    some = spread_over(shards, threads if threads > 1 else _MOST_LOOKED_UP)
    parallel_map(written if is_slow else Shard.look_up, some, threads)
    # A Writer's metadata counts the rest of its shards too.
    if any(shards[0].catalog.descriptions(first)):
        parallel_map(written, shards, threads)


def _spans_of(shard: Shard, count: int) -> list[ShardSpan]:
    whole = ShardSpan(shard)
    if count < 2 or shard.compression or shard.is_cut or shard.file.is_remote:
        return [whole]
    # Unchecked, since the table may be gigabytes long. A wrong offset fails its record's CRC.
    if (offsets := shard.offsets(check=False)) is None:
        return [whole]
    starts = sorted({step * (len(offsets) - 1) // count for step in range(count)})
    stops: list[int | None] = [*starts[1:], None]
    return [
        ShardSpan(shard, start, stop, int(offsets[start]))
        for start, stop in zip(starts, stops, strict=True)
    ]


def _sample_span(span: ShardSpan, most_bytes: int, most_records: int) -> _SpanSample:
    blocks, faults, size = [], Faults(), span.shard.file.size
    first = FirstRecords(span, BROWSING, most_bytes)
    is_all, is_searched = False, size < BROWSING.most_searched_bytes
    try:
        for records in first:
            # A cut file's missing records are one fault, which the caller adds.
            if is_all := span.shard.is_cut and records.origin(0).offset == size:
                break
            faults.add(records.faults().values())
            blocks.append(sound(records))
            most_records -= len(records)
            if most_records <= 0 or faults.count >= _MOST_FAULTS:
                break
    except DataError as error:
        faults.add([error])
        return _SpanSample(blocks, faults, is_searched)
    return _SpanSample(
        blocks, faults, (is_all or first.is_all) and (is_searched or not faults.count)
    )


def _count(
    shards: list[Shard], sampled: list[Shard], records: Records, threads: int
) -> tuple[int, bool]:
    """The number of records, and whether any of it is estimated."""
    counted = [(shard.known.records, shard.file.size) for shard in shards if shard.known]
    total, counted_bytes = sum(count for count, _ in counted), sum(size for _, size in counted)
    rest = sum(shard.file.size for shard in shards if not shard.known and not shard.file.is_pipe)
    if len(counted) == len(shards):
        return total, False
    if total:
        return _rounded(total + rest * total / counted_bytes), True
    if not rest or not len(records):
        return len(records), True
    inflated = sum(parallel_map(inflated_size, sampled, threads))
    ratio = inflated / sum(shard.file.size for shard in sampled) if sampled else 1
    mean_bytes = float(records.refs[:, SIZE].mean()) + FRAME_BYTES
    return max(len(records), _rounded(rest * ratio / mean_bytes)), True


def _rounded(estimate: float) -> int:
    return round(float(f"{estimate:.3g}"))
