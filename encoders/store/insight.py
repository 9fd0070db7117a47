"""Why one row gets its rates, and what changed between two versions."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from outfold.core import keys
from outfold.core.errors import OutfoldError, listed
from outfold.core.local_frames import LocalFrame
from outfold.local.rates import LocalRates
from outfold.serving.header import Header
from outfold.spec.plan import Aggregate
from outfold.storage.tables import Frame
from outfold.store import evidence

_LEVEL = ["feature", "class", "level"]
_MOVES = [*_LEVEL, "share", "te_before", "te", "impact"]
_STEPS = ["feature", "level", "class", "n", "mean", "toward", "shrinks_to", "pull", "te", "fell_back"]


class Comparison(NamedTuple):
    features: pd.DataFrame
    moves: pd.DataFrame

    def __repr__(self) -> str:
        return "\n\n".join(f"{name}:\n{frame.to_string(index=False)}" for name, frame in self._asdict().items())


def explain(header: Header, levels: Frame, row: Any) -> pd.DataFrame:
    plan = header.plan
    if not plan.targets:
        raise OutfoldError("these rates read no label, so they have none to explain. See `evidence` for their counts.")
    if (frame := LocalFrame.of(row)) is not None:
        row = {name: frame.column(name)[0].as_py() for name in frame.names} if len(frame) == 1 else {}
    texts = {}  # for each column, its level or those of its items
    for column in plan.level_columns:
        try:
            value = row[column]
        except (LookupError, TypeError, ValueError):
            raise OutfoldError(f"`explain` needs one row, such as a dict, with {listed(plan.level_columns)}.") from None
        matcher = evidence.matcher_of(column, header, levels)
        texts[column] = matcher.items(value, plan.lists[column]) if column in plan.lists else [matcher.text(value)]

    steps: list[list[Any]] = []
    for aggregate in plan.aggregates.values():
        if aggregate.source.target:
            for level in product(*(texts[column] for column in aggregate.feature.path)):
                steps += _explain_level(header, levels, aggregate, level)
    return _without_classes(pd.DataFrame(steps, columns=_STEPS))


def _explain_level(header: Header, levels: Frame, aggregate: Aggregate, texts: Sequence[Any]) -> Iterator[list[Any]]:
    """A row of `_STEPS` for each class."""
    stored = evidence.find_rows(levels, aggregate, texts)
    for label, prior in _priors(header, aggregate):
        by_depth = {tier["depth"]: tier for tier in stored if tier["class"] == label}
        own = by_depth.pop(0, None)
        toward, rate = "prior", prior
        if by_depth:  # the nearest parent that is known
            depth = min(by_depth)
            toward, rate = aggregate.feature.parent[depth - 1], by_depth[depth]["te"]
        if own and aggregate.longer:
            toward, rate = aggregate.longer.name, own["shrinks_to"]
        n, mean, pull, te = 0.0, np.nan, 1.0, rate
        if own and (n := own["n"]):
            mean, pull, te = own["sum"] / n, own["m"] / (n + own["m"]), own["te"]
        yield [aggregate.name, keys.key(texts), label, n, mean, toward, rate, pull, te, not n]


def compare(earlier: LocalRates, later: LocalRates, most: int) -> Comparison:
    both = _own_levels(earlier).merge(_own_levels(later), "outer", _LEVEL, suffixes=("_before", ""))
    both["gained"], both["lost"] = both["rows_before"].isna(), both["rows"].isna()
    by_feature = both.groupby(_LEVEL[:2])
    summed_up = {"rows": "count", "gained": "sum", "lost": "sum", "prior_before": "first", "prior": "first"}
    features = by_feature.agg(summed_up).rename(columns={"rows": "levels"}).reset_index()

    both["share"] = both["rows"] / by_feature["rows"].transform("sum")
    both["impact"] = (both["te"] - both["te_before"]).abs() * both["share"]
    # A move in a mean amount would outweigh any in a rate.
    moves = both[both["is_of_labels"].eq(True) & both["impact"].gt(0)].nlargest(most, "impact").reset_index()
    return Comparison(_without_classes(features), _without_classes(moves[_MOVES]))


def _own_levels(rates: LocalRates) -> pd.DataFrame:
    """Those of the features and not of their parents, each with its prior. Where there are no classes, that is ""."""
    priors = []
    for name, aggregate in rates.header.plan.aggregates.items():
        for label, prior in _priors(rates.header, aggregate):
            priors.append([name, label or "", prior, bool(aggregate.source.target)])
    own = rates.levels.filter(pc.field("depth") == 0).select([*_LEVEL, "rows", "te"]).to_pandas().fillna({"class": ""})
    return own.merge(pd.DataFrame(priors, columns=[*_LEVEL[:2], "prior", "is_of_labels"]))


def _priors(header: Header, aggregate: Aggregate) -> Iterator[tuple[str | None, float | None]]:
    """Of each class."""
    rates = [prior["te"] for prior in header.priors(aggregate)]
    return zip(header.classes(aggregate.source) or [None], rates, strict=True)


def _without_classes(frame: pd.DataFrame) -> pd.DataFrame:
    """Unless a target has any."""
    return frame if frame["class"].any() else frame.drop(columns="class")
