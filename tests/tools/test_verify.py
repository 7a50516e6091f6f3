import importlib
import os

import pytest

from prefetchd import EncodedImage, Writer, verify
from prefetchd.tools.common import faults
from tests.pictures import encoded, noise
from tests.support import (
    COMPRESSIONS,
    example,
    flipped,
    framed,
    numbered,
    offsets_of,
    packed,
    steps,
    strings,
    write_file,
)

PAYLOADS = numbered(200)
OFFSETS = offsets_of(PAYLOADS)


def places(result):
    return [(fault.record, fault.offset) for fault in result.faults]


def written(path, compression=None):
    with Writer(path, compression) as writer:
        for payload in PAYLOADS:
            writer.write(payload)
    return path


@pytest.fixture(params=[1 << 30, 700])
def span_bytes(request, monkeypatch):
    module = importlib.import_module("prefetchd.tools.verify")
    monkeypatch.setattr(module, "_SPAN_BYTES", request.param)


def test_sound_files_of_every_compression(tmp_path, path_kind, span_bytes):
    paths = [written(tmp_path / f"{kind}.tfrecord", kind) for kind in COMPRESSIONS]
    paths.append(write_file(tmp_path / "empty.tfrecord", []))
    heard = []
    result = verify(paths, progress=lambda *pair: heard.append(pair))
    size = sum(path.stat().st_size for path in paths)
    assert (result.ok, result.files, result.records, result.size) == (True, 4, 600, size)
    assert result and heard == sorted(heard) and heard[-1] == (size, size)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_each_fault_is_listed_with_its_place(tmp_path, path_kind, compression):
    data = flipped(flipped(framed(*PAYLOADS), OFFSETS[7] + 14), OFFSETS[90] + 1)[:-3]
    (path := tmp_path / "a").write_bytes(packed(data, compression))
    result = verify(path)
    assert places(result) == [(number, OFFSETS[number]) for number in (7, 90, 199)]
    assert not result and result.records == 197 and result.faults[0].path == str(path)


def test_a_file_split_across_tasks_has_the_same_faults(tmp_path, span_bytes):
    path = written(tmp_path / "a.tfrecord")
    data, damaged = path.read_bytes(), range(88, 112)
    assert OFFSETS[damaged[0]] > 4096 and OFFSETS[damaged.stop] < len(data) - 4096
    for number in damaged:
        data = flipped(data, OFFSETS[number] + number % 16)
    path.write_bytes(data)
    assert places(verify(path, workers=3)) == [(number, OFFSETS[number]) for number in damaged]


def test_a_cut_between_records_shows_against_the_metadata(tmp_path):
    os.truncate(path := written(tmp_path / "a.tfrecord"), OFFSETS[150])
    (fault,) = verify(path).faults
    assert fault.record == 150 and "200 according to a_tfrecord.prefetchd" in fault.cause


def test_a_bad_file_does_not_hide_those_after_it(tmp_path):
    (tmp_path / "0.tfrecord").write_text("<!DOCTYPE html><p>Not found</p>")
    (tmp_path / "1.tfrecord").write_bytes(packed(framed(*PAYLOADS), "gzip")[:-4])
    write_file(tmp_path / "2.tfrecord", PAYLOADS)
    result = verify(tmp_path)
    assert result.records == 400 and result.fault_count == 2
    assert "HTML" in result.faults[0].cause and "cut short" in result.faults[1].cause


def test_faults_past_the_limit_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(faults, "MOST_FAULTS_LISTED", 3)
    (path := tmp_path / "a").write_bytes(flipped(framed(b"abc"), 13) * 10)
    result = verify([path, path])
    assert (len(result.faults), result.fault_count) == (3, 20)


def test_images_are_decoded_only_when_asked(tmp_path, path_kind):
    jpeg = encoded(noise(16, 16), "JPEG")
    values = [jpeg, jpeg[:-200], jpeg, b"<html>Not found</html>"]
    rows = [
        example({"frames": steps(strings(jpeg), strings(v))}, photo=strings(v), name=strings(b"x"))
        for v in values
    ]
    path = write_file(tmp_path / "a", rows)
    assert verify(path).ok
    result = verify(path, images=True)
    found = [(fault.record, fault.feature) for fault in result.faults]
    assert found == [(1, "frames"), (1, "photo"), (3, "frames"), (3, "photo")]
    assert (result.records, result.images) == (4, 8)


def test_a_declared_image_feature_is_checked_though_it_has_no_image(tmp_path):
    with Writer(tmp_path / "a", features={"image": EncodedImage(8, key="file")}) as writer:
        writer.write({"file": b""})
    assert [fault.feature for fault in verify(tmp_path / "a", images=True).faults] == ["file"]
