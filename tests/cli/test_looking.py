"""`inspect`, `head`, `verify`, `convert` and `index` as commands."""

import base64
import errno
import functools
import http.server
import json
import shlex
import threading
import tomllib
import zlib

import numpy as np
import pytest
from PIL import Image

from prefetchd import Loader, pack, read_records
from prefetchd.codec.spec_dicts import from_dicts
from prefetchd.storage.index import scan
from tests.commands import pasted, report, run, strict_json
from tests.pictures import encoded, write_pets
from tests.support import (
    example,
    failing,
    flipped,
    floats,
    framed,
    ints,
    numbered,
    offsets_of,
    steps,
    strings,
    write_file,
)


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_file_of_the_corpus(shared, tmp_path):
    for entry in json.loads((shared / "corpus/manifest.json").read_text()):
        path, count = shared / "corpus" / entry["path"], entry["records"]
        assert report("verify", path)["records"] == count, path
        assert run("head", path).stdout.count(", offset ") == min(count, 5), path
        assert len(run("head", path, "--json").stdout.splitlines()) == min(count, 5), path
        found = report("inspect", path)
        kind = {"example": "Example", "sequence_example": "SequenceExample"}.get(entry["kind"])
        assert (found["records"], found["kind"]) == (count, (kind or "other") if count else None)
        seen = {f["name"]: f for f in found["contents"] if not f["is_list"]}
        for name, known in entry.get("features", {}).items():
            expected = [known["present"], known["min_len"], known["max_len"]]
            assert [seen[name]["present"], *seen[name]["lengths"]] == expected, (path, name)
        _, config = pasted(run("inspect", path).stdout)
        (tmp_path / "serve.toml").write_text(config)
        run("serve", "--check", "serve.toml")


def test_inspect_gives_python_and_a_config_that_agree(tmp_path):
    rows = [example({"s": steps(floats(np.inf))}, **{"a.b/c": ints(*range(n))}) for n in (1, 2)]
    paths = [write_file(f"x-0000{n}-of-00002.tfrecord", rows) for n in range(2)]
    shown = run("inspect", *paths).stdout
    features, config = pasted(shown)
    stream = tomllib.loads(config)["streams"]["train"]
    assert from_dicts(stream["features"]) == features and "sampled" not in shown
    assert stream["source"] == str(tmp_path / "x@2.tfrecord")
    assert report("inspect", *paths)["contents"][1]["range"] == ["Infinity", "Infinity"]
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/serve.toml").write_text(config)
    run("serve", "--check", "elsewhere/serve.toml")


def test_inspect_ends_a_long_report_with_its_summary():
    rows = [example(**{f"f{n}": ints(n) for n in range(count)}) for count in (200, 100)]
    shown = run("inspect", write_file("a", rows)).stdout
    screen = "\n".join(shown.splitlines()[-12:])
    assert "# records      2 (Example)" in screen and "# features     200: 200 int64" in screen
    assert "# 'f100', 'f101', 'f102' and 97 more: " in screen
    features, config = pasted(shown)
    assert len(features) == len(tomllib.loads(config)["streams"]["train"]["features"]) == 200


def test_inspect_says_that_it_sampled():
    path = write_file("a", [example(data=strings(bytes(100_000)))] * 20)
    shown = run("inspect", *[path] * 100).stdout
    assert "about 2,000" in shown and "\nsampled " in shown


def test_head_escapes_and_shortens():
    text, blob = "red\x1b[31m\nline é", bytes(range(256))
    row = example(**{"\x1b]0;": strings(text.encode()), "b": strings(blob)}, n=ints(*range(99)))
    assert run("head", write_file("a", [row, b"\xff"])).stdout.splitlines()[1:] == [
        "  \\x1b]0;  bytes[1]   'red\\x1b[31m\\nline é'",
        "  b        bytes[1]   <256 B: 00 01 02 03 04 05 06 07 ...>",
        "  n        int64[99]  0, 1, 2, 3, 4, 5, 6, 7, ...",
        f"a, record 1, offset {len(row) + 16}, 1 B",
        "  not an Example: <1 B: ff>",
    ]


