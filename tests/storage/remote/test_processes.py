import signal
import subprocess
import sys

import pytest

from tests.storage.remote.data import is_read, write_records
from tests.storage.remote.server import Fault
from tests.support import eventually


def start(script):
    return subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("site", "has_memfd"), [("s3", True), ("s3", False), ("web", True)], indirect=["site"]
)
def test_children_and_grandchildren_of_a_fork_can_read(site, folder, has_memfd):
    write_records(folder / "a.tfrecord", 9)
    process = start(f"""
import os, signal, warnings, prefetchd
warnings.filterwarnings("ignore", ".*is multi-threaded")
if not {has_memfd}:
    vars(os).pop("memfd_create", None)
data = prefetchd.RandomAccess("{site}/a.tfrecord", features={{"data": prefetchd.Payload()}})
records = list(prefetchd.read_records({str(folder)!r}))

def check(depth):
    signal.alarm(60)
    assert data[3]["data"] == records[3] and list(prefetchd.read_records("{site}/a*")) == records
    if depth:
        if (child := os.fork()) == 0:
            check(depth - 1)
            raise SystemExit
        assert os.waitpid(child, 0)[1] == 0
        check(0)

check(2)
""")
    assert (process.communicate(timeout=120)[1], process.returncode) == ("", 0)


@pytest.mark.parametrize("when", [lambda request: True, is_read], ids=["opening", "reading"])
def test_ctrl_c_ends_a_stuck_request(web, folder, server, when):
    write_records(folder / "a.tfrecord")
    server.faults.append(fault := Fault(when, stall=True))
    process = start(f"""
import signal, prefetchd
signal.signal(signal.SIGINT, signal.default_int_handler)
list(prefetchd.read_records("{web}/a.tfrecord", storage_options={{"timeout": 3600}}))
""")
    eventually(lambda: not fault.times, 60)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")


def test_the_process_ends_cleanly_with_requests_stuck_and_arriving(s3, folder, server):
    write_records(folder / "a.tfrecord", 12, 1 << 20)
    server.faults.append(Fault(lambda request: request.start >= 8 << 20, 1e9, stall=True))
    server.faults.append(Fault(lambda request: request.start > 2 << 20, 1e9, after=100))
    process = start(f"""
import prefetchd
records = prefetchd.read_records("{s3}/a.tfrecord", storage_options={{"timeout": 3600}})
next(records)
""")
    assert (process.communicate(timeout=30)[1], process.returncode) == ("", 0)
