"""Which files are data, on disk and in stores."""

import os
import re
import string

import pytest

from prefetchd import DataError, Files, Loader, RandomAccess, Writer, read_records, verify
from prefetchd.codec.sniffing import recognise
from tests.commands import report, run
from tests.support import example, framed, ints, numbered, steps, strings, write, write_file

SNAPPY = (40).to_bytes(4) + (42).to_bytes(4) + bytes([40, 39 << 2]) + framed(bytes(24))
ARRAY_RECORD = bytes.fromhex("83af70d10d884a3f") + bytes(56)


def make(folder, *names):
    """Each file's one record is its name."""
    for name in names:
        write_file(folder / name, [name.encode()])
    return list(names)


def read(source):
    return [record.decode() for record in read_records(source)]


def test_names_that_make_a_file_data(place, caplog):
    names = make(place.folder, "--.tfrecord", "_4.tfrecord", "_plain", "a.json", "part-r-00000")
    assert read(place.url) == read(f"{place.url}/*") == names
    assert not caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["_a.tfrecord", "part-r-00001.gz", "b-00000-of-00001", "written"])
def test_damage_cannot_hide_data(place, name):
    make(place.folder, "a.tfrecord")
    if name == "written":
        write(place.folder / name, [b"x"])
    (place.folder / name).write_bytes(b"\xff" * 40)
    for source in (place.url, f"{place.url}/*"):
        with pytest.raises(DataError, match=name):
            read(source)
        assert not verify(source).ok


def test_what_is_passed_over_quietly(place, caplog):
    make(place.folder, "a.tfrecord", ".b.tfrecord", "a.tfrecord.spec", "events.out.1", "_stats.pb")
    make(place.folder, ".git/c.tfrecord")
    for name in ("_SUCCESS", "README", "a.idx", "notes.txt", "part-0.json", "a.tfrecord.md5"):
        (place.folder / name).write_text("Nothing to see here.")
    assert read(place.url) == read(f"{place.url}/*") == ["a.tfrecord"]
    assert not caplog.text and not verify(place.url).passed_over


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["", "/*"])
def test_all_else_gets_one_warning_and_is_listed(place, caplog, ending):
    others = make(place.folder, "a.tfrecord", "a.tfrecord.bak", "a.tfrecord~", "b.tmp")[1:]
    make(place.folder, "old/c.tfrecord")
    (place.folder / "c.csv").write_text("name,label")
    assert read(place.url + ending) == ["a.tfrecord"]
    [warning] = caplog.messages
    assert "passed over 5 " in warning and "c.csv (text)" in warning
    listed = [f"{place.url}/{name}" for name in (*others, "c.csv", "old/")]
    for command in ("verify", "inspect"):
        assert sorted(report(command, place.url + ending)["passed_over"]) == sorted(listed)
        assert all(path in run(command, place.url + ending).stdout for path in listed)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["", "/t", "/t-*", "/*"])
@pytest.mark.parametrize("ending", [".bak", ".tmp", "~"])
def test_a_copy_of_a_shard_is_not_more_data(place, caplog, source, ending):
    names = make(place.folder, "t-00000-of-00002", "t-00001-of-00002")
    copy = make(place.folder, names[1] + ending)
    assert read(place.url + source) == names and copy[0] in caplog.text
    assert read(f"{place.url}/*{ending}") == copy


def test_a_glob_takes_what_it_spells_out(tmp_path):
    make(tmp_path, "events.out.1", "a.bin")
    (tmp_path / "b.bin").write_bytes(b"\xff" * 40)
    assert read(tmp_path / "events.*") == ["events.out.1"]
    with pytest.raises(DataError, match="b.bin"):
        read(tmp_path / "*.bin")


