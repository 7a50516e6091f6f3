"""TFDS's `dataset_info.json`."""

import json

from prefetchd.storage.tfds.info import INFO_NAME

from ..beside import PAYLOADS, check_beside


def seeds(rng):
    for count in (0, 1, len(PAYLOADS) - 1, len(PAYLOADS), len(PAYLOADS) + 1):
        for size in ({}, {"numBytes": str(sum(map(len, PAYLOADS)))}):
            splits = [{"name": "train", "shardLengths": [str(count)], **size}, {"name": "test"}]
            yield json.dumps({"name": "set", "splits": splits}).encode()


def check(data):
    check_beside("tfds", INFO_NAME, data)
