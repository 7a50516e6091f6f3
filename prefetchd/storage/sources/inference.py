"""Which features to read: those given, else those stored, else those that the records show."""

from collections.abc import Sequence

import numpy as np

from ...codec.decoder import Decoder
from ...codec.specs import MAX_FEATURES, Features, Ragged
from ...codec.summary import Summary
from ...errors import DataError
from .base import RecordSource, RowMaker
from .tfrecords import TFRecords


def settle_features(
    datasets: Sequence[RecordSource], given: Features | None
) -> tuple[Features, bool]:
    """The features, and whether they were inferred."""
    if given:
        features, inferred = given, False
    elif maker := row_maker_of(datasets):
        features, inferred = maker.default_features(lambda: _find(datasets))
    else:
        features, inferred = _find(datasets)
    for dataset in datasets:
        dataset.provide(features)
    return features, inferred


def decoder_for(
    datasets: Sequence[RecordSource], features: Features, pad_to: int | None, inferred: bool
) -> Decoder:
    if maker := row_maker_of(datasets):
        return maker.decoder(datasets, features, pad_to, inferred)
    return Decoder(features, pad_to, inferred)


def row_maker_of(datasets: Sequence[RecordSource]) -> RowMaker | None:
    makers = [maker for dataset in datasets if (maker := dataset.row_maker())]
    if len(set(map(type, makers))) > 1:
        raise TypeError("a Mix cannot have both Steps and Packed, as their columns differ")
    return makers[0] if makers else None


def _find(datasets: Sequence[RecordSource]) -> tuple[Features, bool]:
    datasets = list(dict.fromkeys(dataset.feature_source() for dataset in datasets))
    # Arrays and whole files can be stored to suit any spec, so TFRecord files have the say.
    files = [dataset for dataset in datasets if isinstance(dataset, TFRecords)]
    stored = [dataset.stored_features() for dataset in files or datasets]
    if not files:
        stored = _with_common_dtypes([features or {} for features in stored])
    if stored[0] and all(features == stored[0] for features in stored):
        return stored[0], False
    if not files:
        raise ValueError("the sources have different columns, so features= must say which to read")
    if any(shard.file.is_pipe for dataset in files for shard in dataset.shards):
        raise ValueError("a pipe can be read only once, so its features cannot be inferred")
    summary = Summary()
    for dataset in files:
        dataset.summarise(summary)
    path = files[0].shards[0].file.name
    if len(summary.tallies) > MAX_FEATURES:
        raise DataError(f"there are over {MAX_FEATURES} features; name some in features=", path)
    if summary.records and not summary.tallies:
        cause = 'the records have no features; features={"data": Payload()} gives their bytes'
        raise DataError(cause, path, 0, 0)
    return summary.features(), True


def _with_common_dtypes(stored: Sequence[Features]) -> list[Features | None]:
    """Ragged rows that are narrower in one source than in another take the wider dtype."""
    dtypes: dict[str, set[str]] = {}
    for features in stored:
        for name, spec in features.items():
            if isinstance(spec, Ragged):
                dtypes.setdefault(name, set()).add(spec.dtype)
    common = {}
    for name, found in dtypes.items():
        if "bytes" not in found:
            widest = np.result_type(*found)
            if all((np.dtype(dtype).kind == "f") == (widest.kind == "f") for dtype in found):
                common[name] = Ragged(widest)
    return [
        {n: common.get(n, s) if isinstance(s, Ragged) else s for n, s in features.items()}
        for features in stored
    ]
