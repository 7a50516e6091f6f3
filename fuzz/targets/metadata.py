"""The index format, of a Writer's metadata and of the cache.

An input is a whole file, or else a header and a table, which are given the right CRCs.
"""

import struct

import crc32c
import numpy as np

from prefetchd import EncodedImage, Key
from prefetchd.codec.spec_dicts import to_dicts
from prefetchd.storage.filesystems.local import LOCAL
from prefetchd.storage.index import index_file
from prefetchd.storage.tfrecord.metadata_names import metadata_name
from tests.support import offsets_of

from ..beside import NAME, PAYLOADS, check_beside, data_file
from .parser import MENU

_CRC_PLACE = b'"of the table"'


def seeds(rng):
    file = LOCAL.file(str(data_file("metadata")))
    facts = index_file.ShardFacts(
        NAME, file.size, file.fingerprint(), None, np.array(offsets_of(PAYLOADS))
    )
    for features in [*MENU, {"image": EncodedImage((8, 9), key="a"), "key": Key()}]:
        start, table = map(bytes, index_file.serialise([facts], features=to_dicts(features)))
        yield start + table
        yield start[24:].replace(b"%d" % crc32c.crc32c(table), _CRC_PLACE) + b"\n" + table


def check(data):
    if not data.startswith(b"PFD"):
        header, _, table = data.partition(b"\n")
        header = header.replace(_CRC_PLACE, b"%d" % crc32c.crc32c(table))
        preamble = struct.pack("<8sIII4x", b"PFDINDEX", 1, len(header), crc32c.crc32c(header))
        data = preamble + header + table
    check_beside("metadata", metadata_name(NAME), data)
