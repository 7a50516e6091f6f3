"""`verify`: checks every record's CRCs, and optionally that every image decodes."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..codec import example
from ..codec.arrays import BufferPool
from ..codec.columns.cells import CellFinder
from ..codec.decoder import Decoder
from ..codec.example import StoredName
from ..codec.images.decoding import BadImage, ImageDecoder
from ..codec.records import Records
from ..codec.specs import EncodedImage, Features, Fixed, step_of
from ..errors import DataError
from ..storage.filesystems.base import StorageOptions
from ..storage.tfds.leaves import FEATURES_NAME
from ..storage.tfrecord.discovery import Paths
from .common.faults import Faults, sound
from .common.inputs import Inputs
from .common.progress import ProgressCallback, ProgressCounter
from .common.spans import CheckingReader, SpanTask, split_by_size, whole_file
from .common.tasks import TaskRunner, advance
from .common.tfds import DatasetDescription, TFDSInputs, open_inputs
from .inspect.features import strings_by_row
from .inspect.inspection import image_stored_names

_SPAN_BYTES = 128 << 20
_IMAGE_SPAN_BYTES = 16 << 20


@dataclass(frozen=True)
class Verification:
    """`records` counts those with good CRCs. `faults` lists the first 10,000 of `fault_count`."""

    files: int
    size: int
    records: int
    images: int
    faults: list[DataError]
    fault_count: int
    passed_over: list[str] = field(default_factory=list)  # files and folders, which are no faults
    tfds: DatasetDescription | None = None  # of a TFDS folder

    @property
    def ok(self) -> bool:
        return not self.fault_count

    def __bool__(self) -> bool:
        return self.ok


def verify(
    source: Paths,
    *,
    images: bool = False,
    split: str | None = None,
    compression: str | None = "auto",
    ray: bool = False,
    workers: int | None = None,
    storage_options: StorageOptions = None,
    progress: ProgressCallback | None = None,
) -> Verification:
    """Reads all of `source`, and returns its faults in order. It raises for none of them.

    Every set in a folder is checked. With `images`, every value of each feature that holds
    encoded images is decoded too. In a TFDS folder, the records of `split`, or of every split that
    has files, must also fit its features.
    """
    inputs = open_inputs(source, compression, storage_options, split, every_set=True)
    tfds = inputs if isinstance(inputs, TFDSInputs) else None
    if images or ray:
        inputs.refuse_pipes("finding images" if images else "Ray")
    inputs.look_up()
    schema = _Schema.of(tfds) if tfds else _Schema()
    stored_names = [*image_stored_names(inputs), *schema.image_sides] if images else []
    stored_names = list(dict.fromkeys(stored_names))
    runner = TaskRunner(ray, workers, ProgressCounter(progress, inputs.size))
    total = _Findings()
    total.faults.add(tfds.faults if tfds else [])
    for gap in inputs.gaps:
        cause = f"{gap.missing} of the set's {gap.total} shards missing, and this is the first"
        total.faults.add([DataError(cause, gap.first)])
    tasks = _tasks(inputs, _IMAGE_SPAN_BYTES if stored_names else _SPAN_BYTES)
    check = functools.partial(_check, stored_names, schema)
    with contextlib.closing(runner.map(check, tasks)) as results:
        for found in results:
            total.records += found.records
            total.images += found.images
            total.faults.merge(found.faults)
    return Verification(
        files=len(inputs.files),
        size=sum(file.size for file in inputs.files if not file.is_pipe),
        records=total.records,
        images=total.images,
        faults=total.faults.listed,
        fault_count=total.faults.count,
        passed_over=inputs.passed_over,
        tfds=tfds.description if tfds else None,
    )


@dataclass
class _Schema:
    """What the records of a TFDS data set must fit."""

    features: Features = field(default_factory=dict)  # with the images left as bytes
    image_sides: dict[StoredName, tuple[int | None, ...]] = field(default_factory=dict)
    other_paths: frozenset[str] = frozenset()  # of files in no split

    @classmethod
    def of(cls, inputs: TFDSInputs) -> "_Schema":
        schema = cls(other_paths=frozenset(file.path for file in inputs.files) - inputs.paths)
        for name, spec in inputs.features.items():
            step = step_of(spec)
            if isinstance(step, EncodedImage):
                key = spec.key or name
                schema.image_sides[StoredName(key)] = inputs.description.columns[name].shape[-3:-1]
                spec = Fixed("bytes", () if step is spec else (None,), key=key)
            schema.features[name] = spec
        return schema


@dataclass
class _Findings:
    records: int = 0
    images: int = 0
    faults: Faults = field(default_factory=Faults)


def _tasks(inputs: Inputs, span_bytes: int) -> Iterator[SpanTask]:
    for shard in inputs.shards:
        yield from [whole_file(shard)] if shard.change else split_by_size(shard, span_bytes)


def _check(stored_names: Sequence[StoredName], schema: _Schema, task: SpanTask) -> _Findings:
    found, finder, pool = _Findings(), CellFinder(stored_names), BufferPool()
    if task.span.shard.file.path in schema.other_paths:
        schema = _Schema()
    decoder = Decoder(schema.features) if schema.features else None
    for records in map(sound, CheckingReader(task, found.faults, refuse_short=True)):
        found.records += len(records)
        if decoder and len(records):
            found.faults.add(next(decoder.decode(records, [len(records)], pool)).faults)
        if stored_names and len(records):
            _decode_images(finder, records, schema, found)
    # Damage also changes a file, and is the better account of it.
    if task.change and not found.faults.count:
        cause = f"the file has changed since it was written; {task.change.advice}"
        found.faults.add([DataError(cause, task.span.shard.file.name)])
    return found


def _decode_images(finder: CellFinder, records: Records, schema: _Schema, found: _Findings) -> None:
    cells_by_stored_name, broken = finder.find(records)
    errors = [records.error(row, example.NOT_AN_EXAMPLE) for row in broken]
    decoder = ImageDecoder(EncodedImage())
    for stored_name, cells in cells_by_stored_name.items():
        for row, value in strings_by_row(stored_name, cells):
            advance()
            try:
                _check_sides(decoder.decode(value).shape[:2], schema.image_sides.get(stored_name))
                found.images += 1
            except BadImage as error:
                errors.append(records.error(row, str(error), stored_name.key))
    found.faults.add(sorted(errors, key=lambda error: error.record or 0))


def _check_sides(found: tuple[int, ...], stated: tuple[int | None, ...] | None) -> None:
    if stated and any(side not in (None, size) for side, size in zip(stated, found, strict=True)):
        raise BadImage(f"its height and width are {found}, but {FEATURES_NAME} states {stated}")
