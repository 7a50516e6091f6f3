"""The sets that some shards belong to, and whether each is whole."""

import collections
import errno
import glob
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...errors import printable
from ..filesystems.base import File, Store
from .data_files import judge_content
from .names import ShardSet, parse_shard


class MissingShards(NamedTuple):
    """The shards that a set lacks."""

    missing: int
    total: int
    first: str  # as it is shown

    def as_error(self) -> FileNotFoundError:
        cause = f"{self.missing} of {self.total} shards missing, first"
        return FileNotFoundError(errno.ENOENT, cause, self.first)

    def __str__(self) -> str:
        return f"{self.missing} of {self.total} shards missing, first {printable(self.first)}"


def sets_among(names: Iterable[str]) -> dict[ShardSet, dict[int, str]]:
    """Each set's names, by their numbers."""
    sets: dict[ShardSet, dict[int, str]] = collections.defaultdict(dict)
    for name in names:
        if shard := parse_shard(name):
            sets[shard[0]][shard[1]] = name
    return sets


def _numbers(shards: ShardSet, present: dict[int, str]) -> range:
    first = int(shards.total in present and 0 not in present)  # some tools count from 1
    return range(first, first + shards.total)


def missing_numbers(shards: ShardSet, present: dict[int, str]) -> Iterator[int]:
    return (number for number in _numbers(shards, present) if number not in present)


def gap_in(
    store: Store, folder: str, shards: ShardSet, present: dict[int, str]
) -> MissingShards | None:
    wanted = _numbers(shards, present)
    if not (missing := shards.total - sum(number in wanted for number in present)):
        return None
    number = next(missing_numbers(shards, present))
    return MissingShards(
        missing, shards.total, store.shown(store.join(folder, shards.name(number)))
    )


def several_sets(store: Store, folder: str, files: list[File]) -> ValueError:
    """Lists a source that opens each readable set, and each file that is in none."""
    by_name = {file.basename: file for file in files}
    sets = sets_among(by_name)
    readable, flaws = [], []
    for shards, present in sets.items():
        first = by_name[present[min(present)]]
        seems = judge_content(first).seems if first.size else None
        if gap := gap_in(store, folder, shards, present):
            flaws.append(f"one has {gap}")
        elif seems and seems != "GZIP data":  # which may be a damaged shard
            flaws.append(f"{printable(first.basename)} is {seems}")
        else:
            readable.append(_source_of(shards, present))
    readable += [name for name in by_name if not parse_shard(name)]
    shown = ", ".join(printable(store.shown(store.join(folder, name))) for name in readable)
    return ValueError(
        f"{printable(store.shown(folder or '.'))} holds {len(sets)} sets of shards"
        + (f" ({'; '.join(flaws)})" if flaws else "")
        + (f"; name one of them: {shown}" if shown else "")
    )


def _source_of(shards: ShardSet, present: dict[int, str]) -> str:
    if present.get(0) == shards.name(0) and shards.tail[:1] in ("", ".") and "@" not in shards.tail:
        return str(shards)
    number, _, rest = next(iter(present.values()))[len(shards.prefix) + 1 :].partition("-")
    return f"{glob.escape(shards.prefix)}-{'[0-9]' * len(number)}-{glob.escape(rest)}"
