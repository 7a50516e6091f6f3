"""CI's check that the fast routes are there, since their tests skip where they are not."""

import pytest

from prefetchd import native


def require_fast_routes():
    from prefetchd.codec.images.jpeg import has_libjpeg

    if native.ext is None:
        pytest.exit(f"the C extension is required, but {native.load_failure}", returncode=1)
    if not has_libjpeg():
        pytest.exit("Pillow's libjpeg-turbo is required, but cannot be bound", returncode=1)
