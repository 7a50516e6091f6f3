"""The pages on data. Each runs in an empty folder, unless it says what data it expects."""

import numpy as np
import pytest

from prefetchd import Loader, Mix
from tests import tfds
from tests.docs.runner import run_page
from tests.pictures import encoded, noise
from tests.support import ints, strings


@pytest.mark.parametrize(
    "page",
    [
        "episodes.md",
        "images.md",
        "packing.md",
        "subsets.md",
        "writing.md",
        "reference/sources.md",
        "reference/specs.md",
    ],
)
def test_the_examples_hold(page):
    assert "batch" in run_page(page)


def test_tfds():
    record = {"image": strings(encoded(noise(32, 32))), "label": ints(1)}
    tfds.write_dataset(
        "datasets/cifar10/3.0.2",
        {"image": tfds.image((32, 32, 3)), "label": tfds.label(2)},
        {"train": [[record] * 10], "test": [[record] * 2]},
        name="cifar10",
        labels={"label": ["airplane", "automobile"]},
    )
    assert run_page("tfds.md")["names"] == ["airplane", "automobile"]


@pytest.mark.peers
def test_the_padding_free_inputs_keep_segments_apart():
    import torch

    page = run_page("packing.md", with_torch=True)
    model, inputs = page["model"], page["inputs"]
    tensors = {k: torch.from_numpy(v) if np.ndim(v) else v for k, v in inputs.items()}
    segments = np.split(inputs["input_ids"], inputs["cu_seq_lens_q"][1:-1], axis=1)
    alone = torch.cat([model(torch.from_numpy(each)).logits for each in segments], dim=1)
    torch.testing.assert_close(model(**tensors, use_cache=False).logits, alone)


@pytest.mark.parametrize("shuffle", [True, "global"])
class TestWhatTheReferenceSaysOfShufflingAMix:
    def test_only_a_global_shuffle_keeps_the_ranks_in_one_cycle(self, numbered, shuffle):
        mix = Mix(["data/train"], [1], epoch_size=4000)
        first_steps = []
        for rank in range(4):
            with Loader(mix, 250, shuffle=shuffle, rank=rank, world_size=4) as loader:
                first_steps += next(iter(loader))["id"].tolist()
        assert (len(set(first_steps)) == 1000) == (shuffle == "global")

    def test_only_a_global_shuffle_spreads_a_small_epoch(self, numbered, shuffle):
        [batch] = Loader(Mix(["data/train"], [1], epoch_size=50), 50, shuffle=shuffle)
        gaps = (np.diff(np.sort(batch["id"])) > 1).sum()
        assert gaps > 40 if shuffle == "global" else gaps <= 2
