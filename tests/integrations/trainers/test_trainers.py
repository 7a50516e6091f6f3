"""Importing a framework takes seconds, so each has one test, whose checks are in `under_*.py`."""

import pytest

from tests.integrations.trainers import ranks
from tests.sidecar.harness import Sidecar, write_config

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("framework", ["lightning", "accelerate", "transformers"])
def test_two_ranks_read_each_record_once_and_resume_exactly(framework, tmp_path):
    ranks.write_data(tmp_path)
    stream = {"source": "numbered/train", "batch_size": 4, "shuffle": True}
    sidecar = Sidecar(write_config(tmp_path, {"train": stream}))
    try:
        ranks.run_on_two_ranks(f"tests.integrations.trainers.under_{framework}", tmp_path)
    finally:
        sidecar.kill()
