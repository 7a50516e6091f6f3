"""The TFRecord files that one path stands for: a file, a folder, a glob, `name@N` or a prefix."""

import collections
import contextlib
import fnmatch
import itertools
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...errors import printable
from ...threads import parallel_map
from ..filesystems.base import REMOTE_THREADS, File, FoundPaths, Store
from ..filesystems.no_match import first_names, nothing_matches
from ..index.catalog import Catalog
from .data_files import COPY, FileKind, FileVerdict, is_bookkeeping, judge_content, judge_name
from .names import ShardSet, is_named_like_records, original_of, parse_shard, split_extension
from .shard_sets import MissingShards, gap_in, missing_numbers, sets_among, several_sets

logger = logging.getLogger("prefetchd")

_MOST_SHARDS = 10_000_000
_AT = re.compile(r"(.+)@(\d+)((?:\.[^@]*)?)", re.DOTALL | re.ASCII)
_PARTITION = re.compile(r"[^.=][^=]*=.*", re.DOTALL)
_UNCOMMITTED = "_temporary"
_MOST_MISSING_TRIED = 100_000


@dataclass
class DiscoveredFiles:
    """What a source stands for, and what was left out."""

    files: list[File] = field(default_factory=list)
    # Those of `files` that are no data, but empty. Saved orders count such matches of a glob.
    blanks: set[File] = field(default_factory=set)
    # Each path that is worth a warning, and what it seems to be. A folder's ends in `/`.
    passed_over: dict[str, str | None] = field(default_factory=dict)
    gaps: list[MissingShards] = field(default_factory=list)  # only where every set was asked for

    @property
    def data(self) -> list[File]:
        return [file for file in self.files if file not in self.blanks]

    def extend(self, parts: Iterable["DiscoveredFiles"]) -> None:
        for part in parts:
            self.files += part.files
            self.blanks |= part.blanks
            self.passed_over |= part.passed_over
            self.gaps += part.gaps

    def described(self) -> list[str]:
        return [f"{path} ({seems})" if seems else path for path, seems in self.passed_over.items()]


