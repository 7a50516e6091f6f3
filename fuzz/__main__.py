"""Fuzzes prefetchd under ASan and UBSan. Needs Linux, clang and `pip install atheris`."""

import argparse
import hashlib
import os
import resource
import subprocess
import sys
import sysconfig
from pathlib import Path

import atheris

from . import TARGETS

ROOT = Path(__file__).resolve().parents[1]


def build(work):
    """The instrumented extension, apart from the one that is installed."""
    sources = sorted((ROOT / "prefetchd" / "native").glob("*.[ch]"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    library = work / f"ext-{digest[:12]}.so"
    if not library.exists():
        command = ["clang", "-shared", "-fPIC", "-g", "-O1", "-std=gnu11", "-o", library]
        command += ["-fsanitize=address,undefined,fuzzer-no-link", "-fno-sanitize-recover=all"]
        command += [f"-I{sysconfig.get_path('include')}"]
        subprocess.run([*command, *(path for path in sources if path.suffix == ".c")], check=True)
    return library


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def fuzz(name, library, work, seconds):
    """Returns the CPU time used. A finding ends the program."""
    corpus, temporary = work / name, work / "tmp"
    corpus.mkdir(exist_ok=True)
    temporary.mkdir(exist_ok=True)
    environment = {
        **os.environ,
        "LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so",
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        "OPENBLAS_NUM_THREADS": "1",
        "TMPDIR": str(temporary),
    }
    command = [sys.executable, "-m", "fuzz.worker", library, name, corpus, "-max_len=8192"]
    command += [f"-max_total_time={seconds}", f"-artifact_prefix={work}/{name}-", "-timeout=60"]
    command += ["-rss_limit_mb=4096", "-detect_leaks=0", "-len_control=20"]
    before = cpu_seconds()
    if subprocess.run(command, cwd=ROOT, env=environment).returncode:
        sys.exit(f"{name}: a finding; its input is in {work}")
    return cpu_seconds() - before


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--minutes", type=float, help="for each target, in place of its own")
    parser.add_argument("--work", type=Path, default=ROOT / "build" / "fuzz", help="keeps corpora")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)!r}")
    work = arguments.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    library = build(work)
    for name in arguments.targets or TARGETS:
        used = fuzz(name, library, work, max(1, round(60 * (arguments.minutes or TARGETS[name]))))
        print(f"{name}: no finding in {used:.0f} s of CPU time", flush=True)


main()
