"""What a sample and the stored metadata say of a data set."""

from dataclasses import dataclass

from ...codec import sortedness
from ...codec.example import DTYPE_OF_KIND, StoredName
from ...codec.records import SIZE
from ...codec.specs import MAX_FEATURES, EncodedImage, FeatureList, Features, Payload, step_of
from ...codec.summary import Summary
from ...errors import DataError
from ...storage.filesystems.base import File
from ...storage.sources.base import spread_over
from ...storage.sources.tfrecords import TFRecords
from ...storage.tfrecord.compression import Compression
from ..common.inputs import Inputs
from .features import SampledFeature, describe_features, is_plausible_name, sorted_feature
from .sampling import take_sample
from .strings import guess
from .suggestions import suggest

_FILES_ASKED = 16


@dataclass
class Inspection:
    files: list[File]
    size: int | None  # None for a pipe
    compression: list[Compression]  # each that was seen
    records: int
    is_estimate: bool
    sampled_records: int
    is_sample: bool  # whether only some of the records were read
    record_bytes: tuple[int, int, int] | None  # the least, the mean and the most
    kind: str | None  # "Example", "SequenceExample" or "other"
    contents: list[SampledFeature]
    features: Features
    classes: list[str] | None
    notes: list[str]
    faults: list[DataError]
    passed_over: list[str]  # files and folders


def examine(inputs: Inputs, declared: Features | None = None) -> Inspection:
    """Reads all of a data set under 32 MB, and a sample of a larger one.

    With `declared` features, none are suggested.
    """
    sample = take_sample(inputs)
    if sample.faults.count and not len(sample.records):
        raise sample.faults.listed[0]
    summary, records = Summary(), sample.records
    others = summary.add_records(records)
    if len(summary.tallies) > MAX_FEATURES:
        raise DataError(f"there are over {MAX_FEATURES} features", inputs.files[0].name)
    is_other = all(
        tally.kind not in DTYPE_OF_KIND and not is_plausible_name(stored_name.key)
        for stored_name, tally in summary.tallies.items()
    )
    evidence = {} if is_other else describe_features(records, summary)
    described = [found.feature for found in evidence.values()]
    stored, classes = _stored(inputs)
    inferred = {} if is_other or len(others) else summary.features()
    features, notes = (
        (declared, []) if declared else suggest(inferred, stored, evidence, sample.is_whole)
    )
    kind = "SequenceExample" if any(feature.is_list for feature in described) else "Example"
    if len(records) and is_other:
        kind, seems = "other", guess(list(records[:64].payloads())).seems
        seen = f" (they seem to be {seems})" if "text" in seems or "images" in seems else ""
        notes.append(f"The records are not Examples{seen}, so Payload gives their bytes.")
    elif len(others):
        first = others.error(0, "it is not an Example")
        notes.append(f"{len(others):,} of the records read have no features, such as {first}.")
    if (name := sorted_feature(records, summary)) is not None:
        notes.append(sortedness.sorted_warning(name))
    sizes = records.refs[:, SIZE]
    return Inspection(
        files=inputs.files,
        size=None if any(file.is_pipe for file in inputs.files) else inputs.size,
        compression=sample.compressions,
        records=sample.total,
        is_estimate=sample.is_estimate,
        sampled_records=len(records),
        is_sample=not sample.is_whole,
        record_bytes=(int(sizes.min()), round(sizes.mean()), int(sizes.max()))
        if len(sizes)
        else None,
        kind=kind if len(records) else None,
        contents=described,
        features=features or {"data": Payload()},
        classes=classes,
        notes=notes,
        faults=sample.faults.listed,
        passed_over=inputs.passed_over,
    )


def _stored(inputs: Inputs) -> tuple[Features | None, list[str] | None]:
    """The features and the class names that some of the files agree on."""
    some, catalog = TFRecords(spread_over(inputs.files, _FILES_ASKED)), inputs.shards[0].catalog
    for shard in some.shards:
        shard.catalog = catalog
    classes = [catalog.classes(s.file, probe=False) for s in some.shards if not s.file.is_pipe]
    is_agreed = classes and classes.count(classes[0]) == len(classes)
    return some.stored_features(), (classes[0] or None) if is_agreed else None


def image_stored_names(inputs: Inputs) -> list[StoredName]:
    """The features that are declared to hold encoded images, or in which most strings are."""
    try:
        found = examine(inputs)
    except DataError:
        return []
    stored_names = [StoredName(f.name, f.is_list) for f in found.contents if f.holds_images]
    for name, spec in found.features.items():
        if isinstance(step_of(spec), EncodedImage):
            stored_names.append(StoredName(spec.key or name, isinstance(spec, FeatureList)))
    return list(dict.fromkeys(stored_names))
