"""The `rank` and `world_size` arguments, from their checking to each `for`."""

import os
import warnings

from ..arguments import whole_number
from .launchers import find_launch


class RankChoice:
    """It can be pickled. Under "auto", `rank` and `world_size` are 0 and 1 until `settle`."""

    def __init__(self, rank: object, world_size: object) -> None:
        self.is_auto = rank == "auto"
        self.is_unset = rank is None and world_size is None
        self.rank, self.world_size = (0, 1) if self.is_auto else checked_ranks(rank, world_size)
        self._given_world_size = _size_beside_auto(world_size) if self.is_auto else None
        self._is_settled = not self.is_auto
        self.may_warn = self.is_unset

    def settle(self) -> tuple[int, int]:
        """The rank and the world size, at each opening."""
        if self.is_auto:
            self.rank, self.world_size = checked_ranks("auto", self._given_world_size)
            self._is_settled = True
        return self.rank, self.world_size

    def current(self) -> tuple[int, int]:
        """What a `for` would read now. It settles nothing, and raises if "auto" has changed."""
        if not self.is_auto:
            return self.rank, self.world_size
        if not self._is_settled:
            return checked_ranks("auto", self._given_world_size)
        rank, world_size, _ = find_launch()
        if (rank, world_size) != (self.rank, self.world_size):
            raise ValueError(
                f'rank="auto" was settled as rank {self.rank} of {self.world_size} when the loader '
                f"opened, but this process is now rank {rank} of {world_size}. Make the loader "
                "once the ranks have started, as in Lightning's train_dataloader(): len(), "
                "features, state_dict() and `with` all open it."
            )
        return rank, world_size

    def confirm(self) -> None:
        """At the start of each `for`, by when a launcher may have started more ranks."""
        self.current()
        self.warn_if_unshared(stacklevel=5)

    def warn_if_unshared(self, stacklevel: int) -> None:
        if self.may_warn and (sign := _sign_of_several_ranks()):
            self.may_warn = False
            warnings.warn(
                f"{sign}, but rank is unset, so every process reads all the data. Pass "
                'rank="auto" to share it out (or rank="env" under torchrun), or rank=0, '
                "world_size=1 if you mean that.",
                stacklevel=stacklevel,
            )


def checked_ranks(rank: object, world_size: object) -> tuple[int, int]:
    """The rank and the world size now, from numbers, None, "env" or "auto"."""
    if rank == "auto":
        rank, launched, origin = find_launch()
        if _size_beside_auto(world_size) not in (None, launched):
            raise ValueError(f"world_size is {world_size!r}, but {origin} is {launched}")
        world_size = launched
    elif rank == "env":
        rank, launched = _from_environment("RANK"), _from_environment("WORLD_SIZE")
        if world_size not in (None, "env", launched):
            raise ValueError(f"world_size is {world_size!r}, but WORLD_SIZE is {launched}")
        world_size = launched
    ranks = 1 if world_size is None else whole_number(world_size, "world_size", 1)
    if rank is None and ranks > 1:
        raise ValueError(f'world_size={ranks} needs a rank: 0 to {ranks - 1}, "auto" or "env"')
    own_rank = 0 if rank is None else whole_number(rank, "rank", 0)
    if own_rank >= ranks:
        raise ValueError(f"rank must be below world_size, which is {ranks}, not {own_rank}")
    return own_rank, ranks


def _size_beside_auto(world_size: object) -> int | None:
    return None if world_size in (None, "auto") else whole_number(world_size, "world_size", 1)


def _sign_of_several_ranks() -> str | None:
    try:
        _, world_size, origin = find_launch()
    except ValueError:
        text = os.environ.get("WORLD_SIZE", "")
        world_size, origin = int(text) if text.isdecimal() else 1, "WORLD_SIZE"
    return f"{origin} is {world_size}" if world_size > 1 else None


def _from_environment(name: str) -> int:
    text = os.environ.get(name, "").strip()
    if not text.isdecimal():
        found = f"is {text!r}" if text else "is not set"
        raise ValueError(
            f'rank="env" needs a number in {name}, as torchrun sets it, but it {found}; '
            'rank="auto" knows other launchers too'
        )
    return int(text)
