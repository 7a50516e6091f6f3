"""The optional C extension. Everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "prefetchd.native._ext",
            sources=sorted(glob("prefetchd/native/*.c")),
            depends=sorted(glob("prefetchd/native/*.h")),
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            # No fused multiply-add, so that pixels are the same on every CPU and on both paths.
            extra_compile_args=["-O3", "-std=gnu11", "-fvisibility=hidden", "-ffp-contract=off"],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
