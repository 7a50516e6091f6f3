"""The program that `prefetchd.serve` runs. It reads its config from a pipe, and reports there."""

import os
import signal
import sys
import time
from multiprocessing.connection import Connection

from ...threads import in_thread
from ..protocol import error_to_dict

_LOOK_SECONDS = 0.2
_STOP_SECONDS = 3.0


def main(parent: int, descriptor: int) -> None:
    in_thread(_end_with, parent)
    # After the watch has begun, as they take a while.
    from ..config import ConfigError, from_table, load
    from .process import serve

    os.set_inheritable(descriptor, False)
    pipe = Connection(descriptor)

    def report(**fields: object) -> None:
        with pipe:
            pipe.send(fields)

    try:
        given = pipe.recv()
        config = load(given) if isinstance(given, str) else from_table(given)
        serve(config, on_ready=lambda: report(socket=config.socket))
    except Exception as error:
        if pipe.closed:
            raise
        is_config = isinstance(error, ConfigError)  # whose name would be put before its text
        report(error=error_to_dict(ValueError(str(error)) if is_config else error))


def _end_with(parent: int) -> None:
    """It polls: the parent's forks would hold a pipe open, and PDEATHSIG follows a thread."""
    while os.getppid() == parent:
        time.sleep(_LOOK_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_STOP_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
