"""TensorFlow's messages, in a private pool so that they cannot clash with TensorFlow's own."""

import functools
from typing import Any

# Message: its fields as (name, number, type), where "*" is repeated and "{}" a map from strings.
_MESSAGES = {
    "BytesList": [("value", 1, "*bytes")],
    "FloatList": [("value", 1, "*float")],
    "Int64List": [("value", 1, "*int64")],
    "Feature": [
        ("bytes_list", 1, "BytesList"),
        ("float_list", 2, "FloatList"),
        ("int64_list", 3, "Int64List"),
    ],
    "Features": [("feature", 1, "{}Feature")],
    "FeatureList": [("feature", 1, "*Feature")],
    "FeatureLists": [("feature_list", 1, "{}FeatureList")],
    # Named as in SequenceExample, so that one reader serves both.
    "Example": [("context", 1, "Features")],
    "SequenceExample": [("context", 1, "Features"), ("feature_lists", 2, "FeatureLists")],
    "Dim": [("size", 1, "int64")],
    "Shape": [("dim", 2, "*Dim")],
    "Tensor": [
        ("dtype", 1, "int32"),
        ("shape", 2, "Shape"),
        ("content", 4, "bytes"),
        ("float_val", 5, "*float"),
        ("double_val", 6, "*double"),
        ("int_val", 7, "*int32"),
        ("string_val", 8, "*bytes"),
        ("scomplex_val", 9, "*float"),
        ("int64_val", 10, "*int64"),
        ("bool_val", 11, "*bool"),
        ("dcomplex_val", 12, "*double"),
        ("half_val", 13, "*int32"),
        ("uint32_val", 16, "*uint32"),
        ("uint64_val", 17, "*uint64"),
    ],
}


def parse(message: str, data: bytes) -> Any:
    """`data` as the named message, less unknown fields. None if it is not one."""
    classes, decode_error = _build()
    try:
        parsed = classes[message].FromString(data)
    except (decode_error, UnicodeDecodeError):
        return None
    parsed.DiscardUnknownFields()
    return parsed


@functools.cache
def _build() -> tuple[dict[str, Any], type[Exception]]:
    # Imported here, since the native path seldom needs protobuf and it is slow to load.
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

    field_class = descriptor_pb2.FieldDescriptorProto

    def add_field(owner: Any, name: str, number: int, kind: str) -> None:
        if kind.startswith("{}"):
            entry = owner.nested_type.add(name=name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            add_field(entry, "key", 1, "string")
            add_field(entry, "value", 2, kind[2:])
            kind = f"*{owner.name}.{entry.name}"
        label = field_class.LABEL_REPEATED if kind[0] == "*" else field_class.LABEL_OPTIONAL
        field = owner.field.add(name=name, number=number, label=label)
        kind = kind.lstrip("*")
        if kind.islower():
            field.type = getattr(field_class, f"TYPE_{kind.upper()}")
        else:
            field.type, field.type_name = field_class.TYPE_MESSAGE, f".prefetchd.{kind}"

    file = descriptor_pb2.FileDescriptorProto(
        name="prefetchd.proto", package="prefetchd", syntax="proto3"
    )
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for field in fields:
            add_field(described, *field)
        if name == "Feature":
            described.oneof_decl.add(name="kind")
            for member in described.field:
                member.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    classes = {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"prefetchd.{name}"))
        for name in _MESSAGES
    }
    return classes, message.DecodeError
