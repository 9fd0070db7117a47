"""The audit's second part: is some other column a statistic of the target that holds the row's own label?

Each category's true counts and sums are brought to a sample of rows. A column is flagged if it is, up to scale
and shift, one of the known statistics of those.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.checks.literal import ROW
from outfold.engine.columns import PREFIX, col, named
from outfold.engine.differences import collect_arrow
from outfold.inputs.rows import Rows
from outfold.stats.aggregation import by_grouping
from outfold.stats.formula import CLIP

_SAMPLED_ROWS = 10_000
_SAMPLED_CELLS = 2_000_000
_SMOOTHINGS = np.unique([0, 0.5, 1, 2, 5, 10, 20, 50, 100, *np.geomspace(0.1, 5_000, 70)])
_PSEUDOCOUNTS = (1e-9, 1e-6, 1e-3, 0.1, 0.5, 1, 2)

# Over a few levels, chance gives high correlations, so there the match must be exact.
_FEW_LEVELS, _EXACT, _CLOSE = 10, 1 - 1e-9, 0.9995


class Finding(NamedTuple):
    column: str
    category: str
    statistic: str


def scan(rows: Rows, numbers: Sequence[str]) -> tuple[list[Finding], int]:
    """The findings, and how many categories were tried."""
    groupings = _categories(rows)
    if not numbers:
        return [], len(groupings)
    cells = len(numbers) + len(groupings) * len(rows.y)
    size = min(_SAMPLED_ROWS, _SAMPLED_CELLS // cells)
    labelled = rows.df.where(rows.y[0].isNotNull())
    sample = labelled.where(F.pmod(F.xxhash64(ROW), F.lit(max(rows.count // size, 1))) == 0)
    values = sample.select(ROW, *(col(name).cast("double").alias(f"x{at}") for at, name in enumerate(numbers)))
    x = collect_arrow(values).to_pandas().set_index(ROW)
    findings: dict[str, Finding] = {}
    for grouping, seen in _evidence(rows, groupings, labelled, sample).groupby("grouping"):
        for part in rows.target.class_indices:
            evidence = seen.rename(columns={f"y{part}": "y", f"sum{part}": "sum"}).set_index(ROW)
            for at, statistic in _matches(evidence, x.loc[evidence.index], rows.spec.task != "regression"):
                findings.setdefault(numbers[at], Finding(numbers[at], ", ".join(groupings[grouping]), statistic))
    return [*findings.values()], len(groupings)


def _categories(rows: Rows) -> list[tuple[str, ...]]:
    kinds = (T.StringType, T.IntegralType, T.BooleanType, T.DateType)
    names = [field.name for field in rows.df.schema if isinstance(field.dataType, kinds)]
    others = [(name,) for name in names if name != rows.spec.target and not name.startswith(PREFIX)]
    return [*dict.fromkeys([*rows.spec.groupings, *others])]


def _evidence(rows: Rows, groupings: Sequence[tuple[str, ...]], labelled: DataFrame, sample: DataFrame) -> pd.DataFrame:
    labels = {f"y{part}": y for part, y in enumerate(rows.y)}
    keys = F.array(*(F.xxhash64(rows.key(grouping)) for grouping in groupings)).alias("keys")
    asked = by_grouping(sample.select(keys, ROW, *named(labels)))
    sums = {"n": F.count("*")} | {f"sum{part}": F.sum(f"y{part}") for part in rows.target.class_indices}
    of_sample = by_grouping(labelled.select(keys, *named(labels))).join(asked, ["grouping", "level"], how="left_semi")
    totals = of_sample.groupBy("grouping", "level").agg(*named(sums))
    return collect_arrow(asked.join(totals, ["grouping", "level"], how="inner")).to_pandas()


def _matches(evidence: pd.DataFrame, x: pd.DataFrame, rates: bool) -> Iterator[tuple[int, str]]:
    n, summed, y, level = (evidence[name].to_numpy() for name in ("n", "sum", "y", "level"))
    tried: dict[bool, pd.DataFrame] = {}
    for at, (_, column) in enumerate(x.items()):
        value = column.to_numpy()
        usable = np.isfinite(value)
        if len(np.unique(value[usable])) < 2:
            continue
        # A naive statistic is one value for each level. A leave-one-out one is not.
        spread = np.abs(_within(value[usable], level[usable])).max()
        naive = bool(spread <= 1e-9 * np.ptp(value[usable]))
        usable &= naive | (n > 1)
        levels = len(np.unique(level[usable]))
        if levels < 3:
            continue
        if naive not in tried:
            tried[naive] = (
                _statistics(n, summed, y.mean(), rates) if naive else _statistics(n - 1, summed - y, y.mean(), rates)
            )
        candidates, value = tried[naive].to_numpy()[usable], value[usable]
        fit = _correlation(candidates, value)
        if not naive and fit.max() > _CLOSE:
            fit = np.minimum(fit, _correlation(_within(candidates, level[usable]), _within(value, level[usable])))
        if fit.max() > (_EXACT if naive and levels < _FEW_LEVELS else _CLOSE):
            yield at, f"{'naive' if naive else 'leave-one-out'} {tried[naive].columns[fit.argmax()]}"
        elif naive and _set_by_counts(value, evidence[usable]):
            yield at, "naive function of the level's count and sum"


def _statistics(n: np.ndarray, summed: np.ndarray, prior: float, rates: bool) -> pd.DataFrame:
    with np.errstate(divide="ignore", invalid="ignore"):
        means = [(summed + m * prior) / (n + m) for m in _SMOOTHINGS]
        found = [("count of positives" if rates else "sum", summed), *(("mean", mean) for mean in means)]
        if rates:
            clipped = [np.clip(mean, CLIP, 1 - CLIP) for mean in means]
            odds = [rate / (1 - rate) for rate in clipped] + [(summed + a) / (n - summed + a) for a in _PSEUDOCOUNTS]
            found += [("count of negatives", n - summed), *(("weight of evidence", np.log(each)) for each in odds)]
    return pd.DataFrame(np.column_stack([values for _, values in found]), columns=[name for name, _ in found])


def _set_by_counts(value: np.ndarray, evidence: pd.DataFrame) -> bool:
    """Any other smoothing shows as this: levels with equal counts and sums are equal, and the sum matters."""
    levels = evidence[["level", "n", "sum"]].assign(value=value.round(9)).drop_duplicates("level")
    alike = levels.groupby(["n", "sum"])["value"].nunique()
    return (
        len(levels) - len(alike) >= 20 and alike.max() == 1 and (levels.groupby("n")["value"].nunique() > 1).sum() >= 2
    )


def _within(values: np.ndarray, level: np.ndarray) -> np.ndarray:
    return values - pd.DataFrame(values).groupby(level).transform("mean").to_numpy().reshape(values.shape)


def _correlation(candidates: np.ndarray, value: np.ndarray) -> np.ndarray:
    candidates, value = candidates - candidates.mean(axis=0), value - value.mean()
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(
            np.abs(value @ candidates) / np.linalg.norm(candidates, axis=0) / np.linalg.norm(value), posinf=0
        )
