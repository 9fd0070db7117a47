"""A bounded set of labelled rows as arrays, and the statistics that people make from a level's labels."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np
import pandas as pd

from outfold.aggregates.arithmetic import Value
from outfold.aggregates.formula import CLIP
from outfold.checks.engines import AnyAudited
from outfold.local.columns import NO_TIME, Column
from outfold.spec.sources import Source

CLOSE = 0.9995  # the correlation from which a column is taken to be a statistic, up to scale, shift and rounding

_MOSTLY = 0.8  # text is read as numbers or times if this share of it is, which leaves room for "NA" and its like
_SMOOTHINGS = np.unique([0, 0.5, 1, 2, 5, 10, 20, 50, 100, *np.geomspace(0.1, 5_000, 70)])
_SMOOTHINGS_TOWARD_ZERO = [1, 2, 5, 10]
_PSEUDOCOUNTS = [1e-9, 1e-6, 1e-3, 0.1, 0.5, 1, 2]


def has_classes(source: Source) -> bool:
    """Whether each label is 0 or 1, for each class."""
    return source.task != "regression" and not source.trials


class RowSample:
    """Labelled rows, each drawn by its `chance`, and of those the `most` that come first by the sort keys `order`."""

    def __init__(
        self, rows: AnyAudited, source: Source, priors: list[float], most: int, chance: Value, order: Sequence[Value]
    ) -> None:
        self.priors = priors  # the mean label of the whole table, for each class
        self.of_classes = has_classes(source)
        y, names = rows.labels(source).y, [name for name in rows.readable if name != source.target]
        wanted = {f"y{index}": of_class for index, of_class in enumerate(y)}
        for name in names:
            wanted |= {f"value of {name}": rows.column(name), f"hash of {name}": rows.hash(name)}
        table = rows.collect(wanted, most, rows.ops.where(y[0] == y[0], chance, 0), order)  # null equals nothing

        self.y = np.column_stack(table.columns[: len(y)]).astype(float)
        self.hashes, self.distinct, self.kinds, self.numbers = {}, {}, {}, {}
        for name in names:
            self.hashes[name] = table[f"hash of {name}"].to_numpy()
            self.distinct[name] = len(pd.unique(self.hashes[name]))
            self.kinds[name], self.numbers[name] = _read(Column.of(name, table[f"value of {name}"]))

    def levels(self, grouping: Iterable[str]) -> np.ndarray:
        """A hash of each row's level."""
        return reduce(np.bitwise_xor, map(self.hashes.__getitem__, grouping), np.zeros(len(self.y), np.int64))

    def statistics(self, n: np.ndarray, total: np.ndarray, prior: float) -> tuple[list[str], np.ndarray]:
        """From counts above 0 and sums of labels: the statistics' names, and a column of values for each."""
        n, total = n[:, None], total[:, None]
        means = (total + _SMOOTHINGS * prior) / (n + _SMOOTHINGS)
        families = [("count of positives" if self.of_classes else "sum", total), ("mean", means)]
        families.append(("mean", total / (n + _SMOOTHINGS_TOWARD_ZERO)))
        if self.of_classes:
            positives, negatives = total + _PSEUDOCOUNTS, n - total + _PSEUDOCOUNTS
            rates = np.clip(means, CLIP, 1 - CLIP)
            families += [("count of negatives", n - total), ("mean", positives / (positives + negatives))]
            families.append(("weight of evidence", np.log(np.hstack([rates / (1 - rates), positives / negatives]))))
        return [name for name, values in families for _ in values.T], np.hstack([values for _, values in families])


def _read(column: Column) -> tuple[str, np.ndarray]:
    """Whether it holds `numbers`, `times` or `text`, and those numbers or microseconds, with NaN for all else."""
    enough = _MOSTLY * (~column.is_null()).sum()
    if column.kind not in ("date", "time"):
        numbers = column.numbers()
        if column.kind != "text" or np.isfinite(numbers).sum() > enough:
            return "numbers", np.where(np.abs(numbers) < 1e100, numbers, np.nan)
    micros = column.micros()
    is_time = micros != NO_TIME
    return "times" if is_time.sum() > enough else "text", np.where(is_time, micros, np.nan)