class PathExpander:
    """Expands a path of one store."""

    def __init__(self, store: Store, every_set: bool) -> None:
        self._store = store
        self._every_set = every_set
        self._catalog = Catalog()

    def expand(self, path: str) -> DiscoveredFiles:
        try:
            return DiscoveredFiles([self._store.file(path)])
        except FileNotFoundError:
            pass
        except PermissionError:
            # S3 refuses whatever is missing, unless the whole bucket may be listed.
            if self._store.is_remote:
                with contextlib.suppress(FileNotFoundError):
                    return self._several(path)
            raise
        return self._several(path)

    def _several(self, path: str) -> DiscoveredFiles:
        store = self._store
        folder, name = store.split(path)
        is_glob, numbered = store.has_wildcards(path), _AT.fullmatch(name)
        try:
            inside = store.contents(path)
        except PermissionError:
            if not (store.is_remote and (is_glob or numbered)):
                raise
            inside = FoundPaths([], [])
        discovered = DiscoveredFiles()
        if not inside.files:
            if is_glob and not inside.folders and any(matched := store.match(path)):
                discovered = self._matched(path, matched)
            elif numbered:
                shards = ShardSet(numbered[1], int(numbered[2]), numbered[3])
                return DiscoveredFiles(_numbered(store, folder, shards))
            if not discovered.data:
                discovered.extend([self._prefixed(folder, name)])
        if not discovered.data and any(inside):
            discovered = self._folder(path, inside)
        if not discovered.data:
            cause = "No TFRecord file in folder" if any(inside) else "No TFRecord file matches"
            raise nothing_matches(cause, store, path, discovered.described())
        return discovered

    def _folder(self, path: str, inside: FoundPaths) -> DiscoveredFiles:
        discovered = self._judged(inside.files, is_asked_for=False)
        discovered.gaps = self._checked_sets(path, discovered.files)
        self._descend(discovered, inside.folders)
        return discovered

    def _descend(self, discovered: DiscoveredFiles, folders: list[str]) -> None:
        """Adds a table's partitions, unless there is data beside them."""
        store, partitions = self._store, []
        for folder in folders:
            name = store.split(folder)[1]
            if _PARTITION.fullmatch(name) and not discovered.files:
                partitions.append(folder)
            elif not name.startswith("."):
                discovered.passed_over[f"{store.shown(folder)}/"] = None

        def partition(folder: str) -> DiscoveredFiles:
            return self._folder(folder, store.contents(folder))

        partitions.sort(key=lambda folder: f"{store.shown(folder)}/")  # as a glob orders the files
        discovered.extend(parallel_map(partition, partitions, min(self._store.threads, 8)))

    def _matched(self, pattern: str, matched: FoundPaths) -> DiscoveredFiles:
        store, last = self._store, self._store.split(pattern)[1]
        spelt_out = store.shown(pattern).split("/").count(_UNCOMMITTED)

        def is_committed(shown: str) -> bool:
            return shown.split("/")[:-1].count(_UNCOMMITTED) <= spelt_out

        files = [file for file in matched.files if is_committed(file.name)]
        folders = [folder for folder in matched.folders if is_committed(store.shown(folder))]
        is_asked_for = bool(last.strip("*"))
        discovered = self._judged(files, is_asked_for)
        for file in matched.files:
            if not is_committed(file.name):
                discovered.passed_over[file.name] = "uncommitted"
        discovered.gaps = self._gaps_in_glob(last, discovered.files)
        data = set(discovered.files)
        if last != "**":  # which has matched the folders' files too
            self._descend(discovered, folders)
            # With `**`, a glob can match both a folder and what is in it.
            discovered.files = list({file.path: file for file in discovered.files}.values())
            for path in (*(file.path for file in matched.files), *matched.folders):
                discovered.passed_over.pop(f"{store.shown(store.split(path)[0])}/", None)
        others = [file for file in files if not is_bookkeeping(file.basename)]
        if not discovered.files:  # such as `events.out.*` or `*.bak`
            wanted = (f for f in others if is_asked_for or original_of(f.name) == f.name)
            data = {file for file in wanted if judge_content(file).kind is FileKind.DATA}
        if data:
            discovered.files = [file for file in others if file in data or not file.size]
            discovered.blanks = set(discovered.files) - data
        return discovered

    def _judged(self, files: list[File], is_asked_for: bool) -> DiscoveredFiles:
        names = [file.basename for file in files]
        verdicts = [self._judge_name(file, is_asked_for) for file in files]
        unsure, beside = [f for f, v in zip(files, verdicts, strict=True) if not v], set(names)
        by_content = iter(
            parallel_map(lambda f: judge_content(f, beside), unsure, self._store.threads)
        )
        discovered = DiscoveredFiles()
        for file, verdict in zip(files, verdicts, strict=True):
            kind, seems = verdict or next(by_content)
            if kind is FileKind.DATA:
                discovered.files.append(file)
            elif kind is FileKind.OTHER:
                discovered.passed_over[file.name] = seems
        return discovered

    def _judge_name(self, file: File, is_asked_for: bool) -> FileVerdict | None:
        """What a Writer was told to name like a copy is none."""
        verdict, catalog = judge_name(file.basename, is_asked_for), self._catalog
        if (
            verdict == COPY
            and catalog.may_be_written(file, probe=True)
            and any(catalog.descriptions(file))
        ):
            return FileVerdict(FileKind.DATA)
        return verdict

    def _prefixed(self, folder: str, prefix: str) -> DiscoveredFiles:
        def is_shard(name: str) -> bool:
            return bool((shard := parse_shard(name)) and shard[0].answers_to(prefix))

        def is_lone(name: str) -> bool:
            return is_named_like_records(name) and split_extension(name)[0] == prefix

        try:
            similar = self._store.files_starting(folder, re.split(r"[._-]", prefix)[0])
        except PermissionError:
            return DiscoveredFiles()
        beside = [file for file in similar if not is_bookkeeping(file.basename)]
        named = [file for file in beside if is_shard(original_of(file.basename))]
        discovered = self._judged(named, is_asked_for=True)
        discovered.gaps = self._checked_sets(folder, discovered.files)
        lone = [file for file in beside if is_lone(file.basename)]
        if not discovered.files and len(lone) == 1:
            discovered.files = lone
        return discovered

    def _checked_sets(self, folder: str, files: list[File]) -> list[MissingShards]:
        sets = sets_among(file.basename for file in files)
        if len(sets) > 1 and not self._every_set:
            raise several_sets(self._store, folder, files)
        gaps = [gap for item in sets.items() if (gap := gap_in(self._store, folder, *item))]
        if gaps and len(sets) == 1:
            raise gaps[0].as_error()
        return gaps

    def _gaps_in_glob(self, pattern: str, chosen: list[File]) -> list[MissingShards]:
        """Warns of all. Returns those with a shard whose name `pattern` would have matched."""
        store, by_folder = self._store, collections.defaultdict(list)
        for file in chosen:
            by_folder[store.split(file.path)[0]].append(file)
        gaps, asked_for = [], []
        for folder, files in by_folder.items():
            sets = sets_among(file.basename for file in files)
            if partial := [item[0] for item in sets.items() if gap_in(store, folder, *item)]:
                there = sets_among(files[0].neighbours or store.names_in(folder))
                for shards in partial:
                    if gap := gap_in(store, folder, shards, there[shards]):
                        gaps.append(gap)
                        if self._every_set and _matches_missing(pattern, shards, there[shards]):
                            asked_for.append(gap)
        if gaps:
            logger.warning(
                "a glob chose from an incomplete set: %s", first_names([*map(str, gaps)])
            )
        return asked_for


def _matches_missing(pattern: str, shards: ShardSet, present: dict[int, str]) -> bool:
    numbers = itertools.islice(missing_numbers(shards, present), _MOST_MISSING_TRIED)
    return any(fnmatch.fnmatchcase(shards.name(number), pattern) for number in numbers)


def _numbered(store: Store, folder: str, shards: ShardSet) -> list[File]:
    if not 1 <= shards.total <= _MOST_SHARDS:
        raise ValueError(f"{printable(str(shards))}: the shard count must be 1 to {_MOST_SHARDS}")
    # One listing is quicker than a request for each, and finds shards however they are padded.
    try:
        is_many = shards.total > REMOTE_THREADS
        beside = store.files_starting(folder, shards.prefix) if is_many else []
    except PermissionError:
        beside = []
    parsed = ((parse_shard(file.basename), file) for file in beside)
    found = {shard[1]: file for shard, file in parsed if shard and shard[0] == shards}

    def shard_file(number: int) -> File:
        return found.get(number) or store.file(store.join(folder, shards.name(number)))

    return parallel_map(shard_file, range(shards.total), 1 if found else store.threads)
