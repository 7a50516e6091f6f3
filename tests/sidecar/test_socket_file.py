import contextlib
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from prefetchd import SidecarError
from prefetchd.sidecar import socket_file


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return "./s.sock"


def test_of_many_that_find_a_dead_socket_one_takes_it(path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(path)
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        tries = [
            pool.submit(stack.enter_context, socket_file.listening(path, None)) for _ in range(8)
        ]
        errors = [type(attempt.exception()) for attempt in tries]
        assert errors.count(SidecarError) == 7 and type(None) in errors
        socket_file.connect_to(path).close()
    assert os.listdir() == []


def test_a_file_in_the_way_is_kept(path, tmp_path):
    (tmp_path / path).write_text("notes")
    with pytest.raises(FileExistsError, match="not a socket"), socket_file.listening(path, None):
        pass
    assert (tmp_path / path).read_text() == "notes"


def test_a_successors_socket_is_not_removed(path):
    with contextlib.ExitStack() as successor:
        with socket_file.listening(path, None):
            os.unlink(path)
            successor.enter_context(socket_file.listening(path, None))
        socket_file.connect_to(path).close()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_long_path_works_and_its_folder_is_made(tmp_path):
    path = str(tmp_path / ("deep" * 40) / "s.sock")
    with socket_file.listening(path, None):
        socket_file.connect_to(path).close()
    with pytest.raises(ValueError, match="longer than 103 bytes"):
        socket_file.connect_to(str(tmp_path / ("name" * 40)))
