"""Why one row gets its rates, and what changed between two versions."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from outfold.core import keys
from outfold.core.errors import OutfoldError, listed
from outfold.core.local_frames import LocalFrame
from outfold.local.rates import LocalRates
from outfold.serving.header import Header
from outfold.spec.plan import Aggregate
from outfold.storage.tables import Frame
from outfold.store import evidence

_LEVEL = ["feature", "class", "level"]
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
    for name, aggregate in plan.aggregates.items():
        if aggregate.source.target:
            for level in product(*(texts[column] for column in aggregate.feature.path)):
                stored = evidence.of(header, levels, name, level).to_pylist()
                steps += _explain_level(header, aggregate, keys.key(level), stored)
    return _without_classes(pd.DataFrame(steps, columns=_STEPS))


def _explain_level(
    header: Header, aggregate: Aggregate, level: Any, stored: list[dict[str, Any]]
) -> Iterator[list[Any]]:
    """A row of `_STEPS` for each class."""
    for label, prior in _priors(header, aggregate):
        by_depth = {tier["depth"]: tier for tier in stored if tier["class"] == label}
        own = by_depth.pop(0, None)
        toward, rate = "prior", prior
        if by_depth:  # the nearest parent that is known
            depth = min(by_depth)
            toward, rate = aggregate.feature.parent[depth - 1], by_depth[depth]["te"]
        if own and aggregate.longer:
            toward, rate = aggregate.longer.name, own["shrinks_to"]
        if own and own["n"]:
            numbers = own["n"], own["sum"] / own["n"], toward, rate, own["m"] / (own["n"] + own["m"]), own["te"]
            yield [aggregate.name, level, label, *numbers, False]
        else:
            yield [aggregate.name, level, label, 0.0, np.nan, toward, rate, 1.0, rate, True]


def compare(earlier: LocalRates, later: LocalRates, most: int) -> Comparison:
    before, after = _own_levels(earlier), _own_levels(later)
    both = before.merge(after, "outer", _LEVEL, suffixes=("_before", ""), indicator="side")
    both["gained"], both["lost"] = both["side"] == "right_only", both["side"] == "left_only"
    by_feature = both.groupby(_LEVEL[:2], dropna=False)

    features = by_feature.agg(levels=("te", "count"), gained=("gained", "sum"), lost=("lost", "sum")).reset_index()
    for column, header in {"prior_before": earlier.header, "prior": later.header}.items():
        priors: dict[tuple[str, str], float | None] = {}
        for name, aggregate in header.plan.aggregates.items():
            priors |= {(name, label or ""): prior for label, prior in _priors(header, aggregate)}
        features[column] = [priors.get(key) for key in zip(features["feature"], features["class"], strict=True)]

    both["share"] = both["rows"] / by_feature["rows"].transform("sum")
    both["impact"] = (both["te"] - both["te_before"]).abs() * both["share"]
    # A move in a mean amount would outweigh any in a rate.
    of_labels = [name for name, aggregate in later.header.plan.aggregates.items() if aggregate.source.target]
    moved = both[both["feature"].isin(of_labels) & (both["impact"] > 0)]
    moves = moved.nlargest(most, "impact")[[*_LEVEL, "share", "te_before", "te", "impact"]]
    return Comparison(_without_classes(features), _without_classes(moves.reset_index(drop=True)))


def _own_levels(rates: LocalRates) -> pd.DataFrame:
    levels = rates.levels.select([*_LEVEL, "depth", "rows", "te"]).to_pandas()
    return levels[levels["depth"] == 0].fillna({"class": ""})


def _priors(header: Header, aggregate: Aggregate) -> Iterator[tuple[str | None, float | None]]:
    """Of each class."""
    rates = [prior["te"] for prior in header.priors(aggregate)]
    return zip(header.classes(aggregate.source) or [None], rates, strict=True)


def _without_classes(frame: pd.DataFrame) -> pd.DataFrame:
    """Unless a target has any."""
    return frame if frame["class"].any() else frame.drop(columns="class")
