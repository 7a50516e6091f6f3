"""The damage that a tool meets, and the records that are left."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ...codec.records import SIZE, Records
from ...errors import DataError

MOST_FAULTS_LISTED = 10_000


@dataclass
class Faults:
    """The first faults, in order, and how many there were in all."""

    listed: list[DataError] = field(default_factory=list)
    count: int = 0

    def add(self, errors: Iterable[DataError]) -> None:
        for error in errors:
            self.count += 1
            if len(self.listed) < MOST_FAULTS_LISTED:
                self.listed.append(error.with_traceback(None))

    def merge(self, later: "Faults") -> None:
        self.add(later.listed)
        self.count += later.count - len(later.listed)


def sound(records: Records) -> Records:
    is_sound = records.refs[:, SIZE] >= 0
    return records if is_sound.all() else records[np.flatnonzero(is_sound)]
