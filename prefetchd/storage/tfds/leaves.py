"""`features.json`, in any of its three forms, as a flat list of leaves."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from ...codec.specs import MAX_FEATURES
from ..filesystems.base import File
from .json_files import Json, blamed_on, checked, field, integer, lookup, parse_object, read_text

FEATURES_NAME = "features.json"
MAX_DEPTH = 32
MAX_PATH_CHARACTERS = 4096

# The last part of a class's name, and the key of its content in the current form.
_CONTENT_KEYS = {
    "FeaturesDict": "featuresDict",
    "Tensor": "tensor",
    "Scalar": "tensor",
    "ClassLabel": "classLabel",
    "Text": "text",
    "Image": "image",
    "LabeledImage": "image",
    "BBoxFeature": "boundingBox",
    "Audio": "audio",
    "Video": "video",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
    "Sequence": "sequence",
    "Dataset": "sequence",
}


class Leaf(NamedTuple):
    path: tuple[str, ...]  # the keys of the dicts around it
    sequences: int  # that are around it
    # How one value is stored. "none", "bytes" and "zlib" are TFDS's encodings of a tensor.
    encoding: Literal["none", "bytes", "zlib", "image", "unknown"] = "none"
    dtype: str = "string"
    shape: tuple[int | None, ...] = ()
    is_optional: bool = False
    class_count: int | None = None  # of a label; 0 if it is not stated

    @property
    def key(self) -> str:
        return "/".join(self.path)

    @property
    def labels_name(self) -> str:
        return "-".join(part.replace("/", ".") for part in self.path) + ".labels.txt"


def read_leaves(file: File) -> list[Leaf]:
    leaves: list[Leaf] = []
    with blamed_on(file):
        for leaf in _leaves(parse_object(read_text(file)), Leaf((), 0), MAX_DEPTH):
            if len(leaves) == MAX_FEATURES:
                raise ValueError(f"it has over {MAX_FEATURES:,} features")
            leaves.append(leaf)
    return leaves


def _leaves(node: object, place: Leaf, depth_left: int) -> Iterator[Leaf]:
    """`place` has the node's path and the sequences around it."""
    if not depth_left:
        raise ValueError(f"its features are nested over {MAX_DEPTH} deep")
    try:
        children = list(_children(*_opened(checked(node, dict, "a feature")), place))
    except ValueError as error:
        raise ValueError(f"feature {place.key!r:.200}: {error}" if place.path else error) from None
    for child in children:
        if isinstance(child, Leaf):
            yield child
        else:
            yield from _leaves(*child, depth_left - 1)


def _opened(node: Json) -> tuple[str, Json, bool]:
    """A node's class, its content, and whether that is in protobuf's form."""
    full_name = field(node, "type", str) or field(node, "pythonClassName", str)
    if not full_name:
        raise ValueError("it names no class")
    if (name := full_name.rpartition(".")[2]) not in _CONTENT_KEYS:
        return name, {}, False
    content: Any
    if "type" in node:
        content, is_proto = node.get("content"), bool(lookup(node, "protoCls"))
    elif wrapped := field(node, "jsonFeature", dict):
        content, is_proto = wrapped.get("json"), False
    else:
        content, is_proto = lookup(node, _CONTENT_KEYS[name]), True
        if content is None:  # somebody's own class, with the name of one of TFDS's
            return "", {}, False
    if isinstance(content, str):
        content = parse_object(content)
    return name, checked(content, dict, "its content"), is_proto


def _children(
    name: str, content: Json, is_proto: bool, place: Leaf
) -> Iterator[Leaf | tuple[object, Leaf]]:
    """Leaves, and nodes with their places."""
    in_sequence = place._replace(sequences=place.sequences + 1)
    match name:
        case "FeaturesDict":
            nodes = field(content, "features", dict) if is_proto else content
            yield from ((node, _below(place, key)) for key, node in nodes.items())
        case "Sequence" | "Dataset":
            yield content.get("feature"), in_sequence
        case "Text" | "Translation" if lookup(content, "useEncoder"):
            yield place._replace(encoding="unknown")
        case "Text":
            # Whether it is optional is not recorded, and TFDS omits the key only if it is.
            yield place._replace(is_optional=True)
        case "Translation":
            for language in field(content, "languages", list):
                yield _below(place, checked(language, str, "a language"))
        case "TranslationVariableLanguages":
            yield from (_below(in_sequence, key) for key in ("language", "translation"))
        case "ClassLabel":
            yield place._replace(dtype="int64", class_count=_class_count(content))
        case "BBoxFeature":
            yield place._replace(dtype="float32", shape=(4,))
        case "Audio" if field(content, "lazyDecode", bool):
            yield place
        case "Tensor" | "Scalar" | "Audio":
            yield _tensor(content, place, "int64" if name == "Audio" else "")
        case "Image":
            yield _image(content, place)
        case "LabeledImage":
            label = field(content, "label", dict) or {"numClasses": content.get("labels")}
            yield _image(content, place)._replace(class_count=_class_count(label))
        case "Video":
            video = _image(content, in_sequence)
            yield video._replace(shape=video.shape[1:])
        case _:
            yield place._replace(encoding="unknown")


def _below(place: Leaf, key: str) -> Leaf:
    below = place._replace(path=(*place.path, key))
    if len(below.key) > MAX_PATH_CHARACTERS:
        raise ValueError(f"a path may have at most {MAX_PATH_CHARACTERS:,} characters")
    below.key.encode()  # JSON can spell a lone surrogate, which no Example has
    return below


def _class_count(content: Json) -> int:
    return integer(lookup(content, "numClasses") or 0, "numClasses")


def _tensor(content: Json, place: Leaf, default_dtype: str) -> Leaf:
    encoding: Any = field(content, "encoding", str).lower() or "none"
    if encoding not in ("none", "bytes", "zlib"):
        return place._replace(encoding="unknown")
    return place._replace(
        encoding=encoding,
        dtype=field(content, "dtype", str) or default_dtype,
        shape=_shape(content),
        is_optional=field(content, "optional", bool),
    )


def _image(content: Json, place: Leaf) -> Leaf:
    dtype = field(content, "dtype", str) or "uint8"
    return place._replace(encoding="image", dtype=dtype, shape=_shape(content))


def _shape(content: Json) -> tuple[int | None, ...]:
    shape = content.get("shape") or []
    axes = field(shape, "dimensions", list) if isinstance(shape, dict) else shape
    sizes = [-1 if a is None else integer(a, "an axis", -1) for a in checked(axes, list, "shape")]
    return tuple(None if size < 0 else size for size in sizes)
