"""A fast, checked, resumable asyncio loader for TFRecord files."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Names load on first use, so that `prefetchd --help` imports neither NumPy nor asyncio.
_HOMES = {
    "Boxes": "codec.specs",
    "DataError": "errors",
    "EncodedImage": "codec.specs",
    "EncodedMask": "codec.specs",
    "FeatureList": "codec.specs",
    "Files": "storage.sources.files",
    "Fixed": "codec.specs",
    "ImageFolder": "storage.sources.image_folder",
    "Key": "codec.specs",
    "Loader": "pipeline.loader",
    "Mix": "storage.sources.mix",
    "Packed": "storage.sources.packed",
    "Padded": "codec.specs",
    "Payload": "codec.specs",
    "Ragged": "codec.specs",
    "RandomAccess": "storage.access",
    "Raw": "codec.specs",
    "SerializedTensor": "codec.specs",
    "SidecarError": "errors",
    "Slices": "storage.sources.slices",
    "Steps": "storage.sources.steps",
    "Subset": "storage.sources.subset",
    "Text": "codec.specs",
    "TFDS": "storage.sources.tfds",
    "Window": "codec.specs",
    "Writer": "storage.tfrecord.writer",
    "connect": "sidecar.client.loader",
    "convert": "tools.convert.conversion",
    "decode_images": "codec.images.decode_images",
    "pack": "tools.pack.packing",
    "read_classes": "tools.pack.classes",
    "read_columns": "pipeline.read_columns",
    "read_examples": "storage.access",
    "read_records": "storage.access",
    "serve": "sidecar.serving",
    "verify": "tools.verify",
}

if TYPE_CHECKING:
    from .codec.images.decode_images import decode_images as decode_images
    from .codec.specs import Boxes as Boxes
    from .codec.specs import EncodedImage as EncodedImage
    from .codec.specs import EncodedMask as EncodedMask
    from .codec.specs import FeatureList as FeatureList
    from .codec.specs import Fixed as Fixed
    from .codec.specs import Key as Key
    from .codec.specs import Padded as Padded
    from .codec.specs import Payload as Payload
    from .codec.specs import Ragged as Ragged
    from .codec.specs import Raw as Raw
    from .codec.specs import SerializedTensor as SerializedTensor
    from .codec.specs import Text as Text
    from .codec.specs import Window as Window
    from .errors import DataError as DataError
    from .errors import SidecarError as SidecarError
    from .pipeline.loader import Loader as Loader
    from .pipeline.read_columns import read_columns as read_columns
    from .sidecar.client.loader import connect as connect
    from .sidecar.serving import serve as serve
    from .storage.access import RandomAccess as RandomAccess
    from .storage.access import read_examples as read_examples
    from .storage.access import read_records as read_records
    from .storage.sources.files import Files as Files
    from .storage.sources.image_folder import ImageFolder as ImageFolder
    from .storage.sources.mix import Mix as Mix
    from .storage.sources.packed import Packed as Packed
    from .storage.sources.slices import Slices as Slices
    from .storage.sources.steps import Steps as Steps
    from .storage.sources.subset import Subset as Subset
    from .storage.sources.tfds import TFDS as TFDS
    from .storage.tfrecord.writer import Writer as Writer
    from .tools.convert.conversion import convert as convert
    from .tools.pack.classes import read_classes as read_classes
    from .tools.pack.packing import pack as pack
    from .tools.verify import verify as verify
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'prefetchd' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*_HOMES, "__version__"]
