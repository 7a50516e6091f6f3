"""How a Writer's metadata is named. Stored files depend on these rules, so they are frozen."""

import hashlib
import os
import re

from ..index.index_file import SUFFIX
from .names import unnumbered

LONGEST_NAME_BYTES = 255

_FLAT_EXTENSION = re.compile(r"_(?:tfrecords?_gz|[^_]*)\Z")


def own_metadata_name(name: str) -> str:
    """For the name given to a Writer, and for no other.

    Of the names that share a flat name, the one with dots in its extension alone keeps it.
    """
    flat = flat_metadata_name(name).removesuffix(SUFFIX)
    if name == _FLAT_EXTENSION.sub(lambda match: match[0].replace("_", "."), flat):
        return flat + SUFFIX
    return clipped(flat, f".{name_digest(name)}{SUFFIX}")


def flat_metadata_name(name: str) -> str:
    """The dots go, so that a glob for the data passes it over. Older metadata has this name."""
    return clipped(name.replace(".", "_"), SUFFIX)


def metadata_name(name: str) -> str:
    """Of a file, or of a shard's whole set."""
    return own_metadata_name(writer_names(name)[0])


def metadata_names(name: str) -> list[str]:
    """Where a file may be described, in the order to try."""
    namings = (own_metadata_name, flat_metadata_name)
    return list(dict.fromkeys(naming(given) for given in writer_names(name) for naming in namings))


def writer_names(name: str) -> list[str]:
    """What the Writer of a file may have been given: a shard can have had one to itself."""
    whole = unnumbered(name)
    return [whole, name] if whole else [name]


def name_digest(name: str) -> str:
    return hashlib.blake2b(os.fsencode(name), digest_size=6).hexdigest()


def clipped(start: str, end: str) -> str:
    """`start + end`, with as much of `start` as a file's name has room for."""
    while len(os.fsencode(start + end)) > LONGEST_NAME_BYTES:
        start = start[:-1]
    return start + end
