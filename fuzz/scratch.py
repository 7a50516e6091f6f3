"""A folder for the files that a check reads."""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path


@functools.cache
def scratch(name):
    folder = tempfile.mkdtemp(prefix=f"prefetchd-fuzz-{name}-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def put(path, data):
    # Some file systems flush a file that is overwritten, which is a hundred times slower.
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    return path