def test_an_empty_marker_in_a_glob_keeps_its_place_in_saved_orders(tmp_path):
    paths = [write_file(tmp_path / f"part-{n}", numbered(9, 9 * n)) for n in range(3)]
    (tmp_path / "_SUCCESS").touch()

    def batches(source):
        with Loader(source, 4, shuffle=True, shuffle_buffer=4) as loader:
            return [(batch["id"].tolist(), loader.state_dict()) for batch in loader]

    assert batches(tmp_path / "*") == batches([tmp_path / "_SUCCESS", *paths])
    assert verify(tmp_path / "*").files == 3


@pytest.mark.slow
@pytest.mark.parametrize("source", ["", "/", "/*", "/*/", "/dt=*", "/**", "/*/*", "/**/part-*"])
def test_a_table(place, source):
    parts = make(place.folder, "dt=1-b/part-0", "dt=1/h=0/part-0", "dt=1/h=1/part-0", "dt=2/part-0")
    make(place.folder, "_temporary/part-0", "_temporary/0/dt=3/part-0", "dt=2/_temporary/part-1")
    (place.folder / "_SUCCESS").touch()
    # The one glob that matches data beside folders does not enter them.
    assert read(place.url + source) == (parts[::3] if source == "/*/*" else parts)


def test_a_root_with_data_of_its_own_is_no_table(place, caplog):
    make(place.folder, "a.tfrecord", "dt=1/part-0")
    assert read(place.url) == ["a.tfrecord"] and "dt=1/" in caplog.text


@pytest.mark.parametrize("source", ["", "/*", "/*.tfrecord", "/absent", "/x*/a"])
def test_matching_nothing_says_what_was_there(place, source):
    make(place.folder, "train/a.tfrecord")
    (place.folder / "_SUCCESS").touch()
    with pytest.raises(FileNotFoundError, match="train/"):
        read(place.url + source)


@pytest.mark.parametrize(
    ("content", "what"), [(SNAPPY, "Hadoop Snappy"), (ARRAY_RECORD, "ArrayRecord")], ids=["s", "a"]
)
def test_other_formats_are_named(tmp_path, content, what):
    (path := tmp_path / "a.bin").write_bytes(content)
    with pytest.raises(FileNotFoundError, match=what):
        read(tmp_path)
    path.rename(tmp_path / "part-0")
    with pytest.raises(DataError, match=what):
        read(tmp_path)


def test_records_are_not_taken_for_snappy():
    assert not any(recognise(framed(bytes(size))) for size in range(2000))


@pytest.mark.slow
def test_every_readable_set_is_listed_and_verified(place):
    make(place.folder, *(f"s{n}-00000-of-00001" for n in range(22)), "lone.tfrecord")
    make(place.folder, "one-00001-of-00001", "tail-00000-of-00001_x", "gap-00000-of-00002")
    (place.folder / "other-00000-of-00001").write_bytes(ARRAY_RECORD)
    with pytest.raises(ValueError, match="gap-00001-of-00002.*ArrayRecord") as caught:
        read(place.url)
    sources = str(caught.value).partition("name one of them: ")[2].split(", ")
    assert len({record for source in sources for record in read(source)}) == len(sources) == 25
    checked = verify(place.url)
    assert checked.records == 26
    assert [re.search("gap|other", fault.path)[0] for fault in checked.faults] == ["gap", "other"]


def test_a_glob_warns_only_if_the_set_itself_has_gaps(place, caplog):
    names = make(place.folder, *(f"t-0000{n}-of-00004" for n in range(4)))
    assert read(f"{place.url}/t-0000[01]*") == names[:2] and not caplog.text
    (place.folder / names[3]).unlink()
    assert read(f"{place.url}/t-0000[01]*") == names[:2]
    assert "1 of 4 shards missing" in caplog.text and names[3] in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["", "/*", "/**", "/*/part-*", "/k=1/t", "/k=1/t@1"])
