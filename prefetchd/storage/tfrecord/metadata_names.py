"""How a Writer's metadata is named."""

import os

from ..index.index_file import SUFFIX
from .names import parse_shard

_LONGEST_NAME_BYTES = 255


def own_metadata_name(name: str) -> str:
    """For the name given to a Writer. The dots go, so that a glob for the data passes it over."""
    while len(os.fsencode(name + SUFFIX)) > _LONGEST_NAME_BYTES:
        name = name[:-1]
    return name.replace(".", "_") + SUFFIX


def metadata_name(name: str) -> str:
    """Of a file, or of a shard's whole set."""
    shard = parse_shard(name)
    return own_metadata_name(shard[0].prefix + shard[0].tail if shard else name)


def metadata_names(name: str) -> list[str]:
    """Where a file may be described: a shard can also have had a Writer to itself."""
    return list(dict.fromkeys((metadata_name(name), own_metadata_name(name))))
