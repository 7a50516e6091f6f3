"""What a run of records holds, and the features that follow from it."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import native
from . import example, framing
from .columns.cells import CELL_WIDTH, Cells, NativeCells, native_field
from .encoding import CheckedBatch, EncodedFeature, assemble, encode_features
from .encoding.familiar import packed_tally, special_objects, take_records
from .encoding.snapshots import as_dict
from .example import ABSENT, BYTES, DTYPE_OF_KIND, STEPS, UNSET, StoredFeature, StoredName
from .masked_arrays import warn_of_masked
from .records import SIZE, Records
from .specs import MAX_FEATURES, FeatureList, Features, Fixed, Ragged
from .tally import Tally

_MOST_CELLS = 1 << 18


class Summary:
    def __init__(self) -> None:
        self.records = 0
        self.string_keys: set[str] = set()  # under which strings have been written
        self._masked_keys: set[str] = set()  # that have been warned of
        self._tallies: dict[StoredName, Tally] = {}
        # For the C, which counts records in them: the features' and the feature lists'.
        self._packed: tuple[dict[str, bytearray], dict[str, bytearray]] = ({}, {})
        self._specials = special_objects()

    @property
    def tallies(self) -> dict[StoredName, Tally]:
        for in_lists, packed in enumerate(self._packed):
            for key, tally in packed.items():
                self._tallies[StoredName(key, bool(in_lists))].records += take_records(tally)
        return self._tallies

    def frame_and_add(
        self, record: Mapping[str, Any], feature_lists: Mapping[str, Iterable[Any]] | None = None
    ) -> tuple[bytes, Sequence[str]]:
        """The framed record, and the keys that have changed their kind. Or it adds nothing.

        A key's change to a kind may be told only the first time.
        """
        record = record if type(record) is dict else as_dict(record)
        if native.enabled():
            plain, lists = self._packed
            if framed := native.ext.encode_record(
                record, feature_lists, plain, lists, self._specials
            ):
                self.records += 1
                return framed, ()
            self._specials = special_objects()  # pandas may have been imported since
        encoded = encode_features(record, feature_lists, self.string_keys)
        return framing.frame(assemble(encoded)), self.add_written(encoded)

    def add_written(self, encoded: Mapping[StoredName, EncodedFeature]) -> list[str]:
        """Returns the keys that have changed their kind."""
        self.records += 1
        changed = []
        for stored_name, value in encoded.items():
            tally = self._tally(stored_name)
            tally.records += 1
            for step in value.steps if stored_name.in_lists else (value,):
                tally.add_written(step.kind, step.size, step.shape, step.dtype)
                if step.kind not in (UNSET, tally.kind):
                    changed.append(stored_name.key)
            if value.was_masked and stored_name.key not in self._masked_keys:
                self._masked_keys.add(stored_name.key)
                warn_of_masked(f"feature {stored_name.key!r}")
            self._note_written(stored_name)
        return changed

    def add_batch(self, batch: CheckedBatch) -> list[tuple[str, int]]:
        """Returns the keys that have changed their kind, each with the first record that does."""
        changed = []
        for column in batch.columns if batch.rows else ():
            tally = self._tally(column.name)
            tally.merge(column.tally)
            if rows := [row for kind, row in column.first_rows.items() if kind != tally.kind]:
                changed.append((column.name.key, self.records + min(rows)))
            self._note_written(column.name)
        self.records += batch.rows
        return sorted(changed, key=lambda change: change[1])

    def _note_written(self, stored_name: StoredName) -> None:
        if (tally := self._tallies.get(stored_name)) is None:
            return
        key, packed = stored_name.key, self._packed[stored_name.in_lists]
        if not stored_name.in_lists and BYTES in tally.written_kinds:
            self.string_keys.add(key)
        if key in packed:
            tally.records += take_records(packed[key])
        packed[key] = packed_tally(tally, key in self.string_keys)

    def add_records(self, records: Records) -> Records:
        """Takes in the sound Examples among `records`. Returns the sound records that are none."""
        records = records[np.flatnonzero(records.refs[:, SIZE] >= 0)]
        others: list[int] = []
        start, step = 0, 1
        while start < len(records):
            rows = range(start, min(len(records), start + step))
            if native.enabled() and self.tallies:
                irregular = [start + row for row in self._add_natively(records[start : rows.stop])]
            else:
                irregular = list(rows)
            for row, payload in zip(irregular, records[irregular].payloads(), strict=True):
                if (stored := example.parse_all(payload)) is None:
                    others.append(row)
                else:
                    self._add_stored(stored)
            # New keys send records to protobuf, so take small steps until they stop coming.
            start, step = rows.stop, min(8 * step, 1 + _MOST_CELLS // (1 + len(self.tallies)))
        return records[others]

    def add_renamed(self, other: "Summary", keys: Mapping[str, object]) -> None:
        """Takes in another's records, as if each value of `keys` were stored under its name."""
        self.records += other.records
        for (key, in_lists), tally in other.tallies.items():
            names = [name for name, stored in keys.items() if stored == key]
            for name in names or [key] * (key not in keys):
                self._tally(StoredName(name, in_lists)).merge(tally)

    def features(self) -> Features:
        features: Features = {}
        for stored_name, tally in self.tallies.items():
            always = tally.records == self.records
            if not stored_name.in_lists:
                features[stored_name.key] = tally.spec(always)
            else:
                name = example.column_name(stored_name, self.tallies)
                key = None if name == stored_name.key else stored_name.key
                features[name] = FeatureList(tally.spec(True), not always, key=key)
        return dict(sorted(features.items()))

    def _tally(self, stored_name: StoredName) -> Tally:
        if (tally := self._tallies.get(stored_name)) is None:
            tally = Tally()
            if len(self._tallies) <= MAX_FEATURES:  # one over, so that the excess shows
                self._tallies[stored_name] = tally
        return tally

    def _add_stored(self, stored: Mapping[StoredName, StoredFeature]) -> None:
        self.records += 1
        for stored_name, value in stored.items():
            tally = self._tally(stored_name)
            tally.records += 1
            for kind, values in value.values if value.kind == STEPS else (value,):
                tally.add(kind, len(values))

    def _add_natively(self, records: Records) -> list[int]:
        """Takes in the records that have only known keys. Returns the others' rows."""
        schema = native.ext.compile(tuple(map(native_field, self.tallies)), True)
        tables = np.empty((len(self.tallies), len(records), CELL_WIDTH), np.int64)
        buffers = records.buffers()
        irregular = native.ext.parse(schema, buffers, records.refs, list(tables))
        if irregular:
            if any(tally.kind == UNSET for tally in self.tallies.values()):
                return list(range(len(records)))  # the first kind decides, so keep the order
            tables = np.ascontiguousarray(np.delete(tables, irregular, axis=1))
        self.records += len(records) - len(irregular)
        for (stored_name, tally), table in zip(self.tallies.items(), tables, strict=True):
            cells: Cells = NativeCells(buffers, table)
            tally.records += int(np.count_nonzero(cells.kinds != ABSENT))
            if stored_name.in_lists:
                cells = cells.steps()
            present = cells.kinds != ABSENT
            tally.add_many(cells.kinds[present], cells.counts[present])
        return irregular


def widened(features: Features, stored: Mapping[StoredName, StoredFeature]) -> Features:
    """Inferred `features`, loosened so that they also fit this record.

    A feature that changes its kind fits no spec, and is left out.
    """
    loose: Features = {}
    for name, spec in features.items():
        in_lists = isinstance(spec, FeatureList)
        step = spec.spec if isinstance(spec, FeatureList) else spec
        value = stored.get(
            StoredName(name if spec.key is None else spec.key, in_lists), example.NOTHING
        )
        if isinstance(step, Ragged) or (isinstance(step, Fixed) and None not in step.shape):
            lists = value.values if in_lists else [value]
            if any(DTYPE_OF_KIND.get(kind, step.dtype) != step.dtype for kind, _ in lists):
                continue
            if isinstance(step, Fixed) and any(len(v) != np.prod(step.shape) for _, v in lists):
                step = Ragged(step.dtype, key=step.key)
        if isinstance(spec, FeatureList):
            missing = spec.allow_missing or value.kind == ABSENT
            step = dataclasses.replace(spec, spec=step, allow_missing=missing)
        loose[name] = step
    return loose
