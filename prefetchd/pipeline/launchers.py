"""What `rank="auto"` finds: the rank that a framework or a launcher gave this process."""

import os
import sys
from typing import NamedTuple

# Slurm's numbers for a batch script and for salloc's shell are above this.
_LAST_SLURM_STEP = 0xFFFFFFF0
_ADVICE = "Start torch.distributed or JAX before the loader opens, or pass rank and world_size."


class Launch(NamedTuple):
    rank: int
    world_size: int
    origin: str  # of the world size, for messages


def find_launch() -> Launch:
    """Raises `ValueError` if the variables speak of several ranks, but not of which this is."""
    # The innermost first: srun often starts one torchrun or mpirun on each node.
    found = _torch() or _jax() or _torchrun() or _lightning()
    if found is None:
        found = _open_mpi() or _srun() or Launch(0, 1, "the world size")
        _check_loose_variables(found)
    if found.rank >= found.world_size:
        raise _insufficient(f"the rank is {found.rank}, but {found.origin} is {found.world_size}")
    return found


def _check_loose_variables(found: Launch) -> None:
    """A job script may export some of torchrun's, and leave the rest to srun or mpirun."""
    if (world_size := _number("WORLD_SIZE") or 1) not in (1, found.world_size):
        raise _insufficient(f"WORLD_SIZE is {world_size}, but RANK is not set")
    for name in ("RANK", "LOCAL_RANK", "NODE_RANK"):
        if (rank := _number(name) or 0) >= found.world_size:
            raise _insufficient(f"{name} is {rank}, but there is no WORLD_SIZE above it")


def _torch() -> Launch | None:
    module = sys.modules.get("torch.distributed")
    # A build without distributed support has the module, but not the function.
    if module and hasattr(module, "is_initialized") and module.is_initialized():
        return Launch(module.get_rank(), module.get_world_size(), "torch.distributed's world size")
    return None


def _jax() -> Launch | None:
    """`jax.process_index` would start a backend, which `jax.distributed.initialize` refuses."""
    origin = "JAX's process count"
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if state and state.client is not None:
        return Launch(state.process_id, state.num_processes, origin)
    # A TPU pod needs no `initialize`. A backend of one process says nothing of the launcher's.
    bridge = sys.modules.get("jax._src.xla_bridge")
    is_started = bridge and hasattr(bridge, "process_count") and bridge.backends_are_initialized()
    if bridge and is_started and bridge.process_count() > 1:
        return Launch(bridge.process_index(), bridge.process_count(), origin)
    return None


def _torchrun() -> Launch | None:
    rank, world_size = _number("RANK"), _number("WORLD_SIZE")
    return None if rank is None or world_size is None else Launch(rank, world_size, "WORLD_SIZE")


def _lightning() -> Launch | None:
    local_rank, node, world_size = map(_number, ("LOCAL_RANK", "NODE_RANK", "WORLD_SIZE"))
    if local_rank is None or node is None or world_size is None:
        return None
    ranks_on_a_node = _number("LOCAL_WORLD_SIZE") or 0
    if node and not ranks_on_a_node:
        raise _insufficient(f"NODE_RANK is {node}, but neither RANK nor LOCAL_WORLD_SIZE is set")
    return Launch(node * ranks_on_a_node + local_rank, world_size, "WORLD_SIZE")


def _open_mpi() -> Launch | None:
    if all(_number(name) is None for name in ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")):
        return None
    origin = "OMPI_COMM_WORLD_SIZE"
    return Launch(_needed("OMPI_COMM_WORLD_RANK"), _needed(origin), origin)


def _srun() -> Launch | None:
    """A lone batch script or shell has SLURM_PROCID=0 and the whole job's SLURM_NTASKS too."""
    origin = "SLURM_STEP_NUM_TASKS"
    step, tasks = _number("SLURM_STEP_ID"), _number(origin)
    is_step = tasks is not None if step is None else step <= _LAST_SLURM_STEP
    if not _number("SLURM_PROCID") and (not is_step or _is_in_slurm_shell()):
        return None
    return Launch(_needed("SLURM_PROCID"), tasks or _needed("SLURM_NTASKS"), origin)


def _is_in_slurm_shell() -> bool:
    """Under `srun --pty bash`. The tasks of an srun in that shell inherit all but its terminal."""
    if "SLURM_PTY_PORT" not in os.environ or _number("SLURM_TASK_PID") == os.getpid():
        return False
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return True


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text in ("", "-1"):  # -1 is the custom for "not distributed"
        return None
    if not text.isdecimal():
        raise _insufficient(f"{name} is {text!r}, which is not a whole number")
    return int(text)


def _needed(name: str) -> int:
    if (number := _number(name)) is None:
        raise _insufficient(f"{name} is not set, though its launcher's other variables are")
    return number


def _insufficient(cause: str) -> ValueError:
    return ValueError(f'rank="auto" cannot tell which rank this is: {cause}. {_ADVICE}')
