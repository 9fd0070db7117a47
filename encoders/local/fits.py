"""`fit` on a local frame."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from outfold.core.arrays import is_list
from outfold.core.errors import OutfoldError
from outfold.core.instants import DAY
from outfold.core.local_frames import LocalFrame
from outfold.core.names import refuse_collisions, refuse_missing, refuse_repeats
from outfold.guards import copies, local_fingerprint, stray_cuts
from outfold.guards.oversampling import refuse_oversampled
from outfold.guards.stray_cuts import Day
from outfold.local import encoding, headers
from outfold.local.folds import Folds
from outfold.local.rates import LocalRates
from outfold.local.rows import Rows, read_and_check
from outfold.local.served import Serving
from outfold.local.state import State
from outfold.local.timeline import refuse_telling_label_times
from outfold.spec.model import with_arrays
from outfold.spec.plan import Plan


@dataclass(frozen=True)
class LocalFit:
    frame: LocalFrame
    rows: Rows
    folds: Folds | None
    asked_cut: int | None

    @classmethod
    def of(cls, frame: LocalFrame, plan: Plan, asked_cut: int | None) -> "LocalFit":
        """Whatever can be refused is refused here. The columns and the rates are worked out when they are asked for."""
        rows = check(frame, plan, plan.markers)
        if asked_cut is None and plan.spec.scheme.has_cut:
            _refuse_stray_cut(rows)
        return cls(frame, rows, encoding.assign_folds(rows), asked_cut)

    @property
    def cut(self) -> int | None:
        return self.rows.latest if self.asked_cut is None else self.asked_cut

    @property
    def fold_count(self) -> int:
        return encoding.count_hidden_folds(self.rows, self.folds)

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self.rows.added]

    def build_train(self) -> Any:
        rows, cut = self.rows, self.cut
        if cut is None:
            columns = encoding.without_time(rows, self.folds)
        else:
            columns = encoding.in_time(rows, cut) | encoding.labels_known(rows, cut)
        read_later = rows.plan.input_columns if rows.plan.spec.id else self.frame.names  # for the rates
        return self.frame.lent(read_later).with_columns(encoding.as_table(columns))

    def build_rates(self) -> LocalRates:
        rows = self.rows
        with np.errstate(under="ignore"):  # under a half life, old rows fade to nothing
            serving = Serving.of(rows, self.cut)
            served = serving.build_levels()
        header = headers.of_fit(self.frame, serving, served, self.cut, self.asked_cut is not None)
        if not rows.plan.spec.id and self.cut is None:  # the rates then need not keep the rows in memory
            return LocalRates(header, served.table, partial(State.of_levels, header, served.table))
        return LocalRates(header, served.table, partial(State.of_fit, rows, header, served.table))

    def explain(self) -> list[str]:
        plan = self.rows.plan
        way = "running sums" if plan.spec.scheme.sequence else "sums by fold"
        steps = ["in process, on Arrow and NumPy, with no broadcast budget"]
        for grouping in plan.groupings:
            steps.append(f"{', '.join(grouping)}: {way}, {self.rows.levels[grouping].count:,} levels")
        return steps

    def close(self) -> None:
        """It holds nothing but memory, which goes when it does."""


def check(frame: LocalFrame, plan: Plan, markers: Iterable[str], outer: str | None = None) -> Rows:
    """For a frame that is to gain the plan's columns and these `markers`. `outer` names a column of outer folds."""
    needed = plan.input_columns | ({outer: "outer"} if outer else {})
    refuse_repeats(name for name in frame.names if name in needed)
    refuse_missing(frame.names, needed)
    table = pa.table({name: frame.chunks(name) for name in needed})
    plan = Plan.of(with_arrays(plan.spec, [name for name in plan.level_columns if is_list(table[name].type)]))
    refuse_collisions([*(column.name for column in plan.columns()), *markers], frame.names)
    rows = read_and_check(table, plan, outer)
    refuse_collisions([column.name for column in rows.added], frame.names)
    find_first_copies = cache(partial(_find_first_copies, frame, plan))
    # No oversampler has appended to rows that stand in the order of their times.
    if not plan.spec.scheme.sequence or np.any(rows.sequence[1:] < rows.sequence[:-1]):
        for source in plan.targets:
            if source.task != "regression" and not source.trials:
                refuse_oversampled(frame, plan, rows.labels[source].y, find_first_copies)
    if plan.spec.scheme.has_cut:
        refuse_telling_label_times(rows, is_batch=False)
        return rows  # in which copies share their time
    return replace(rows, find_first_copies=find_first_copies)


def _find_first_copies(frame: LocalFrame, plan: Plan) -> np.ndarray:
    return copies.first_copies(local_fingerprint.plain_columns(frame, frame.names, plan.level_columns), plan.spec)


def _refuse_stray_cut(rows: Rows) -> None:
    time = rows.sequence

    def has_rows(start: int, length: int) -> bool:
        return bool(np.any((time >= start) & (time < start + length)))

    if not stray_cuts.has_late_pause(int(time.min()), int(time.max()), has_rows):
        return
    days = _count_days(time)
    first_stray = stray_cuts.first_stray(days, rows.count, earlier_cut=None)
    if first_stray is None:
        return
    spec, last_sound = rows.plan.spec, days[first_stray - 1].last
    ids = []
    if spec.id:
        of_strays = rows.key(spec.id, slice(0, rows.count)).filter(time > last_sound)
        ids = of_strays.sort()[: stray_cuts.NAMED_IDS].to_pylist()
    raise OutfoldError(stray_cuts.describe(str(spec.scheme.sequence), rows.count, last_sound, days[first_stray:], ids))


def _count_days(time: np.ndarray) -> list[Day]:
    """The latest days that have rows, in order."""
    rising = np.sort(time)
    starts = np.flatnonzero(np.diff(rising // DAY)) + 1
    bounds = [0, *starts.tolist(), len(rising)][-stray_cuts.MOST_DAYS - 1 :]
    return [Day(int(rising[start]), int(rising[end - 1]), end - start) for start, end in pairwise(bounds)]
