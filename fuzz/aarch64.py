"""Runs the C as AArch64 code under qemu, and compares its results with this machine's.

`python -m fuzz.aarch64` needs Debian's gcc-aarch64-linux-gnu and qemu-user, or their like.
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

from prefetchd import FeatureList, Fixed, Ragged
from tests.support import framed, varint

from .wire import Builder

HERE = Path(__file__).resolve().parent
NATIVE = HERE.parent / "prefetchd" / "native"
SOURCES = [
    HERE / "digest.c",
    *(NATIVE / f"{n}.c" for n in ("crc32c", "example", "framing", "varint")),
]

# `digest.c` reads these features.
FEATURES = {
    "int": Fixed("int64"),
    "narrow": Fixed("uint16"),
    "float": Fixed("float32"),
    "a long list": Fixed("int32", 100),
    "ragged": Ragged("int64"),
    "strings": Ragged("bytes"),
    "steps": FeatureList(Ragged("float32")),
}


def payloads(rng):
    for size in [*range(900), *range(900, 40_000, 97)]:
        yield rng.randbytes(size)
    for count in range(2000):
        bits = rng.choice([7, 21, 28, 35, 64])
        yield b"".join(varint(rng.getrandbits(rng.randint(0, bits))) for _ in range(count % 300))
    for oddness in (0, 0.002, 0.02):
        yield from (Builder(rng, oddness).example(FEATURES) for _ in range(2000))


def digests(compiler, runner, content):
    """The lines printed with and without special instructions, by the CRC's implementation."""
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/digest"
        flags = ["-O3", "-std=gnu11", "-Wall", "-Werror", "-static", f"-I{NATIVE}"]
        subprocess.run([compiler, *flags, *SOURCES, "-o", program], check=True)
        for arguments in ([], ["plain"]):
            command = [*runner, program, *arguments]
            run = subprocess.run(command, input=content, capture_output=True, check=True)
            yield run.stderr.decode(), run.stdout.decode().splitlines()


def main():
    records = list(payloads(random.Random(0)))
    content = framed(*records)
    (own_name, expected), own_plain = digests("gcc", [], content)
    if len(expected) != len(records):
        sys.exit(f"{own_name} found {len(expected)} of {len(records)} records")
    runs = list(digests("aarch64-linux-gnu-gcc", ["qemu-aarch64"], content))
    if runs[0][0] != "armv8-crc":
        sys.exit("the AArch64 CRC instructions were not used")
    for name, lines in [own_plain, *runs]:
        if lines != expected:
            sys.exit(f"{name} disagrees with {own_name}")
    parsed = sum(line.split()[2] != "0" for line in expected)
    print(f"{own_name} and armv8-crc agree on {len(records)} records, {parsed} of them parsed")


if __name__ == "__main__":
    main()
