import itertools
import sys
import threading
import time

import pytest

from prefetchd import DataError
from prefetchd.tools.common.progress import ProgressCounter
from prefetchd.tools.common.tasks import TaskRunner, advance


def map_tasks(function, tasks, **options):
    return TaskRunner(**options).map(function, tasks)


@pytest.fixture
def task_threads():
    before = set(threading.enumerate())
    return lambda: set(threading.enumerate()) - before


def test_results_keep_their_order_when_later_tasks_finish_first(task_threads):
    last_is_done = threading.Event()

    def work(number):
        if number == 0:
            assert last_is_done.wait(60)
        if number == 3:
            last_is_done.set()
        return number * number

    assert list(map_tasks(work, range(4), workers=2)) == [0, 1, 4, 9]
    assert not task_threads()


def test_tasks_are_taken_only_a_little_ahead():
    numbers = itertools.count()
    results = map_tasks(str, numbers, workers=2)
    assert next(results) == "0"
    results.close()
    assert next(numbers) <= 8


def test_the_first_failing_task_gives_the_error_after_the_results_before_it():
    def work(number):
        if number > 1:
            raise DataError("bad", "file", number)
        return number

    results = map_tasks(work, range(9), workers=3)
    assert [next(results), next(results)] == [0, 1]
    with pytest.raises(DataError, match="record 2"):
        next(results)


def test_an_error_stops_a_long_task_before_it_is_raised(task_threads):
    started, ended = threading.Event(), threading.Event()

    def work(number):
        if number == 0:
            started.wait(60)
            raise OSError("disk")
        try:
            while True:
                started.set()
                advance()
                time.sleep(0.001)
        finally:
            ended.set()

    with pytest.raises(OSError, match="disk"):
        list(map_tasks(work, range(2), workers=2))
    assert ended.is_set() and not task_threads()


def test_progress_is_the_running_sum():
    heard = []
    list(
        map_tasks(
            advance,
            [5] * 20,
            workers=3,
            progress=ProgressCounter(lambda *pair: heard.append(pair), 100),
        )
    )
    assert heard == [(done, 100) for done in range(5, 101, 5)]


def test_bad_options_are_refused_at_once(monkeypatch):
    with pytest.raises(ValueError, match="workers"):
        map_tasks(str, [], workers=0)
    with pytest.raises(TypeError, match="RAY_ADDRESS"):
        map_tasks(str, [], ray="head:6379")
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match=r"\[ray\]"):
        map_tasks(str, [], ray=True)
