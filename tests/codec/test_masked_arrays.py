"""What lies under a mask never becomes data without a warning or an error."""

import numpy as np
import pytest

from prefetchd import (
    Boxes,
    FeatureList,
    Files,
    Fixed,
    Payload,
    Ragged,
    Raw,
    Slices,
    Writer,
    native,
    read_columns,
    read_records,
)

PLAIN = np.array([[0.25, 0.5, 0.75, 1.0]] * 2, np.float32)
MASKED = np.ma.masked_equal(PLAIN, 0.5)
FORMS = {"array": lambda rows: rows, "list of rows": list}
SPECS = [
    None,
    Fixed("float32", (2, 4)),
    Ragged("float32"),
    Raw("float32", (2, 4)),
    FeatureList(Fixed("float32", (4,))),
    Boxes("a"),
]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.tfrecord"


def warnings_in(caplog):
    return [message for message in caplog.messages if "masked values" in message]


@pytest.mark.parametrize("form", FORMS.values(), ids=list(FORMS))
@pytest.mark.parametrize("spec", SPECS, ids=repr)
def test_write_warns_once_and_write_batch_refuses(out, caplog, path_kind, spec, form):
    with Writer(out, features=spec and {"a": spec}) as writer:
        writer.write({"a": form(PLAIN)})  # after which the C takes such values
        writer.write({"a": form(np.ma.array(PLAIN, mask=False))})
        writer.write({"a": form(np.ma.array(PLAIN))})
        assert not warnings_in(caplog)
        for _ in range(2):
            writer.write({"a": form(MASKED)})
        with pytest.raises(ValueError, match=r"column 'a', row 1.* has masked values"):
            writer.write_batch({"a": [form(PLAIN), form(MASKED)]})
    [warning] = warnings_in(caplog)
    assert warning.startswith("feature 'a' has masked values")
    first, *others = read_records(out)
    assert others == [first] * 4


def test_boxes_keep_their_mask_when_they_are_split_into_sides(out, caplog):
    with Writer(out, features={"boxes": Boxes(["top", "left", "bottom", "right"])}) as writer:
        writer.write({"boxes": MASKED})
        for rows in (MASKED, list(MASKED)):
            with pytest.raises(ValueError, match="has masked values"):
                writer.write_batch({"boxes": [rows]})
    assert [message[:14] for message in warnings_in(caplog)] == ["feature 'left'"]


@pytest.mark.parametrize("steps", [MASKED, list(MASKED)], ids=["array", "list"])
@pytest.mark.parametrize("given", [lambda steps: steps, iter], ids=["whole", "iterator"])
@pytest.mark.parametrize("features", [None, {"a": FeatureList(Ragged("float32"))}])
def test_a_feature_list_warns(out, caplog, path_kind, features, given, steps):
    with Writer(out, features=features) as writer:
        writer.write({}, {"a": PLAIN})
        writer.write({}, {"a": given(steps)})
    assert len(warnings_in(caplog)) == 1


def test_one_masked_number_warns(out, caplog, path_kind):
    with Writer(out) as writer:
        writer.write({"a": MASKED[0, 0]})
        writer.write({"a": MASKED[0, 1]})
    assert len(warnings_in(caplog)) == 1


@pytest.mark.parametrize("column", [MASKED, [MASKED[0], MASKED[1, :2]]], ids=["even", "ragged"])
def test_slices_and_files_warn(caplog, column):
    assert len(read_columns(Slices({"a": column}), {"record": Payload()})["record"]) == 2
    Files(["first", "second"], {"b": column})
    assert [message[:10] for message in warnings_in(caplog)] == ["column 'a'", "column 'b'"]


def test_the_c_keeps_a_ctrl_c_that_comes_while_it_looks_for_a_mask(out):
    class Interrupted(np.ma.MaskedArray):
        @property
        def mask(self):  # which is Python in NumPy too, so a signal's handler can run in it
            raise KeyboardInterrupt

    if not native.enabled():
        pytest.skip("only the C asks for `mask`")
    with Writer(out) as writer:
        writer.write({"a": PLAIN})
        with pytest.raises(KeyboardInterrupt):
            writer.write({"a": MASKED.view(Interrupted)})
    assert len(list(read_records(out))) == 1
