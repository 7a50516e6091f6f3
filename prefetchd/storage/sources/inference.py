"""Which features to read: those given, else those stored, else those that the records show."""

import functools
import logging
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ...codec.decoder import Decoder
from ...codec.mixed_decoder import MixedDecoder, MixedStepDecoder
from ...codec.specs import MAX_FEATURES, Features, Ragged
from ...codec.stored_keys import Keys, as_columns, as_stored, check_present
from ...codec.summary import Summary
from ...errors import DataError
from .base import RecordSource, RowMaker
from .packed import check_packed_alike
from .steps import StepSource
from .tfrecords import TFRecords

logger = logging.getLogger("prefetchd")


class Renaming(NamedTuple):
    """A source's number in its Mix, and its `keys`."""

    source: int = 0
    keys: Keys = {}


def settle_features(
    datasets: Sequence[RecordSource], given: Features | None, renamings: Sequence[Renaming] = ()
) -> tuple[Features, bool]:
    """The features, and whether they were inferred."""
    renamings = renamings or [Renaming(number) for number in range(len(datasets))]
    maker = row_maker_of(datasets)
    check_packed_alike({each.source: own for own, each in zip(datasets, renamings, strict=True)})
    if given:
        features, inferred = given, False
    elif not maker:
        features, inferred = _find(datasets, renamings)
    elif any(keys for _, keys in renamings):
        features, inferred = _shared_by_rows(datasets, renamings)
    else:
        features, inferred = maker.default_features(lambda: _find(datasets, renamings))
    for dataset, (source, keys) in zip(datasets, renamings, strict=True):
        dataset.provide(as_stored(features, keys, source) if keys else features)
    return features, inferred


def decoder_for(
    datasets: Sequence[RecordSource],
    features: Features,
    pad_to: int | None,
    inferred: bool,
    keys: Sequence[Keys] = (),
) -> Decoder:
    windows = [name for name, spec in features.items() if spec.needs_steps]
    for number, dataset in enumerate(datasets if windows else ()):
        if not isinstance(dataset.row_maker(), StepSource):
            which = f"source {number} of the Mix" if len(datasets) > 1 else "the source"
            raise TypeError(
                f"{windows[0]!r} is a Window, which needs rows that are steps; "
                f"wrap {which} in Steps(...), or read whole episodes with FeatureList"
            )
    maker = row_maker_of(datasets)
    if isinstance(maker, StepSource) and any(keys):
        has_records = not all(dataset.row_maker() for dataset in datasets)
        return MixedStepDecoder(features, keys, pad_to, inferred, has_records)
    if maker:
        return maker.decoder(datasets, features, pad_to, inferred)
    if any(keys):
        return MixedDecoder(features, keys, pad_to, inferred)
    return Decoder(features, pad_to, inferred)


def row_maker_of(datasets: Sequence[RecordSource]) -> RowMaker | None:
    makers = [maker for dataset in datasets if (maker := dataset.row_maker())]
    if len(set(map(type, makers))) > 1:
        raise TypeError("a Mix cannot have both Steps and Packed, as their columns differ")
    return makers[0] if makers else None


def _find(datasets: Sequence[RecordSource], renamings: Sequence[Renaming]) -> tuple[Features, bool]:
    distinct: dict[Hashable, tuple[RecordSource, Renaming]] = {}
    for dataset, renaming in zip(datasets, renamings, strict=True):
        own = dataset.feature_source()
        distinct.setdefault((own, frozenset(renaming.keys.items())), (own, renaming))
    # Arrays and whole files can be stored to suit any spec, so TFRecord files have the say.
    files = [(own, each) for own, each in distinct.values() if isinstance(own, TFRecords)]
    stored = [_stored_features(*pair) for pair in files or distinct.values()]
    if not files:
        stored = _with_common_dtypes([features or {} for features in stored])
    if stored[0] and all(features == stored[0] for features in stored):
        return stored[0], False
    if not files or any(
        own.promises_features and features for (own, _), features in zip(files, stored, strict=True)
    ):
        raise ValueError("the sources have different columns, so features= must say which to read")
    if any(shard.file.is_pipe for dataset, _ in files for shard in dataset.shards):
        raise ValueError("a pipe can be read only once, so its features cannot be inferred")
    summary = Summary()
    for dataset, (source, keys) in files:
        dataset.summarise(own_summary := Summary() if keys else summary)
        if keys:
            check_present(keys, {key for key, _ in own_summary.tallies}, source)
            summary.add_renamed(own_summary, keys)
    path = files[0][0].shards[0].file.name
    if len(summary.tallies) > MAX_FEATURES:
        raise DataError(f"there are over {MAX_FEATURES} features; name some in features=", path)
    if summary.records and not summary.tallies:
        cause = 'the records have no features; features={"data": Payload()} gives their bytes'
        raise DataError(cause, path, 0, 0)
    return summary.features(), True


def _stored_features(dataset: RecordSource, renaming: Renaming) -> Features | None:
    stored, (source, keys) = dataset.stored_features(), renaming
    return as_columns(stored, keys, source) if stored and keys else stored


def _shared_by_rows(
    datasets: Sequence[RecordSource], renamings: Sequence[Renaming]
) -> tuple[Features, bool]:
    """The default columns that all the sources have alike, once they are renamed."""
    found, inferred = [], False
    for dataset, (source, keys) in zip(datasets, renamings, strict=True):
        features, is_inferred = _own_features(dataset)
        found.append(as_columns(features, keys, source))
        inferred |= is_inferred
    shared = {n: spec for n, spec in found[0].items() if all(each.get(n) == spec for each in found)}
    others = sorted({name for each in found for name in each} - set(shared))
    if named := [n for n in others if not shared or any(n in keys for _, keys in renamings)]:
        specs = ", ".join(repr(each.get(named[0], "missing")) for each in found)
        raise ValueError(
            f"the sources differ in {named[0]!r} ({specs}), so features= must say what to read"
        )
    if others:
        logger.warning("leaving out columns in which the sources differ: %.500s", others)
    return shared, inferred


def _own_features(dataset: RecordSource) -> tuple[Features, bool]:
    find = functools.partial(_find, [dataset], [Renaming()])
    maker = dataset.row_maker()
    return maker.default_features(find) if maker else find()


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
