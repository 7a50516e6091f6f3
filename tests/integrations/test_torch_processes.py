"""`processes=` under TorchDataset, with and without DataLoader's own workers."""

import functools

import pytest

from tests.pipeline.helpers import loader, shards
from tests.pipeline.transform.transforms import as_tensors, augment, draw_one

pytestmark = pytest.mark.peers


@pytest.mark.parametrize(("transform", "num_workers"), [(as_tensors, 0), (augment, 1)])
def test_tensors_are_those_of_threads(tmp_path, transform, num_workers):
    import torch

    from prefetchd.integrations.torch import TorchDataset

    paths = shards(tmp_path, [20])

    def batches(processes, num_workers):
        with TorchDataset(loader(paths, 8, transform=transform, processes=processes)) as data:
            return list(torch.utils.data.DataLoader(data, None, num_workers=num_workers))

    found = batches(1, num_workers)
    assert len(found) == 3
    torch.testing.assert_close(found, batches(0, 0), rtol=0, atol=0)


def test_torch_draws_repeat_with_the_step(tmp_path):
    import torch

    transform = functools.partial(draw_one, torch.rand)
    with loader(shards(tmp_path, [20]), 8, transform=transform, processes=1) as opened:
        draws = list(opened)
        opened.set_epoch(0)
        assert list(opened) == draws and len(set(draws)) == 3