@pytest.mark.parametrize("above", ["x", "*"])
def test_a_folder_with_a_bracket_is_that_folder(place, above, ending):
    for name in ("x/a[1]", "x/a1"):
        make(place.folder, f"{name}/k=0/part-0", f"{name}/k=1/t-00000-of-00001")
    if above == "x" or "*" in ending:
        assert {name[:6] for name in read(f"{place.url}/{above}/a[1]{ending}")} == {"x/a[1]"}
    else:
        with pytest.raises(FileNotFoundError):
            read(f"{place.url}/{above}/a[1]{ending}")


def test_whole_files_warn_of_folders(tmp_path, caplog):
    make(tmp_path, "a", "below/b")
    assert len(RandomAccess(Files(tmp_path))) == 1 and "below/" in caplog.text


def test_dots_after_a_link(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("x/deep")
    os.symlink("x/deep", "link")
    write("a.tfrecord", [b"outer"])
    with Writer("link/../a.tfrecord") as writer:
        writer.write(b"inner")
    assert read("a.tfrecord") == read("x/../a.tfrecord") == ["outer"]
    for source in ("x/a.tfrecord", "link/../a.tfrecord", "link/..", f"{tmp_path}/link/..//*.tfr*"):
        assert read(source) == ["inner"]


def test_a_folder_named_as_audioset_is(tmp_path, path_kind):
    """Its files are named by the first two characters of YouTube's ids."""
    letters = sorted(f"-_{string.digits[:2]}aZ")
    names = [first + second for first in letters for second in letters]
    for number, name in enumerate(names):
        frames = {"audio_embedding": steps(*[strings(bytes(128))] * 10)}
        write_file(tmp_path / f"{name}.tfrecord", [example(frames, labels=ints(number))])
    with Loader(tmp_path, 64) as loader:
        assert next(iter(loader))["labels"].tolist() == list(range(len(names)))


@pytest.mark.parametrize("source", ["/**/*", "/**", "/*/**/*"])
def test_a_folder_that_a_glob_entered_was_not_passed_over(place, caplog, source):
    names = make(place.folder, "robot/1.0.0/a.tfrecord", "robot/1.0.0/more/b.tfrecord")
    assert read(place.url + source) == names and not caplog.text


def test_a_glob_that_matches_nested_partitions_reads_each_once(place):
    parts = make(place.folder, "dt=1/h=0/part-0", "dt=1/h=1/part-0", "dt=2/part-0")
    assert read(f"{place.url}/**/*=*") == parts


@pytest.mark.parametrize("name", ["out.tmp", "out.bak", "out.tfrecord~"])
@pytest.mark.parametrize("shard_bytes", [None, 17])
def test_what_a_writer_named_like_a_copy_is_data(place, caplog, name, shard_bytes):
    write(place.folder / name, [b"a", b"b"], shard_bytes=shard_bytes)
    assert read(place.url) == read(f"{place.url}/*") == ["a", "b"] and not caplog.text


def test_another_files_metadata_does_not_make_a_copy_data(place, caplog):
    write(place.folder / "out_bak", [b"a"])
    (metadata,) = place.folder.glob("*.prefetchd")
    metadata.rename(place.folder / "out_bak.prefetchd")
    make(place.folder, "out.bak")
    assert read(place.url) == ["a"] and "out.bak (a copy)" in caplog.text


def test_verify_never_passes_a_source_that_stands_for_a_missing_shard(place):
    names = make(place.folder, *(f"t-0000{n}-of-00003" for n in range(3)))
    assert verify(f"{place.url}/t-0000[01]*").ok
    (place.folder / names[2]).unlink()
    assert verify(f"{place.url}/t-0000[01]*").ok
    for source in ("", "/t", "/t@3"):
        with pytest.raises(FileNotFoundError, match=names[2]):
            verify(place.url + source)
    make(place.folder, "u-00000-of-00001")
    for source in ("", "/*", "/**", "/t-*", "/t-0000[12]*"):
        [fault] = verify(place.url + source).faults
        assert fault.path.endswith(names[2]) and "1 of the set's 3 shards" in fault.cause
