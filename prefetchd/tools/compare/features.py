"""The features to read of files that come with no config: a Loader's own, but for the images."""

import dataclasses

from ...codec.columns.names import with_distinct_names
from ...codec.specs import (
    Boxes,
    EncodedImage,
    EncodedMask,
    FeatureList,
    Features,
    Fixed,
    Payload,
    Spec,
    step_of,
)
from ...errors import DataError
from ...storage.sources.inference import settle_features
from ..common.inputs import Inputs
from ..common.tfds import TFDSInputs
from ..inspect.inspection import examine


def choose_features(inputs: Inputs, decode: bool, image_size: int | None) -> Features:
    stated = inputs.features if isinstance(inputs, TFDSInputs) else None
    features = stated or _found_in(inputs, decode)
    if not decode:
        return {name: _undecoded(spec) for name, spec in features.items()}
    if image_size is None:
        return features
    if not any(map(_decodes_images, features.values())):
        raise ValueError("--image-size is for encoded images, and none were found to decode")
    return {name: _resized(spec, image_size) for name, spec in features.items()}


def _found_in(inputs: Inputs, decode: bool) -> Features:
    try:
        features = settle_features([inputs], None)[0]
    except DataError:
        # A Loader asks for `Payload` if the records are no Examples, and no flag can give it.
        suggested = examine(inputs).features
        if not any(isinstance(spec, Payload) for spec in suggested.values()):
            raise
        return suggested
    if decode and features:
        return _with_suggested_images(features, examine(inputs).features)
    return features


def _with_suggested_images(features: Features, suggested: Features) -> Features:
    """The other suggestions are guesses that a later record may not fit, and cost little."""
    images = {name: spec for name, spec in suggested.items() if _decodes_images(spec)}
    return with_distinct_names(features | images)


def _decodes_images(spec: Spec) -> bool:
    return isinstance(step_of(spec), EncodedImage | EncodedMask)


def _undecoded(spec: Spec) -> Spec:
    if isinstance(spec, FeatureList):
        return dataclasses.replace(spec, spec=_undecoded(spec.spec))
    if isinstance(spec, Boxes):
        return dataclasses.replace(spec, like=None)
    return Fixed("bytes", key=spec.key) if _decodes_images(spec) else spec


def _resized(spec: Spec, size: int) -> Spec:
    if isinstance(spec, FeatureList):
        return dataclasses.replace(spec, spec=_resized(spec.spec, size))
    if isinstance(spec, EncodedImage):
        return dataclasses.replace(spec, size=size, resize=True)
    if isinstance(spec, EncodedMask) and spec.like is None:
        return dataclasses.replace(spec, size=size)
    return spec
