"""The release's calls and command lines are still accepted, and its pickles still open."""

import pickle

import pytest

from tests.pictures import encoded, noise
from tests.released import programs
from tests.released.cases import assert_same
from tests.released.programs import Call, pickled, train

# It is still 32, unless a config's stream has a size of its own.
DEFAULTS_APPLIED_LATER = {("compare", "--batch-size")}


@pytest.mark.parametrize("surface", [programs.signatures, programs.commands])
def test_every_parameter_and_flag_keeps_its_place_and_default(release, surface):
    ours, theirs = release.beside(surface, surface)
    assert len(theirs) > 10 and not theirs.keys() - ours.keys()
    for name, parameters in theirs.items():
        assert not parameters.keys() - ours[name].keys(), name
        for key, now in ours[name].items():
            if (before := parameters.get(key)) is None:
                assert not now["required"], (name, key)
                continue
            if before["required"] or (name, key) in DEFAULTS_APPLIED_LATER:
                now |= {"required": before["required"], "default": before["default"]}
            if "choices" in before:
                now["choices"] &= before["choices"]
            assert now == before, (name, key)


def test_pickled_sources_and_specs_give_the_same_batches(release, tmp_path):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/a.png").write_bytes(encoded(noise(4, 6)))
    table = Call("Slices", {"id": [1, 2, 3]})
    image = Call("EncodedImage", 2, dtype="float32", mean=1.0, flip=True)
    for source, features in (
        (table, {"id": Call("Padded", "int32", 2), "all": Call("Ragged", "int64", key="id")}),
        (Call("Mix", [table, table], [1, 3]), {"id": Call("Fixed", "int64")}),
        (Call("Files", [str(tmp_path / "cat/a.png")]), {"data": Call("Fixed", "bytes")}),
        (Call("ImageFolder", str(tmp_path)), {"image": image}),
    ):
        expected = release.run(train, Call("Loader", source, 2, features=features))
        source, features = pickle.loads(release.run(pickled, [source, features]))
        assert "batch" in dict(expected)
        assert_same(train(Call("Loader", source, 2, features=features)), expected, repr(source))