def test_head_as_json_loses_nothing():
    values = {"b": strings(b"\xff\0", "é".encode()), "x": floats(0.1, np.nan), "n": ints(-(2**63))}
    write_file("a", [example({"s": steps(ints(1), ints())}, **values), b"text"])
    first, second = map(strict_json, run("head", "a", "--json").stdout.splitlines())
    assert first == {
        "path": "a",
        "record": 0,
        "offset": 0,
        "features": {
            "b": [{"base64": base64.b64encode(b"\xff\0").decode()}, "é"],
            "n": [-(2**63)],
            "x": [0.1, "NaN"],
        },
        "feature_lists": {"s": [[1], []]},
    }
    assert second["payload"] == "text"


def test_head_goes_across_files_and_stops_at_damage(tmp_path):
    write_file("a", numbered(2))
    (tmp_path / "b").write_bytes(framed(*numbered(2))[:-1])
    assert len(run("head", "a", "b", "-n", 3, "--json").stdout.splitlines()) == 3
    result = run("head", "a", "b", "--json", code=1)
    assert len(result.stdout.splitlines()) == 3 and "b, record 1" in result.stderr


def test_a_contact_sheet_is_labelled_with_the_classes(tmp_path):
    write_pets(tmp_path / "pets", 3)
    pack("pets", "out", size=16)
    captions = report("head", "out", "--images", "sheets/pets.png")["captions"]
    sheet = np.asarray(Image.open("sheets/pets.png")).astype(int)
    for number, caption in enumerate(captions):
        top, left = 8 + number // 3 * 186, 8 + number % 3 * 168
        red, _, blue = sheet[top : top + 160, left : left + 160].mean((0, 1))
        assert caption == f"{number}: {'cat' if red > blue else 'dog'}"
        assert sheet[top + 160 : top + 178, left : left + 160].min() < 100  # the caption's ink
    assert len(captions) == 6


@pytest.mark.parametrize("value", [np.uint8(51), np.float32(0.2), np.float32(51)])
def test_a_contact_sheet_draws_raw_pixels(value):
    write_file(
        "a",
        [example(image=strings(np.full((33, 33, 3), [0, value, 0], value.dtype).tobytes()))],
    )
    run("head", "a", "--images", "a.png")
    assert Image.open("a.png").getpixel((80, 80)) == (0, 51, 0)


def test_a_contact_sheet_draws_pixels_whose_shape_varies():
    def record(height, width):
        pixels = zlib.compress(np.full((height, width, 3), [0, 51, 0], np.uint8).tobytes())
        return example(image=strings(pixels), height=ints(height), width=ints(width))

    run("head", write_file("a", [record(20, 10), record(5, 30)]), "--images", "a.png")
    sheet = Image.open("a.png")
    assert [sheet.getpixel((x, 20))[1] for x in (20, 88, 256)] == [255, 51, 255]
    assert sheet.getpixel((180, 160)) == (0, 51, 0)


def test_a_contact_sheet_marks_a_bad_image_and_never_replaces_data():
    png = encoded(np.zeros((4, 4), np.uint8))
    write_file("a.tfrecord", [example(photo=strings(data)) for data in (png, png[:-20], png)])
    assert "record 1" in run("head", "a.tfrecord", "--images", "a.jpg", code=1).stdout
    assert Image.open("a.jpg").format == "JPEG"
    assert ".png" in run("head", "a.tfrecord", "--images", "a.tfrecord", code=2).stderr
    assert "'photo'" in run("head", "a.tfrecord", "--images=b.png", "--feature=x", code=2).stderr
    assert "images" in run("head", write_file("b", numbered(2)), "--images=b.png", code=2).stderr


