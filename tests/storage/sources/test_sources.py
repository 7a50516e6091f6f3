import collections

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
    Ragged,
    RandomAccess,
    Raw,
    Slices,
    read_columns,
)
from tests.support import write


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


@pytest.mark.parametrize("rows", [[[b"a\0"], [b"b"]], collections.deque([b"a\0", b"b"])])
def test_slices_keep_trailing_nuls_in_any_sequence(rows):
    assert only_batch(Slices({"a": rows}))["a"].ravel().tolist() == [b"a\0", b"b"]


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


@pytest.mark.parametrize(
    "rows",
    [
        np.array([0.1, 1e-50, 2**24 + 1, 1e300]),
        np.array([0.1, -0.0, np.inf, np.nan], np.float32),
        np.array([0.1, 2, 3, 4], np.float16),
        np.array([1, 2, 3, 4], np.longdouble) / 3,
        np.array([2**64 - 1, 2**63, 0, 1], np.uint64),
        np.array([-(2**63), 2**63 - 1, 0, 1]),
        np.array([-128, 127, 0, 1], np.int8),
        np.array([1, 2, 3, 65535], ">u2"),
        np.array([True, False, True, True]),
    ],
    ids=lambda rows: str(rows.dtype),
)
def test_ragged_rows_keep_their_dtype_and_values(path_kind, tmp_path, rows):
    columns = {"x": [rows[:3], [], rows[3:]]}
    touch(tmp_path, "a", "b", "c")
    for source in (Slices(columns), Files(tmp_path, columns)):
        batch = only_batch(source)
        assert batch["x"].dtype == rows.dtype.newbyteorder("=")
        np.testing.assert_array_equal(batch["x"], rows)
        assert batch["x_offsets"].tolist() == [0, 3, 3, 4]
        np.testing.assert_array_equal(RandomAccess(source)[0]["x"], rows[:3])


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ([[0.1, 2], [3]], "float64"),
        ([[1, 2], [3]], "int64"),
        ([[2**64 - 1, 1], [3]], "uint64"),
        ([np.int8([-1, 2]), np.uint64([3])], "int64"),
        ([np.float32([0.5, 2]), np.array([0.1], object)], "float64"),
        ([[b"a\0", b""], np.array([b"c"], object)], "object"),
    ],
)
def test_ragged_rows_of_differing_types_get_one_that_holds_them(path_kind, rows, dtype):
    column = only_batch(Slices({"x": rows}))["x"]
    assert (column.dtype, column.tolist()) == (dtype, [value for row in rows for value in row])


@pytest.mark.parametrize(
    "rows", [[[2**53 + 1], [0.5, 1]], [[2**63], [-1, 1]], [[2**63 + 1, -1], [1]]]
)
def test_ragged_rows_that_no_dtype_holds_are_refused(rows):
    with pytest.raises(ValueError, match="no one dtype holds the rows of 'x'"):
        only_batch(Slices({"x": rows}))


def test_an_integer_spec_blames_only_the_row_with_a_float(path_kind):
    with pytest.raises(DataError, match="record 1"):
        only_batch(Slices({"x": [[1, 2], [0.5]]}), features={"x": Ragged("int64")})


def test_exact_rows_beside_those_of_other_sources(path_kind, tmp_path):
    wide, narrow = Slices({"x": [[0.1], [0.2, 0.3]]}), Slices({"x": [np.float32([0.5]), []]})
    assert sorted(only_batch(Mix([wide, narrow], [1, 1]))["x"]) == [0.1, 0.2, 0.3, 0.5]
    (path,) = write(tmp_path / "a", [{"x": [0.5, 1.5]}, {}]).paths
    batch = only_batch(Mix([wide, path], [1, 1]), features={"x": Padded("float64", value=-1)})
    assert sorted(batch["x"].tolist()) == [[-1, -1], [0.1, -1], [0.2, 0.3], [0.5, 1.5]]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("dtype", ["int16", ">i4", "float64"])
