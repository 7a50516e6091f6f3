"""The index format, of a Writer's metadata and of the cache.

An input is a whole file, or else a header and a table, which are given the right CRCs.
"""

import numpy as np

from prefetchd import EncodedImage, Key
from prefetchd.codec.spec_dicts import to_dicts
from prefetchd.storage.filesystems.local import LOCAL
from prefetchd.storage.index import index_file
from prefetchd.storage.tfrecord.metadata_names import metadata_name
from tests.support import offsets_of

from ..beside import NAME, PAYLOADS, check_beside, data_file
from ..forging import forged, recipe_for
from .parser import MENU


def seeds(rng):
    file = LOCAL.file(str(data_file("metadata")))
    facts = index_file.ShardFacts(
        NAME, file.size, file.fingerprint(), None, np.array(offsets_of(PAYLOADS))
    )
    for features in [*MENU, {"image": EncodedImage((8, 9), key="a"), "key": Key()}]:
        start, table = map(bytes, index_file.serialise([facts], features=to_dicts(features)))
        yield start + table
        yield recipe_for(start[24:], table)


def check(data):
    if not data.startswith(b"PFD"):
        data = forged(b"PFDINDEX", data)
    check_beside("metadata", metadata_name(NAME), data)
