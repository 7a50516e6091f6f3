"""The dependencies and the optional C extension. Everything else is in pyproject.toml."""

import sysconfig
from glob import glob

from setuptools import Extension, setup

# A free-threaded Python has no stable ABI, simplejpeg has no wheel for it, and uvloop crashes it.
HAS_GIL = not sysconfig.get_config_var("Py_GIL_DISABLED")

dependencies = [
    "aiofiles>=24.1",
    "click>=8.2",
    "crc32c>=2.7",
    "isal>=1.9",
    "numpy>=1.26",
    "pillow>=11",
    "protobuf>=4.25",
]
if HAS_GIL:
    dependencies += ["simplejpeg>=1.8", "uvloop>=0.21"]

setup(
    install_requires=dependencies,
    ext_modules=[
        Extension(
            "prefetchd.native._ext",
            sources=sorted(glob("prefetchd/native/*.c")),
            depends=sorted(glob("prefetchd/native/*.h")),
            define_macros=[("Py_LIMITED_API", "0x030B0000")] if HAS_GIL else [],
            # No fused multiply-add, so that pixels are the same on every CPU and on both paths.
            extra_compile_args=["-O3", "-std=gnu11", "-fvisibility=hidden", "-ffp-contract=off"],
            py_limited_api=HAS_GIL,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if HAS_GIL else {},
)
