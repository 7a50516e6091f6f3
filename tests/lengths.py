"""Files whose records have known lengths, and their length index."""

from pathlib import Path

from prefetchd.storage.sources.lengths import open_lengths
from prefetchd.storage.sources.opening import SourceOpener
from tests.support import (
    example,
    ints,
    write_file,
)


def opened(source, key="tokens", memory=None):
    return open_lengths(SourceOpener("auto", None, memory), source, key)


def documents(sizes):
    return [example(tokens=ints(*range(120, 120 + size)), id=ints(1)) for size in sizes]


def write_files(folder, sizes, compression=None):
    paths = [str(folder / f"part-{number}.tfrecord") for number in range(len(sizes))]
    for path, some in zip(paths, sizes, strict=True):
        write_file(Path(path), documents(some), compression)
    return paths


def listed(lengths):
    return [lengths.of_file(file).tolist() for file in range(len(lengths.records))]
