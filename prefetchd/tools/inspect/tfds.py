"""`inspect` on a TFDS folder, whose metadata knows better than a sample."""

from ...codec.specs import as_source
from ..common.tfds import TFDSInputs
from . import snippets
from .inspection import Inspection, examine


def examine_tfds(inputs: TFDSInputs) -> Inspection:
    found = examine(inputs, inputs.features)
    found.faults[:0] = inputs.faults
    return found


def tfds_snippets(inputs: TFDSInputs, found: Inspection, compression: str) -> tuple[str, str]:
    """The Python and the config that load the split."""
    folder, [split] = inputs.description.folder, inputs.split_names
    imports, _, features = snippets.python_features(found.features).partition("\n")
    source = f"source = TFDS({as_source(folder)}, {as_source(split)})"
    table = {"type": "tfds", "name": folder, "split": split}
    config = snippets.sidecar_config([table], found.features, compression)
    return f"{imports}, TFDS\n{source}\n{features}", config
