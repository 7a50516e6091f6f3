from pathlib import Path

import numpy as np
import pytest

from prefetchd import TFDS, Files, ImageFolder, Mix, Packed, Slices, Steps, Subset


@pytest.mark.parametrize(
    "call",
    [
        "Steps(TFDS('droid', 'train[:5%]', data_dir='données'), 'steps/is_first')",
        "Packed(Subset(['a', 'b'], ':90%'), 'tokens', 8, whole=True)",
        "Subset(ImageFolder('pets', classes=['cat', 'dog']), slice(1, 5, 2))",
        "Mix([['a'], Files('*.png')], [1.0, 3.0], epoch_size=9, keys=[{'x': 'y'}, {}])",
    ],
)
def test_a_source_shows_the_call_that_made_it(call):
    kinds = (TFDS, Files, ImageFolder, Mix, Packed, Steps, Subset)
    assert repr(eval(call, {kind.__name__: kind for kind in kinds})) == call


def test_long_arguments_are_cut_short():
    rows = Slices({"x": np.zeros((900, 3), "uint8")})
    assert repr(Subset(rows, [1, 2, 9])) == "Subset(Slices({'x': <uint8 (900, 3)>}), <int64 (3,)>)"
    assert repr(Files(list(map(Path, "abcdefgh")))) == (
        "Files(['a', 'b', 'c', 'd', 'e', 'f', <2 more>])"
    )


def test_no_secret_is_shown():
    steps = Steps("https://me:secret@example.invalid/a?sig=secret", "k")
    assert repr(steps) == "Steps(['https://...@example.invalid/a?...'], 'k')"
    assert "secret" not in repr(TFDS("a", "train", storage_options={"token": "secret"}))