def test_verify_and_salvage_list_the_faults(tmp_path):
    offset = offsets_of(rows := numbered(9))[4]
    (tmp_path / "a").write_bytes(flipped(framed(*rows), offset + 15))
    line = f"a, record 4, offset {offset}: the record is corrupt: its payload fails its CRC"
    assert run("verify", "a", code=1).stdout.splitlines()[0] == line
    found = report("verify", "a", code=1)
    assert (found["ok"], found["records"], found["faults"][0]["offset"]) == (False, 8, offset)
    assert line in run("inspect", "a", code=1).stderr
    assert "--salvage" in run("convert", "a", "b", code=1).stderr
    assert run("convert", "a", "b", "--salvage").stdout.splitlines()[0] == line
    assert run("verify", "b").stdout.startswith("OK: 8 sound records in 1 file")


def test_the_command_that_a_global_shuffle_suggests_works():
    write_file("my data.gz", numbered(9), "gzip")
    with pytest.raises(ValueError) as caught, Loader("my data.gz", 9, shuffle="global"):
        pass
    run(*shlex.split(str(caught.value).split("`")[1])[1:])
    with Loader("plain.tfrecord", 9, shuffle="global") as loader:
        assert sorted(next(iter(loader))["id"]) == list(range(9))


def test_index_scans_once_so_that_a_loader_need_not(tmp_path, monkeypatch):
    paths = [write_file("d/a.tfrecord", numbered(5)), write_file("d/b.tfrecord", [b""], "gzip")]
    first = run("index", "d")
    assert first.stdout.startswith("6 records in 2 files, 2 scanned") and not first.stderr
    monkeypatch.delattr(scan, "scan")
    assert [file["was_scanned"] for file in report("index", "d")["files"]] == [False, False]
    with Loader("d", 1) as loader:
        assert len(loader) == 6
    assert sorted((tmp_path / "d").iterdir()) == [tmp_path / path for path in paths]


def test_index_counts_lengths_by_the_same_scan(monkeypatch):
    write_file("d/a.tfrecord", [example(x=ints(1, 2, 3), y=ints(1)), example(x=ints(4))], "gzip")
    monkeypatch.delattr(scan, "scan")
    assert run("index", "d", "--lengths", "x", "--lengths", "y").stdout.splitlines()[2:] == [
        "Lengths of 'x': 4 in all, and at most 3 in a record",
        "Lengths of 'y': 1 in all, and at most 1 in a record; "
        "no rows in 1 record (damaged, or without the key)",
    ]
    [file] = report("index", "d", "--lengths", "x")["files"]
    assert file["lengths"] == {"x": {"total": 4, "longest": 3, "without_rows": 0}}
    assert not file["was_scanned"]
    assert "its keys are 'x', 'y'" in run("index", "d", "--lengths", "z", code=1).stderr


def test_index_writes_dalis_idx(tmp_path):
    write_file("d/a.tfrecord", [b"abc", b"abcde", b""])
    run("index", "d", "--idx")
    run("index", "d", "--idx-folder", "idx")
    for folder in ("d", "idx"):
        assert (tmp_path / folder / "a.tfrecord.idx").read_text() == "0 19\n19 21\n40 16\n"
    write_file("e/a.tfrecord", [b""])
    assert "same name" in run("index", "d", "e", "--idx-folder", "idx", code=2).stderr
    assert "plain" in run("index", write_file("z", [b""], "gzip"), "--idx", code=2).stderr


def test_the_cache_is_written_without_a_sync():
    path = write_file("a", numbered(3))
    with failing("fsync", errno.EIO):
        assert run("index", path).stdout.startswith("3 records in 1 file, 1 scanned")


def test_an_index_that_cannot_be_saved_is_a_failure(monkeypatch):
    monkeypatch.setenv("PREFETCHD_CACHE_DIR", str(write_file("a", [b""]).absolute()))
    assert "could not be saved" in run("index", "a", code=1).stderr


def test_urls_go_wherever_a_path_does_and_keep_their_secrets(tmp_path):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    write_file("site/a.tfrecord", rows := numbered(20), "gzip")
    handler = functools.partial(Quiet, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/a.tfrecord?token=hunter2"
        try:
            for command in ("inspect", "head", "verify", "index"):
                for options in ([], ["--json"]):
                    result = run(command, url, *options)
                    assert result.stdout and "hunter2" not in result.output
            run("convert", url, "copy", "--shards", 3)
        finally:
            server.shutdown()
    assert list(read_records("copy")) == rows
