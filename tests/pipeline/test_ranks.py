"""`rank="auto"`, under the variables that each launcher sets."""

import os
import pty
import subprocess
import sys

import pytest

from prefetchd.pipeline.launchers import find_launch
from tests.pipeline.helpers import batches, flat, ids_of, loader, run_script, script, shards

SBATCH = "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0"
SRUN = "SLURM_STEP_ID=0 SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=3 SLURM_NTASKS=8"
FIRST_OF_SRUN = f"{SRUN} SLURM_PROCID=0"


@pytest.fixture
def export(monkeypatch):
    def export(variables):
        for variable in variables.split():
            monkeypatch.setenv(*variable.split("="))

    return export


@pytest.mark.parametrize(
    ("variables", "rank", "world_size"),
    [
        ("", 0, 1),
        ("LOCAL_RANK=-1 WORLD_SIZE=1", 0, 1),
        ("RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4", 5, 8),
        ("LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=4", 1, 4),
        ("LOCAL_RANK=1 NODE_RANK=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2", 3, 4),
        (SBATCH, 0, 1),
        (f"{SBATCH} SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=8", 0, 1),  # salloc's shell
        (SRUN, 2, 3),
        (FIRST_OF_SRUN, 0, 3),
        (f"{SRUN} WORLD_SIZE=3 LOCAL_RANK=2", 2, 3),
        (f"{SRUN} RANK=17 WORLD_SIZE=24", 17, 24),
        (f"{SBATCH} LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=2", 1, 2),
        (f"{SRUN} OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6", 5, 6),
    ],
)
def test_each_launchers_variables(export, tmp_path, variables, rank, world_size):
    export(variables)
    paths = shards(tmp_path, [48])
    assert batches(paths, 2, rank="auto") == batches(paths, 2, rank=rank, world_size=world_size)
    if world_size > 1:
        with pytest.warns(UserWarning, match=f'is {world_size}, but .* rank="auto"') as caught:
            assert flat(batches(paths, 2)) == list(range(48))
        assert len(caught) == 1


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ("WORLD_SIZE=2", "RANK is not set"),
        ("RANK=1", "no WORLD_SIZE"),
        ("LOCAL_RANK=1", "no WORLD_SIZE"),
        ("RANK=2 WORLD_SIZE=2", "the rank is 2, but WORLD_SIZE is 2"),
        ("RANK=one WORLD_SIZE=2", "RANK is 'one'"),
        ("NODE_RANK=0 WORLD_SIZE=2", "RANK is not set"),
        ("LOCAL_RANK=0 NODE_RANK=1 WORLD_SIZE=4", "NODE_RANK is 1"),
        (f"{SRUN} WORLD_SIZE=24", "WORLD_SIZE is 24"),
        ("SLURM_PROCID=1", "SLURM_NTASKS is not set"),
        ("OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_RANK is not set"),
    ],
)
def test_variables_that_do_not_suffice_raise_on_opening(export, tmp_path, variables, cause):
    export(variables)
    unopened = loader(shards(tmp_path, [8]), 2, rank="auto")
    with pytest.raises(ValueError, match=cause):
        len(unopened)


def test_a_shell_under_srun_is_one_process(export):
    export(f"{FIRST_OF_SRUN} SLURM_PTY_PORT=4000")
    code = """
        import os, sys
        from prefetchd.pipeline.launchers import find_launch
        sizes = [find_launch().world_size]  # a task of an srun in that shell
        os.login_tty(os.open(sys.argv[1], os.O_RDWR))
        sizes.append(find_launch().world_size)
        os.environ["SLURM_TASK_PID"] = str(os.getpid())  # srun --pty python
        sys.exit([*sizes, find_launch().world_size] != [3, 1, 3])
    """
    ours, theirs = pty.openpty()
    with open(ours), open(theirs):
        subprocess.run(script(code, os.ttyname(theirs)), start_new_session=True, check=True)


def test_it_is_settled_on_opening_and_a_change_is_refused(export, tmp_path):
    paths = shards(tmp_path, [8])
    early, late, unset = (
        loader(paths, 4, rank="auto"),
        loader(paths, 4, rank="auto"),
        loader(paths, 4),
    )
    assert len(early) == 2
    export("LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=2")
    with late:
        assert list(map(ids_of, late)) == [[4, 5, 6, 7]]
    with pytest.raises(ValueError, match=r"settled as rank 0 of 1 .* now rank 1 of 2"):
        iter(early)
    early.close()
    with early:
        assert list(map(ids_of, early)) == [[4, 5, 6, 7]]
    with unset, pytest.warns(UserWarning, match="rank is unset") as caught:
        iter(unset), iter(unset)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_given_world_size_must_agree(export, tmp_path):
    export(SRUN)
    paths = shards(tmp_path, [6])
    assert batches(paths, 2, rank="auto", world_size=3) == [[4, 5]]
    with pytest.raises(ValueError, match="world_size is 2, but SLURM_STEP_NUM_TASKS is 3"):
        batches(paths, 2, rank="auto", world_size=2)


def test_it_imports_no_framework():
    before = set(sys.modules)
    find_launch()
    assert set(sys.modules) == before


@pytest.mark.peers
def test_jax_has_a_say_once_started_and_is_not_started_by_asking(export):
    export(SRUN)
    run_script("""
        import jax, socket
        from prefetchd.pipeline.launchers import find_launch
        assert find_launch()[:2] == (2, 3)
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        jax.distributed.initialize(
            address, 1, 0, coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
        assert find_launch()[:2] == (0, 1)
        assert not jax._src.xla_bridge.backends_are_initialized()
        jax.distributed.shutdown()
        assert jax.process_count() == 1 and find_launch()[:2] == (2, 3)
    """)


@pytest.mark.peers
def test_a_spawned_worker_keeps_the_rank_of_the_process_group(tmp_path):
    import torch
    from torch.testing._internal.distributed.fake_pg import FakeStore

    from prefetchd.integrations.torch import TorchDataset

    with TorchDataset(loader(shards(tmp_path, [8]), 4, rank="auto")) as early:
        late = TorchDataset(loader(shards(tmp_path, [8]), 4, rank="auto"))
        torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
        try:
            options = {"batch_size": None, "num_workers": 1}
            spawned = torch.utils.data.DataLoader(late, multiprocessing_context="spawn", **options)
            assert [batch["id"].tolist() for batch in spawned] == [[4, 5, 6, 7]]
            with pytest.raises(ValueError, match="settled as rank 0 of 1"):
                next(iter(torch.utils.data.DataLoader(early, **options)))
        finally:
            torch.distributed.destroy_process_group()
