"""The commands on an object store."""

from prefetchd import Loader, read_records
from tests.commands import files_in, report, run
from tests.pictures import encoded, noise
from tests.support import example, flipped, framed, ints, numbered, strings, write_file


def test_convert_gives_the_same_files_in_a_bucket(bucket, folder, tmp_path):
    write_file(folder / "in/a.tfrecord", numbered(200), "gzip")
    (folder / "in/b.tfrecord").write_bytes(flipped(framed(*numbered(200)), 3000))
    options = ["--shuffle", "--shards=3", "--salvage"]
    run("convert", f"{bucket}/in", f"{bucket}/out/x.tfrecord", *options)
    run("convert", folder / "in", tmp_path / "out/x.tfrecord", *options)
    assert files_in(folder / "out") == files_in(tmp_path / "out")
    assert report("inspect", f"{bucket}/out")["records"] == 399
    assert (
        report("verify", f"{bucket}/in", code=1)["faults"][0]["path"] == f"{bucket}/in/b.tfrecord"
    )
    again = ["convert", f"{bucket}/in/a.tfrecord", f"{bucket}/out/x.tfrecord", "--shards=2"]
    assert "--overwrite" in run(*again, code=2).stderr
    run(*again, "--overwrite")
    assert (
        list(read_records(folder / "out")) == numbered(200) and len(files_in(folder / "out")) == 3
    )
    onto_itself = run("convert", f"{bucket}/out", f"{bucket}/out/x.tfrecord", "--overwrite", code=2)
    assert "would replace the input" in onto_itself.stderr


def test_sorted_classes_are_noticed_there(web, folder, caplog):
    write_file(folder / "a.tfrecord", [example(label=ints(n // 100)) for n in range(2000)])
    with Loader(f"{web}/a.tfrecord", 32, shuffle=True, shuffle_buffer=160) as loader:
        list(loader)
    [warning] = caplog.messages
    assert "sorted by 'label'" in warning and warning in run("inspect", f"{web}/a.tfrecord").stdout


def test_an_idx_and_a_contact_sheet_are_written_there(server, folder):
    write_file(folder / "a.tfrecord", [row := example(image=strings(encoded(noise(4, 4))))])
    settings = {"endpoint": server.url, "access_key_id": "dummy", "secret_access_key": "dummy"}
    options = [f"--storage-option={key}={value}" for key, value in settings.items()]
    run("index", "s3://bucket/a.tfrecord", "--idx", *options)
    run("head", "s3://bucket/a.tfrecord", "--images", "s3://bucket/a.png", *options)
    made = files_in(folder)
    assert made.keys() == {"a.tfrecord", "a.tfrecord.idx", "a.png"}
    assert made["a.tfrecord.idx"] == f"0 {len(row) + 16}\n".encode()
