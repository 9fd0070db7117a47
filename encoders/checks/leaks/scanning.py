"""Chooses the columns, categories and orders to try, runs each kind of search, and words what was found."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import combinations

import narwhals.stable.v2 as nw
import numpy as np

from outfold.aggregates.arithmetic import Value
from outfold.checks.engines import AnyAudited, summarise
from outfold.checks.leaks import level_means, predicting, running_means
from outfold.checks.leaks.samples import RowSample
from outfold.checks.sections import Check, Table
from outfold.core.errors import listed
from outfold.core.progress import step
from outfold.spec.plan import Grouping
from outfold.spec.sources import Source

_SAMPLED_ROWS, _EARLIEST_ROWS = 20_000, 5_000
_MOST_CELLS = 2_000_000
_MOST_ORDERS = 8
_RUNNING_SINGLES, _RUNNING_IN_PAIRS = 40, 6  # how many of the categories are tried in each order
_LISTED = 10


def scan_other_columns(rows: AnyAudited, source: Source, ignored: Collection[str]) -> tuple[list[Check], Table]:
    """A failed check for each column that leaks, or one that says what was tried; and the most predictive columns."""
    scan, plan = Scan(rows, source), rows.plan
    # The id, the weight and the scheme's columns are there for outfold, and a model is not given them.
    settings = {name for name, role in plan.input_columns.items() if role != "features"}
    columns = [name for name in scan.columns if name not in settings and name not in ignored]

    predictions = {name: predicting.predict(scan.sample, name, scan.of_classes, plan.unit) for name in columns}
    measure = "AUC" if scan.of_classes else "R²"
    leaks = {}
    for name, prediction in predictions.items():
        if prediction.defines:
            leaks[name] = (
                f"it defines {source.target!r} ({measure} {prediction.score:.3f} on its own). "
                "Drop it, or if no model is given it, name it in `ignore` (in a job file, `audit_ignore`)"
            )
    numeric = [name for name in columns if name in scan.sample.numbers]
    with step("looking for means of the label"):
        leaks |= scan.find_level_means([name for name in numeric if name not in leaks])
    with step("looking for running means of the label"):
        leaks |= scan.find_running_means([name for name in numeric if name not in leaks])

    checks = [Check(f"column {name}", False, detail) for name, detail in leaks.items()]
    if not leaks:
        checks.append(Check("other columns", True, scan.coverage(columns, numeric, ignored)))
    others = [name for name in columns if name in leaks or name not in plan.level_columns]
    others.sort(key=lambda name: predictions[name].score, reverse=True)
    lines = [[name, predictions[name].score, name in leaks] for name in others[:_LISTED]]
    return checks, Table("The most predictive other columns", ["column", measure, "flagged"], lines)


class Scan:
    def __init__(self, rows: AnyAudited, source: Source) -> None:
        self.rows, self.source = rows, source
        self.columns = [name for name in rows.readable if name != source.target]
        self.of_classes = source.task != "regression" and not source.trials  # whether each label is 0 or 1

        y = {f"y{index}": values for index, values in enumerate(rows.labels(source).y)}
        means = [nw.col(name).cast(nw.Float64).mean() for name in y]
        count, *self.priors = summarise(rows.frame_of(y), nw.col("y0").count(), *means)
        self._affordable = _MOST_CELLS // (len(self.columns) + len(y))
        size = min(_SAMPLED_ROWS, self._affordable)
        chance = None if count <= size else self._chance([*y.values()], size / count)
        self.sample = RowSample(rows.collect_labelled(source, self.columns, 2 * size, chance), self.columns)

    def _chance(self, y: list[Value], share: float) -> Value:
        """Of each row being in the sample. Each class has an equal part in it, so that a rare one is seen."""
        if not self.of_classes:
            return share
        priors = self.priors
        if len(y) == 1:
            y, priors = [y[0], 1 - y[0]], [priors[0], 1 - priors[0]]
        chances = [is_it * (share / len(y) / prior) for is_it, prior in zip(y, priors, strict=True) if prior]
        return self.rows.ops.total(chances)

    @cached_property
    def categories(self) -> list[str]:
        """The columns that rows could have been grouped by: the spec's own, then text and times, then integers."""
        found = []
        for name in self.columns:
            if self.sample.distinct[name] > 1 and (name not in self.sample.numbers or self._is_whole(name)):
                found.append(name)
        features = self.rows.plan.level_columns
        return sorted(found, key=lambda name: (name not in features, name in self.sample.numbers))

    @cached_property
    def orders(self) -> list[Grouping]:
        """The columns that rows could have been sorted by: the spec's own, then times, then the finest numbers."""
        spec, sample, distinct = self.rows.plan.spec, self.sample, self.sample.distinct
        numbers = [name for name in sample.numbers if distinct[name] >= 10 and name not in self.rows.plan.level_columns]
        numbers.sort(key=lambda name: (self._is_whole(name), distinct[name]), reverse=True)
        orders: list[Grouping] = [(spec.scheme.sequence,)] if spec.scheme.sequence else []
        if spec.id:
            orders.append(spec.id)
        orders += [(name,) for name in [*sample.times, *numbers]]
        return list(dict.fromkeys(orders))[:_MOST_ORDERS]

    def find_level_means(self, columns: Sequence[str]) -> dict[str, str]:
        if not columns:
            return {}
        categories = self.categories
        groupings = self._groupings(categories)
        suspected = level_means.suspects(
            self.sample, columns, groupings, level_means.crosses_of(categories), self.of_classes
        )
        if not suspected:
            return {}
        totals = self.rows.sum_levels(self.source, level_means.commonest_levels(self.sample, suspected))
        found = level_means.matches(self.sample, suspected, totals, self.priors, self.of_classes)
        details = {}
        for name, (statistic, grouping) in found.items():
            by = "a category that is not in the table" if grouping == (name,) else ", ".join(grouping)
            details[name] = f"it is a {statistic} of {self.source.target!r} by {by}"
        return details

    def find_running_means(self, columns: Sequence[str]) -> dict[str, str]:
        spec, target = self.rows.plan.spec, self.source.target
        categories = [name for name in self.categories if self.sample.distinct[name] < len(self.sample)]
        groupings = [
            *self._groupings(categories[:_RUNNING_SINGLES]),
            *combinations(categories[:_RUNNING_IN_PAIRS], 2),
            (),
        ]
        details: dict[str, str] = {}
        for order in [*self.orders, ()]:
            left = [name for name in columns if name not in details]
            if not left:
                break
            sorted_by = {name: self._read_as(name) for name in (*order, *spec.id)} if order else {}
            most = min(_EARLIEST_ROWS, self._affordable)
            earliest = RowSample(
                self.rows.collect_labelled(self.source, self.columns, most, None, sorted_by), self.columns
            )
            found = running_means.matches(earliest, order, left, groupings, self.priors, self.of_classes)
            for name, grouping in found.items():
                details[name] = (
                    f"it is an expanding or moving statistic of {target!r} that includes the row itself, "
                    f"by {', '.join(grouping) or 'no category'} in the order of {', '.join(order) or 'the table'}"
                )
        return details

    def coverage(self, columns: Sequence[str], numeric: Sequence[str], ignored: Collection[str]) -> str:
        """What a scan that found nothing has shown."""
        if not columns:
            return "there are none to try"
        said = f"in {len(self.sample):,} rows, no column defines the label on its own ({len(columns)} tried)"
        if numeric:
            orders = [", ".join(order) for order in self.orders]
            said += (
                f", and no numeric one matches a naive, leave-one-out or expanding statistic of it "
                f"({len(numeric)} tried; categories: {len(self.categories)}, with crosses; orders: {listed(orders)})"
            )
        unread = [name for name in self.rows.names if name not in self.columns and name not in self.rows.stored]
        skipped = [name for name in [*ignored, *unread] if name != self.source.target]
        if skipped:
            said += f". Not tried: {listed(skipped)}"
        return f"{said}. Other kinds of leak are not looked for"

    def _groupings(self, categories: Sequence[str]) -> list[Grouping]:
        return list(dict.fromkeys([*self.rows.plan.of_list(None).groupings, *combinations(categories, 1)]))

    def _is_whole(self, name: str) -> bool:
        return not np.any(self.sample.numbers[name] % 1 > 0)

    def _read_as(self, name: str) -> str:
        return "times" if name in self.sample.times else "numbers" if name in self.sample.numbers else "values"