def test_several_specs_on_one_key(path_kind, tmp_path, dtype, order):
    column = np.arange(6).reshape(3, 2).astype(dtype)
    number = "float32" if dtype == "float64" else "int64"
    wanted = [Raw(dtype, 2, key="x"), Fixed(number, 2, key="x"), Ragged(number, key="x")]
    features = dict(zip("abc", wanted[::order], strict=True))
    touch(tmp_path, "a", "b", "c")
    for source in (Slices({"x": column}), Files(tmp_path, {"x": column})):
        batch = only_batch(source, features=features)
        assert [batch[name].ravel().tolist() for name in "abc"] == [list(range(6))] * 3


def test_each_of_several_specs_checks_its_values(path_kind):
    source = Slices({"x": [[1], [2, 2**64 - 1]], "text": np.array(["a", "b"])})
    with pytest.raises(DataError, match=f"record 1.*{2**64 - 1} does not fit int64"):
        only_batch(source, features={"x": Ragged("uint64"), "y": Ragged("int64", key="x")})
    with pytest.raises(ValueError, match="under a second name"):
        only_batch(source, features={"text": Raw("U1", ()), "y": Fixed("bytes", key="text")})


@pytest.mark.parametrize("value", [2, -1, 256])
@pytest.mark.parametrize("spec", [Ragged("bool"), Padded("bool")], ids=repr)
def test_a_bool_is_0_or_1(path_kind, spec, value):
    with pytest.raises(DataError, match=f"record 1.*{value} does not fit bool"):
        only_batch(Slices({"x": [[1], [0, value]]}), features={"x": spec})


@pytest.mark.parametrize("weights", [{1: 3, 2: 1}, {3, 1}, "13", b"13", np.ones((2, 1))], ids=repr)
def test_weights_that_would_be_misread_are_refused(weights):
    with pytest.raises(TypeError, match="list of numbers"):
        Mix(["a", "b"], weights)


def test_slices_say_what_to_do_with_a_ragged_column():
    with pytest.raises(ValueError, match="'a' has its values end to end.*Padded"):
        Slices({"a": [1, 2, 3], "a_offsets": [0, 3]})


def test_new_weights_count_for_the_next_loader_and_an_open_one_warns(caplog):
    def ids(loader):
        return sorted(next(iter(loader))["id"])

    mix = Mix([Slices({"id": [0]}), Slices({"id": [1]})], {"a": 1, "b": 3}.values(), epoch_size=4)
    with Loader(mix, 4) as opened:
        assert ids(opened) == [0, 1, 1, 1] and not caplog.text
        mix.weights.reverse()
        assert ids(opened) == [0, 1, 1, 1] and "keeps the [1.0, 3.0]" in caplog.text
    assert sorted(only_batch(mix)["id"]) == [0, 0, 0, 1]
    mix.sources.append(Slices({"id": [2]}))
    mix.weights = np.array([0, 1, 1])
    assert sorted(only_batch(mix)["id"]) == [1, 1, 2, 2]
    assert sorted(read_columns(mix)["id"]) == [1, 1, 2, 2]
    keyed = Mix(mix.sources[:2], [1, 1], keys=[{"id": "id"}, {}])
    keyed.sources, keyed.weights = mix.sources, mix.weights
    for reader in (only_batch, read_columns):
        with pytest.raises(ValueError, match="3 sources need as many dicts in keys, not 2"):
            reader(keyed)
    mix.weights[0] = -1
    with pytest.raises(ValueError, match="weights must be 0 or more"):
        only_batch(mix)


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
        (lambda: Mix({"a", "b"}, [1, 3]), "no order"),
        (lambda: Mix(["a", "b"], [1]), "as many weights"),
        (lambda: Mix(["a"], [float("nan")]), "0 or more"),
        (lambda: Mix([Mix(["a"], [1])], [1]), "cannot hold another"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(("pattern", "count", "warnings"), [("*", 1, 1), ("**/*", 2, 0)])
def test_files_names_the_folders_that_a_glob_matched(tmp_path, caplog, pattern, count, warnings):
    (tmp_path / "sub").mkdir()
    for name in ("a", "sub/b"):
        (tmp_path / name).touch()
    assert len(RandomAccess(Files(f"{tmp_path}/{pattern}"))) == count
    assert caplog.text.count("sub/;") == warnings
