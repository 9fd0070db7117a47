"""Telling, without Spark, whether a batch holds the rows that the rates were fitted on.

A version's header stores the hashes, which `guards/local_fingerprint.py` works out again.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.core import instants, time_arrays
from outfold.core.arrays import AnyColumn, as_array
from outfold.core.errors import OutfoldError
from outfold.core.local_frames import LocalFrame
from outfold.guards import hashing, local_fingerprint
from outfold.guards.local_fingerprint import Outline
from outfold.serving import arrow_keys
from outfold.serving.header import Header
from outfold.spec import AsOf
from outfold.spec.plan import Plan
from outfold.spec.sources import Source

LEAKS = (
    "these are the rows that the rates were fitted on, so each one's encoding holds its own label. "
    "Train on `fit(...).train` instead, or if you mean it, pass `allow_leakage` (--allow-leakage)."
)
# Ends the refusal, which Spark's own error carries.
TOO_OLD = (
    "That is long before the rates' cut, so the rates hold their own labels and what came after them. Past rows get "
    "their values from `fit(history, spec, rows=these).train` (`rows` in a job file). Filter them out, or if you mean "
    "it, pass `allow_leakage` (--allow-leakage)."
)

_LEAST_GRACE = instants.duration("1h")
# New rows often number their ids from 0 again. That so many of them would all have the old labels too is no chance.
ENOUGH_SAMPLED_ROWS = 32
_LARGE_BATCH = 100_000
_STEP_IN_A_LARGE_BATCH = 4
# No other rows have, by chance, the very labels that a fit had in each of so many levels.
_ENOUGH_LEVELS = 32


def are_training_rows(sampled: int, agreeing: int) -> bool:
    """The verdict on so many rows with the id of a sampled training row, of which so many also have its label."""
    return sampled >= ENOUGH_SAMPLED_ROWS and agreeing == sampled


class OldRows(NamedTuple):
    """Under `as_of`, the rows whose time alone shows that the rates hold their labels or their future."""

    time: str  # the column
    before: int
    unit: int | None

    @classmethod
    def of(cls, plan: Plan, cut: int | None) -> "OldRows | None":
        """A row counts from its time plus the `delay`. One that comes up to a refresh late is still served."""
        scheme = plan.spec.scheme
        if cut is None or not isinstance(scheme, AsOf):
            return None
        delay = min(instants.duration(source.delay) for source in plan.sources)
        grace = min(max(instants.duration(scheme.refresh), _LEAST_GRACE), instants.DAY)
        return cls(scheme.time, cut - delay - grace, scheme.micros_per_unit)

    @property
    def refusal(self) -> str:
        return f"some rows have a {self.time!r} before {instants.iso(self.before)}. {TOO_OLD}"

    def refuse(self, times: AnyColumn) -> None:
        earliest = _earliest(times, self.unit)
        if earliest is not None and earliest < self.before:
            raise OutfoldError(self.refusal)


def _earliest(times: AnyColumn, unit: int | None) -> int | None:
    """Whatever is no time is passed over."""
    return pc.min(time_arrays.micros(as_array(times), unit)).as_py()


class TrainingRows(NamedTuple):
    """What a version remembers of its rows, for one target."""

    id: tuple[str, ...]
    labels: tuple[str, ...]  # the target, and the label's time if there is one
    fingerprints: tuple[str, ...]
    sample: Mapping[int, int]  # from an id's hash to its row's, both without a sign
    time: str | None  # under `as_of`: the column that says whether a row lies before the `cut`
    cut: int | None
    levels: tuple[str, ...] = ()  # the columns that stand for the id in an outline, if there is none
    outlines: tuple[tuple[str, Mapping[str, str]], ...] = ()  # as plain tuples, for a pickle
    micros_per_unit: int | None = None  # of a time that is a number

    @classmethod
    def of(cls, header: Header, source: Source) -> "TrainingRows":
        spec, facts = header.spec, header.of(source)
        outlines, fitted = dict(facts.outlines), facts.batches[0]
        most_levels = max(header.size(tier)[0] for tier in header.plan.only(source).tiers)
        if fitted in outlines and most_levels >= _ENOUGH_LEVELS:
            outlines[fitted] = Outline(outlines[fitted].core, {})  # whatever has been done to the other columns
        return cls(
            id=spec.id,
            labels=tuple(source.label_columns),
            fingerprints=tuple(batch for batch in facts.batches if spec.id or batch not in outlines),
            sample={id_hash % 2**64: row_hash % 2**64 for id_hash, row_hash in facts.sample},
            time=spec.scheme.columns.get("time"),
            cut=header.cut,
            levels=tuple(header.plan.level_columns),
            outlines=tuple((core, others) for core, others in outlines.values()),
            micros_per_unit=spec.scheme.micros_per_unit,
        )

    @property
    def target(self) -> str:
        return self.labels[0]

    def can_be_told_by(self, names: Collection[str]) -> bool:
        """A batch without the labels, as a model server's is, costs nothing."""
        return self.target in names and all(name in names for name in self.id)

    def has_outline(self, outline: Outline) -> bool:
        return any(outline.matches(Outline(*stored)) for stored in self.outlines)

    def are_in(self, frame: LocalFrame) -> bool:
        columns = local_fingerprint.plain_columns(frame, {*self.id, *self.labels}.intersection(frame.names))
        if not self.can_be_told_by(columns) or columns[self.target].is_null(nan_is_null=True).false_count == 0:
            return False
        try:
            if self.cut is not None and self.time in frame.names:
                earliest = _earliest(frame.column(self.time), self.micros_per_unit)
                if earliest is not None and earliest >= self.cut:  # a backtest is no leak
                    return False
            if local_fingerprint.has_size(dict(self.outlines), len(frame)):
                keys = self.id or self.levels
                outlined = local_fingerprint.plain_columns(
                    frame, [*keys, self.target] if self.id else frame.names, keys
                )
                if {*keys} <= {*outlined} and self.has_outline(local_fingerprint.outline(outlined, keys, self.target)):
                    return True
            if not self.id:
                return local_fingerprint.is_among(frame, self.fingerprints)
            return {*self.labels} <= {*columns} and self._has_ids_with_their_labels(columns)
        except (OutfoldError, pa.ArrowException, OverflowError):  # values that no fit would have accepted
            return False

    def _has_ids_with_their_labels(self, columns: Mapping[str, pa.Array]) -> bool:
        """Of a whole batch, or of enough of the sampled rows."""
        count = len(columns[self.target])
        ids = [arrow_keys.plain_text(columns[name]) for name in self.id]
        hashed = [*ids, *(columns[name] for name in self.labels)]
        is_as_large = local_fingerprint.has_size(self.fingerprints, count)
        if is_as_large and local_fingerprint.written(local_fingerprint.row_hashes(hashed)) in self.fingerprints:
            return True
        step = _STEP_IN_A_LARGE_BATCH if count > _LARGE_BATCH else 1
        keys = arrow_keys.key([part[::step] for part in ids])
        id_hashes = hashing.of_texts(keys, hashing.first_seeds(len(keys)))
        sampled = step * np.flatnonzero(np.isin(id_hashes, np.fromiter(self.sample, np.uint64)))
        row_hashes = local_fingerprint.row_hashes([values.take(sampled) for values in hashed])
        agrees = np.isin(row_hashes, np.fromiter(self.sample.values(), np.uint64))
        return are_training_rows(len(sampled), agrees.sum())
