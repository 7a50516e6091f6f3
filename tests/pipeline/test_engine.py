import threading

from prefetchd.pipeline import engine as engine_module
from prefetchd.pipeline.engine import Engine
from tests.support import eventually


def test_threads_are_added_while_calls_block_and_end_once_unneeded(monkeypatch):
    monkeypatch.setattr(engine_module, "_UNNEEDED_SECONDS", 0.01)
    engine, threads, meeting = Engine(2), [], threading.Barrier(7, timeout=30)

    def block():
        threads.append(threading.current_thread())
        meeting.wait()

    try:
        for _ in range(6):
            engine.call_soon(lambda: engine.run_in_executor(None, block))
        meeting.wait()
        assert len(set(threads)) == 6
        eventually(lambda: sum(thread.is_alive() for thread in threads) == 2)
        eventually(lambda: not engine._is_under_review)
        assert engine.workers.size == 2
    finally:
        engine.stop()
        engine.join()
