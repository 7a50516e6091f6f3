"""Signal handlers at chosen moments. Python runs one as a function begins or a C call returns."""

import contextlib
import gc
import itertools
import random
import sys
from pathlib import Path

import prefetchd

_PACKAGE = str(Path(prefetchd.__file__).parent)


@contextlib.contextmanager
def handler_at_call(number, handler):
    """Calls `handler` at that one of this thread's next such moments within prefetchd."""
    moments = itertools.count()

    def watch(frame, event, _):
        if event == "call" and not frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        is_ours = frame.f_code.co_filename.startswith(_PACKAGE)
        if is_ours and event in ("call", "c_return") and next(moments) == number:
            handler()

    gc.disable()  # an exception in a finaliser would go unseen
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
        gc.enable()


def take_through_interruptions(loader, kind, keep=lambda batch: batch):
    """A `for` in which `kind` is raised many times. Gives its batches and that count."""

    def interrupt():
        raise kind("interrupted")

    rng, batches, taken = random.Random(0), map(keep, iter(loader)), []
    for interruptions in itertools.count():
        most = 9 if interruptions % 30 < 29 else 13  # now and then, time for the longest step
        try:
            with handler_at_call(int(2 ** rng.uniform(0, most)) - 1, interrupt):
                taken.extend(batches)
            return taken, interruptions
        except kind as error:
            if error.args != ("interrupted",):
                raise
