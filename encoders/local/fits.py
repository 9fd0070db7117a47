"""`fit` on a local frame."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from outfold.core.arrays import as_table, is_list
from outfold.core.local_frames import LocalFrame
from outfold.core.names import refuse_collisions
from outfold.guards import copies, local_fingerprint, stray_cuts
from outfold.guards.oversampling import refuse_oversampled
from outfold.guards.refusals import Outer
from outfold.guards.spines import markers as markers_of_spine
from outfold.local import encoding, headers, spines
from outfold.local.calendar import Calendar
from outfold.local.folds import Folds
from outfold.local.rates import LocalRates
from outfold.local.rows import Rows, read_and_check, select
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
    spine: LocalFrame | None = None

    @classmethod
    def of(cls, frame: LocalFrame, plan: Plan, asked_cut: int | None, spine: LocalFrame | None = None) -> "LocalFit":
        """Whatever can be refused is refused here. The columns and the rates are worked out when they are asked for."""
        rows = check(frame, plan, plan.markers if spine is None else markers_of_spine(plan), spine=spine)
        if asked_cut is None and plan.spec.scheme.has_cut:
            stray_cuts.refuse(Calendar(rows.summed))
        return cls(frame, rows, encoding.assign_folds(rows), asked_cut, spine)

    def cut_of(self, rows: Rows) -> int | None:
        return rows.latest if self.asked_cut is None else self.asked_cut

    @property
    def row_count(self) -> int:
        """Of the training table's rows."""
        return self.rows.count - self.rows.first

    @property
    def fold_count(self) -> int:
        return encoding.count_hidden_folds(self.rows, self.folds)

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self.rows.added]

    def build_train(self) -> Any:
        rows, cut = self.rows, self.cut_of(self.rows)
        if cut is None:
            columns = encoding.without_time(rows, self.folds)
        else:
            columns = encoding.in_time(rows, cut) | encoding.labels_known(rows, cut)
        return (self.frame if self.spine is None else self.spine).with_columns(as_table(columns))

    def build_rates(self) -> LocalRates:
        rows, cut = self.rows.summed, self.cut_of(self.rows.summed)
        with np.errstate(under="ignore"):  # under a half life, old rows fade to nothing
            serving = Serving.of(rows, cut)
            header, levels = serving.build_levels(headers.of_fit(self.frame, serving, self.asked_cut))
        if not rows.plan.spec.id and cut is None:  # the rates then need not keep the rows in memory
            return LocalRates(header, levels, partial(State.of_levels, header, levels))
        return LocalRates(header, levels, partial(State.of_fit, rows, header, levels))

    def explain(self) -> list[str]:
        plan = self.rows.plan
        way = "running sums" if plan.spec.scheme.sequence else "sums by fold"
        steps = ["in process, on Arrow and NumPy, with no broadcast budget"]
        for grouping in plan.groupings:
            steps.append(f"{', '.join(grouping)}: {way}, {self.rows.summed.levels[grouping].count:,} levels")
        return steps

    def close(self) -> None:
        """It holds nothing but memory, which goes when it does."""


def check(
    frame: LocalFrame, plan: Plan, markers: Iterable[str], outer: Outer | None = None, spine: LocalFrame | None = None
) -> Rows:
    """The `spine`, or else the frame, gains the plan's columns and these `markers`. `outer` is that of `nested`."""
    outer_column = outer if isinstance(outer, str) else None
    table = select(frame, plan.input_columns | ({outer_column: "outer"} if outer_column else {}))
    plan = Plan.of(with_arrays(plan.spec, [name for name in plan.level_columns if is_list(table[name].type)]))
    taken = frame.names if spine is None else spine.names
    refuse_collisions([*(column.name for column in plan.columns()), *markers], taken)
    rows = read_and_check(table, plan, outer_column, is_history=spine is not None)
    refuse_collisions([column.name for column in rows.added], taken)
    find_first_copies = cache(partial(_find_first_copies, frame, plan))
    # No oversampler has appended to rows that stand in the order of their times.
    if not plan.spec.scheme.sequence or np.any(rows.sequence[1:] < rows.sequence[:-1]):
        for source in plan.targets:
            if source.task != "regression" and not source.trials:
                refuse_oversampled(frame, plan, rows.labels[source].y, find_first_copies)
    if plan.spec.scheme.has_cut:
        refuse_telling_label_times(rows, is_batch=False)
    elif not plan.spec.id:  # which would tie copies together, as their time does under a cut
        rows = replace(rows, find_first_copies=find_first_copies)
    return rows if spine is None else spines.after(rows, spine, outer)


def _find_first_copies(frame: LocalFrame, plan: Plan) -> np.ndarray:
    return copies.first_copies(local_fingerprint.plain_columns(frame, frame.names, plan.level_columns), plan.spec)
