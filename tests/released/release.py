"""The released prefetchd, out of the git history and at work in a process of its own."""

import contextlib
import os
import subprocess
import sys
import traceback
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

COMMIT = "39ef8d0"
PROJECT = Path(__file__).resolve().parents[2]


def unpack(folder):
    """Whether the history has the release."""
    try:
        archive = subprocess.run(
            ["git", "archive", COMMIT, "prefetchd"], cwd=PROJECT, capture_output=True, check=True
        )
    except (FileNotFoundError, subprocess.CalledProcessError):
        return False
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return True


class Release:
    """Runs the functions of `programs.py`, one at a time."""

    def __init__(self, folder):
        self.folder = folder
        self.variables = {
            "PYTHONPATH": os.pathsep.join(map(str, [folder, PROJECT])),
            "PREFETCHD_NATIVE": "0",  # so that it needs no build
            "PYTHON_GIL": "1",  # it was not written for a Python without one
            "PREFETCHD_CACHE_DIR": str(folder / "cache"),
        }
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "tests.released.release", str(theirs.fileno())],
                cwd=folder,
                env=os.environ | self.variables,
                pass_fds=[theirs.fileno()],
            )

    def run(self, program, *arguments, **options):
        return self.beside(lambda: None, program, *arguments, **options)[1]

    def beside(self, own_work, program, *arguments, **options):
        """The results of `own_work()` here and of the program there, run at the same time."""
        self._connection.send((program, arguments, options))
        try:
            ours = own_work()
        finally:  # an answer left unread would be taken for the next one
            assert self._connection.poll(60), "the release does not answer"
            theirs, failure = self._connection.recv()
        if "t" in sys.abiflags and "No module named 'simplejpeg'" in (failure or ""):
            import pytest

            pytest.skip("the release needs simplejpeg, which has no free-threaded wheel")
        assert not failure, f"in the release:\n{failure}"
        return ours, theirs

    def close(self):
        self._connection.close()
        self._process.kill()
        self._process.wait()


def answer_requests(connection):
    while True:
        program, arguments, options = connection.recv()
        try:
            connection.send((program(*arguments, **options), None))
        except Exception:
            connection.send((None, traceback.format_exc()))


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        answer_requests(Connection(int(sys.argv[1])))
