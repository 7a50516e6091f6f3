"""Runs whole scripts, alone or under torchrun."""

import shutil
import socket
import subprocess
import sys

RAISE_LOOPBACK = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", UP))
os.execv(sys.argv[1], sys.argv[1:])
"""


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def loopback_only():
    """torch's store listens on every interface and asks DNS, so give it a network of its own."""
    prefix = ["unshare", "--map-root-user", "--net", sys.executable, "-c", RAISE_LOOPBACK]
    if shutil.which("unshare") and not subprocess.run([*prefix, "/bin/true"]).returncode:
        return prefix
    return []


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = f"-m torch.distributed.run --master-addr 127.0.0.1 --master-port {port}".split()
    return [*loopback_only(), sys.executable, *launcher, *map(str, arguments)]
