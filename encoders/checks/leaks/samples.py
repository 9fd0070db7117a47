"""A bounded set of labelled rows as arrays, and the statistics that people make from a level's labels."""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from outfold.aggregates.formula import CLIP
from outfold.local.columns import NO_TIME, Column
from outfold.spec.plan import Grouping

CLOSE = 0.9995  # the correlation from which a column is taken to be a statistic, up to scale, shift and rounding

_MOSTLY = 0.8  # text is read as numbers or times if this share of it is, which leaves room for "NA" and its like
_SMOOTHINGS = np.unique([0, 0.5, 1, 2, 5, 10, 20, 50, 100, *np.geomspace(0.1, 5_000, 70)])
_SMOOTHINGS_TOWARD_ZERO = np.array([1, 2, 5, 10])
_PSEUDOCOUNTS = np.array([1e-9, 1e-6, 1e-3, 0.1, 0.5, 1, 2])


class RowSample:
    """Of what an engine's `collect_labelled` gives for these columns."""

    def __init__(self, table: pa.Table, names: Sequence[str], priors: Sequence[float], of_classes: bool) -> None:
        self.priors = priors  # the mean label of the whole table, for each class
        self.of_classes = of_classes  # whether each label is 0 or 1
        self.y = np.column_stack(table.columns[: len(priors)]).astype(float)
        self.hashes = {name: table[f"hash{at}"].to_numpy() for at, name in enumerate(names)}  # null has one too
        self.distinct = {name: len(pd.unique(hashes)) for name, hashes in self.hashes.items()}
        self._columns = {name: Column.of(name, table[f"value{at}"]) for at, name in enumerate(names)}

    @cached_property
    def kinds(self) -> dict[str, str]:
        """What each column is read as: `numbers`, `times` or `text`."""
        kinds = {}
        for name, column in self._columns.items():
            kinds[name] = "times" if column.kind in ("date", "time") else "numbers"
            if column.kind == "text":
                enough = _MOSTLY * (~column.is_null()).sum()
                if np.isfinite(column.numbers()).sum() <= enough:
                    kinds[name] = "times" if (column.micros() != NO_TIME).sum() > enough else "text"
        return kinds

    def numbers(self, name: str, kind: str = "numbers") -> np.ndarray:
        """With NaN for a missing one. Times are in microseconds."""
        values = self._columns[name].micros() if kind == "times" else self._columns[name].numbers()
        return np.where(np.abs(values) < (NO_TIME if kind == "times" else 1e100), values, np.nan)

    def levels(self, grouping: Grouping) -> np.ndarray:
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
