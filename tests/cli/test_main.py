import json
import os
import pty
import signal
import subprocess
import sys
import time
import tomllib

import pytest

import prefetchd
from prefetchd.cli import COMMANDS
from tests.commands import PROGRAM, files_in, pasted, run, spawn
from tests.support import example, framed, ints, numbered, strings, write_file


def test_help_lists_every_command_and_imports_nothing_heavy():
    script = f"""
import sys
from prefetchd.cli import main
for command in ([], *([name] for name in {COMMANDS})):
    main([*command, "--help"], standalone_mode=False)
print("imported:", sorted({{"asyncio", "numpy", "PIL", "ray"}} & sys.modules.keys()))
"""
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert all(f"\n  {name} " in shown for name in COMMANDS)
    assert shown.endswith("imported: []\n")


def test_version():
    first, *routes = run("--version").stdout.splitlines()
    assert first == f"prefetchd {prefetchd.__version__}"
    assert {"C extension", "CRC32C", "JPEG"} <= {line.split(":")[0] for line in routes}


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("nonsense", 2, "No such command"),
        ("verify", 2, "Missing argument"),
        ("verify absent", 2, "matches: absent; the current folder holds good, page\n"),
        ("head ftp://127.0.0.1/a", 2, "ftp://"),
        ("head good --storage-option secret", 2, "KEY=VALUE"),
        ("head good --feature id", 2, "--images"),
        ("convert good page", 2, "--overwrite"),
        ("convert good page", 2, "If it is an input, add a TARGET"),
        ("convert good . --overwrite", 2, "folder"),
        ("convert good out --shard-bytes huge", 2, "512MB"),
        ("verify good --ray", 2, ".[ray]"),
        ("inspect page", 1, "page, record 0, offset 0: this is not a TFRecord file"),
        ("head page", 1, "HTML"),
        ("index page", 1, "HTML"),
        ("status absent.sock", 1, "absent.sock"),
    ],
)
def test_errors_are_a_message_and_an_exit_code(tmp_path, monkeypatch, line, code, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "ray", None)
    write_file("good", numbered(3))
    (tmp_path / "page").write_text("<html>Not found</html>")
    result = run(*line.split(), code=code)
    assert message in result.stderr and not result.stdout and "secret" not in result.stderr


def test_head_shows_another_proto_as_its_bytes(tmp_path):
    path = write_file(tmp_path / "a", [b"\x18\x07", b"\x0a\x00\x12\x00"])
    other, empty = map(json.loads, run("head", path, "--json").stdout.splitlines())
    assert "payload" in other and empty["features"] == {}


def test_a_closed_pipe_ends_it_quietly(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    result = spawn("head", write_file(tmp_path / "a", numbered(3)), stdout=writing)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_cannot_be_written_is_a_failure(tmp_path):
    with open("/dev/full", "wb") as full:
        result = spawn("verify", write_file(tmp_path / "a", numbered(3)), stdout=full)
    assert (result.returncode, result.stderr) == (1, b"Error: No space left on device\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_stuck_read_leaves_no_file(tmp_path, number):
    with subprocess.Popen(
        [*PROGRAM, "convert", "/dev/stdin", tmp_path / "out"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        deadline = time.monotonic() + 60
        while not os.listdir(tmp_path) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert os.listdir(tmp_path)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
        assert b"Traceback" not in process.stderr.read() and not files_in(tmp_path)


@pytest.mark.parametrize(("command", "shown"), [("verify", "3 sound"), ("inspect", "0 to 2")])
def test_a_pipe_is_read(command, shown):
    result = spawn(command, "/dev/stdin", input=framed(*numbered(3)))
    assert result.returncode == 0 and shown in result.stdout.decode()


def test_any_name_is_printed_in_any_encoding(tmp_path):
    names = ["größe", "猫😀", 'a"b\\', "\x1b[2J\n"]
    path = write_file(tmp_path / "é", [example(**dict.fromkeys(names, ints(1)))])
    shown = spawn("inspect", path, PYTHONIOENCODING="ascii").stdout.decode("ascii")
    features, config = pasted(shown)
    stream = tomllib.loads(config)["streams"]["train"]
    assert set(features) == set(stream["features"]) == set(names) and "\x1b" not in shown
    assert stream["source"] == str(path)


@pytest.mark.skipif(sys.platform == "darwin", reason="its file names are always UTF-8")
def test_a_file_name_need_not_be_utf8(tmp_path):
    path = write_file(tmp_path / os.fsdecode(b"caf\xe9"), [example(a=strings(b"x"))])
    for command in ("head", "inspect", "verify", "index"):
        assert run(command, path).stdout and run(command, path, "--json").stdout
    assert "\\udce9" in run("convert", path, f"{path}.gz").stdout


def test_progress_is_drawn_on_a_terminal_and_then_cleared(tmp_path):
    path, (ours, theirs) = write_file(tmp_path / "a", numbered(3)), pty.openpty()
    shown = subprocess.check_output(
        [*PROGRAM, "verify", path], stderr=theirs, env={**os.environ, "TERM": "xterm"}
    )
    drawn = os.read(ours, 4096)
    assert b"\x1b[?25h" in drawn  # the cursor is back
    os.close(ours)
    os.close(theirs)
    assert b"Verifying [" in drawn and drawn.endswith(b"\r\x1b[K") and shown.startswith(b"OK")
    assert run("verify", path).stderr == ""


def test_warnings_go_to_stderr(tmp_path):
    path = write_file(tmp_path / "a.tfrecord", numbered(3))
    (tmp_path / "a.idx").write_text("0 16\n")
    assert run("verify", path).stderr.startswith("Warning: not using")
