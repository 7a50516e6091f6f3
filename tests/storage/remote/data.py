"""Small data sets for the tests of remote files."""

import random

import prefetchd
from prefetchd.storage.filesystems.locating import locate

MIB = 1 << 20


def write_records(path, count=300, size=1000, compression=None, **more):
    """Returns the records, which do not compress."""
    rng = random.Random(f"{count} {size}")
    records = [rng.randbytes(size + number % 7) for number in range(count)]
    with prefetchd.Writer(path, compression, **more) as writer:
        for record in records:
            writer.write(record)
    return records


def write_bytes(path, size, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content := random.Random(seed).randbytes(size))
    return content


def read(source, **options):
    return list(prefetchd.read_records(source, storage_options=options))


def file_at(url, **options):
    store, path = locate(url, options)
    return store.file(path)


def config_of(scheme, **options):
    """What obstore would be given. No request is sent."""
    return locate(f"{scheme}://bucket", options)[0]._access().config


def drain(stream, read_bytes=MIB):
    parts, out = [], memoryview(bytearray(read_bytes))
    while size := stream.readinto(out):
        parts.append(bytes(out[:size]))
    stream.close()
    return b"".join(parts)


def is_read(request):
    """Whether it is a read of data, and not the look at a file's first bytes that finds it."""
    return request.method == "GET" and "list-type" not in request.query and request.stop != 64
