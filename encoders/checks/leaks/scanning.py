"""Chooses the columns, categories and orders to try, runs each kind of search, and words what was found."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.checks.leaks import level_means, predicting, running_means, samples
from outfold.checks.leaks.samples import RowSample
from outfold.checks.sections import Check, Table
from outfold.core.errors import listed
from outfold.spark.engine.columns import PREFIX, col
from outfold.spark.inputs import time_columns
from outfold.spark.inputs.labels import Labels
from outfold.spark.inputs.rows import Rows
from outfold.spec.plan import Grouping
from outfold.spec.sources import Source

_MOST_ORDERS = 8
_RUNNING_SINGLES, _RUNNING_IN_PAIRS = 40, 6  # how many of the categories are tried in each order
_LISTED = 10


def scan_other_columns(rows: Rows, source: Source, ignored: Collection[str]) -> tuple[list[Check], Table]:
    """A failed check for each column that leaks, or one that says what was tried; and the most predictive columns."""
    scan, plan = Scan.start(rows, rows.labels(source)), rows.plan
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
    leaks |= scan.find_level_means([name for name in numeric if name not in leaks])
    leaks |= scan.find_running_means([name for name in numeric if name not in leaks])

    checks = [Check(f"column {name}", False, detail) for name, detail in leaks.items()]
    if not leaks:
        checks.append(Check("other columns", True, scan.coverage(columns, numeric, ignored)))
    others = [name for name in columns if name in leaks or name not in plan.level_columns]
    others.sort(key=lambda name: predictions[name].score, reverse=True)
    lines = [[name, predictions[name].score, name in leaks] for name in others[:_LISTED]]
    return checks, Table("The most predictive other columns", ["column", measure, "flagged"], lines)


@dataclass(frozen=True)
class Scan:
    rows: Rows
    labels: Labels
    columns: Sequence[str]  # all that can be read, apart from the target
    priors: Sequence[float]  # the plain mean label, for each class
    sample: RowSample

    @classmethod
    def start(cls, rows: Rows, labels: Labels) -> "Scan":
        columns = []
        for field in rows.df.schema:
            readable = isinstance(field.dataType, samples.READABLE) or field.name in rows.plan.input_columns
            is_array = isinstance(field.dataType, T.ArrayType)
            if readable and not is_array and field.name != labels.source.target and not field.name.startswith(PREFIX):
                columns.append(field.name)
        count, *priors = rows.df.agg(F.count(labels.y[0]), *map(F.avg, labels.y)).collect()[0]
        return cls(rows, labels, columns, priors, samples.collect_sample(rows, labels, columns, count, priors))

    @property
    def of_classes(self) -> bool:
        return self.labels.target.has_classes

    @property
    def categories(self) -> list[str]:
        """The columns that rows could have been grouped by: the spec's own, then text and times, then integers."""
        found = []
        for name in self.columns:
            varies = len(np.unique(self.sample.hashes[name])) > 1
            if varies and (name not in self.sample.numbers or self._is_whole(name)):
                found.append(name)
        features = self.rows.plan.level_columns
        return sorted(found, key=lambda name: (name not in features, name in self.sample.numbers))

    @property
    def orders(self) -> list[Grouping]:
        """The columns that rows could have been sorted by: the spec's own, then times, then the finest numbers."""
        spec, sample = self.rows.spec, self.sample
        distinct = {name: len(np.unique(sample.hashes[name])) for name in sample.numbers}
        numbers = [name for name, count in distinct.items() if count >= 10 and name not in self.rows.plan.level_columns]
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
        totals = level_means.sum_levels(self.rows, self.labels, self.sample, list(suspected))
        found = level_means.matches(self.sample, suspected, totals, self.priors, self.of_classes)
        details = {}
        for name, (statistic, grouping) in found.items():
            by = "a category that is not in the table" if grouping == (name,) else ", ".join(grouping)
            details[name] = f"it is a {statistic} of {self.labels.source.target!r} by {by}"
        return details

    def find_running_means(self, columns: Sequence[str]) -> dict[str, str]:
        spec, target = self.rows.spec, self.labels.source.target
        categories = [name for name in self.categories if self._repeats(name)][:_RUNNING_SINGLES]
        groupings = [*self._groupings(categories), *combinations(categories[:_RUNNING_IN_PAIRS], 2), ()]
        details: dict[str, str] = {}
        for order in [*self.orders, ()]:
            if len(details) == len(columns):
                break
            sort_keys = [self._sort_key(name) for name in (*order, *spec.id)] if order else []
            earliest = samples.collect_earliest(self.rows, self.labels, self.columns, sort_keys)
            left = [name for name in columns if name not in details and name in earliest.numbers]
            if not left:
                continue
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
        unread = [name for name in self.rows.df.columns if name not in self.columns and not name.startswith(PREFIX)]
        skipped = [name for name in [*ignored, *unread] if name != self.labels.source.target]
        if skipped:
            said += f". Not tried: {listed(skipped)}"
        return f"{said}. Other kinds of leak are not looked for"

    def _groupings(self, categories: Sequence[str]) -> list[Grouping]:
        return list(dict.fromkeys([*self.rows.plan.of_list(None).groupings, *combinations(categories, 1)]))

    def _is_whole(self, name: str) -> bool:
        return not np.any(self.sample.numbers[name] % 1 > 0)

    def _repeats(self, name: str) -> bool:
        return len(np.unique(self.sample.hashes[name])) < len(self.sample)

    def _sort_key(self, name: str) -> Column:
        field = self.rows.df.schema[name]
        if name in self.sample.times:
            return time_columns.micros(field).asc_nulls_last()
        is_text = field.dataType.typeName() == "string"
        key = samples.as_number(field) if is_text and name in self.sample.numbers else col(name)
        return key.asc_nulls_last()
