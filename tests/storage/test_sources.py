import numpy as np
import pytest

from prefetchd import (
    DataError,
    Files,
    Fixed,
    ImageFolder,
    Loader,
    Mix,
    Padded,
    RandomAccess,
    Raw,
    Slices,
)


def only_batch(source, **options):
    with Loader(source, 99, **options) as loader:
        (batch,) = loader
    return batch


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode())


def test_slices_come_back_as_they_were(path_kind):
    columns = {
        "wide": np.linspace(0, 1, 12).reshape(2, 6).T,
        "huge": np.full(6, 2**64 - 1, np.uint64),
        "flag": np.arange(6) > 2,
        "day": np.arange(6).astype("M8[D]"),
        "nothing": np.zeros((6, 0), np.int8),
        "fixed text": np.array(list("abcdeé")),
    }
    batch = only_batch(Slices({**columns, "text": list("abcdeé"), "bytes": [b"a\0"] * 6}))
    for name, column in columns.items():
        assert (batch[name].dtype, batch[name].tolist()) == (column.dtype, column.tolist())
    assert (batch["text"].tolist(), batch["bytes"].tolist()) == (list("abcdeé"), [b"a\0"] * 6)


def test_slices_through_specs(path_kind):
    source = Slices({"n": [1, -2], "x": [0.5, 1.5], "rows": [[1], [2, 3]]})
    features = {"n": Fixed("int8"), "y": Fixed("float32", key="x"), "rows": Padded("int32")}
    batch = only_batch(source, features=features)
    assert {name: column.tolist() for name, column in batch.items()} == {
        "n": [1, -2],
        "y": [0.5, 1.5],
        "rows": [[1, 0], [2, 3]],
        "rows_length": [1, 2],
    }
    with pytest.raises(DataError, match="Slices, record 1, feature 'n'"):
        only_batch(source, features={"n": Fixed("uint8")})
    with pytest.raises(ValueError, match="did you mean 'rows'"):
        only_batch(source, features={"row": Fixed("int64")})


@pytest.mark.parametrize(
    ("column", "dtype"), [([0.1], "float64"), ([1e300], "float32"), ([2**63], "int64")]
)
def test_a_spec_never_changes_a_value_in_silence(column, dtype):
    with pytest.raises(ValueError, match="would change 'a'"):
        only_batch(Slices({"a": column}), features={"a": Fixed(dtype)})


def test_files(tmp_path, path_kind):
    touch(tmp_path, "b", "a", ".c")
    for paths in (tmp_path, tmp_path / "*", [tmp_path / "a", tmp_path / "b"]):
        batch = only_batch(Files(paths, {"label": [7, 8]}))
        assert {name: column.tolist() for name, column in batch.items()} == {
            "path": [f"{tmp_path}/a", f"{tmp_path}/b"],
            "data": [b"a", b"b"],
            "label": [7, 8],
        }
    batch = only_batch(Files(tmp_path), features={"data": Raw("uint8", ())})
    assert batch["data"].tolist() == [97, 98]


def test_a_file_over_the_record_limit_is_not_read(tmp_path):
    touch(tmp_path, "a")
    with (tmp_path / "a").open("ab") as file:
        file.truncate(2**31)
    with pytest.raises(DataError, match="under 2 GiB"):
        RandomAccess(Files(tmp_path))[0]


def test_image_folder(tmp_path, caplog):
    touch(tmp_path, "dog/b.JPG", "dog/old/a.png", "cat/a.webp", "cat/._a.webp", "cat/Thumbs.db")
    touch(tmp_path, "cat/b.heic", "loose.jpg", "__MACOSX/cat/a.jpg")
    (tmp_path / "empty").mkdir()
    source = ImageFolder(tmp_path)
    batch = only_batch(source)
    assert source.classes == ["cat", "dog", "empty"]
    assert batch["image"].tolist() == [b"cat/a.webp", b"dog/b.JPG", b"dog/old/a.png"]
    assert batch["label"].tolist() == [0, 1, 1]
    assert "passed over 2 files" in caplog.text
    assert "'cat/b.heic'" in caplog.text
    assert only_batch(ImageFolder(tmp_path, ["ant", "dog", "cat"]))["label"].tolist() == [1, 1, 2]
    with pytest.raises(ValueError, match="'dog', which is not in classes"):
        only_batch(ImageFolder(tmp_path, ["cat"]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Slices({}), "at least one"),
        (lambda: Slices({"a": [1], "b": [1, 2]}), "'a' has 1, 'b' has 2"),
        (lambda: Slices({"a": 1}), "a row for each record"),
        (lambda: Files(["a"], {"label": [1, 2]}), "1 files, but 'label' has 2"),
        (lambda: Files(["a"], {"data": [1]}), "makes the column 'data' itself"),
        (lambda: ImageFolder("a", "cat"), "list of folder names"),
        (lambda: Mix(["a", "b"], [1]), "as many weights"),
        (lambda: Mix(["a"], [float("nan")]), "0 or more"),
        (lambda: Mix([Mix(["a"], [1])], [1]), "cannot hold another"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
