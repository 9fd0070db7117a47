"""The measures of a batch against a version. docs/checks.md defines each."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.checks import metrics
from outfold.core import keys
from outfold.core.display import shown
from outfold.local import stored_rows
from outfold.local.rates import LocalRates
from outfold.rate_table import RateTable
from outfold.serving import arrow_items, arrow_keys
from outfold.serving.header import Header
from outfold.serving.matching import Fit, Matcher, Stored
from outfold.spec.plan import Aggregate, Tally

_MOST_LEVELS = 1_000_000  # that are brought from Spark whole
_MOST_RISE = 0.2  # of the share of rows that get the prior
_MOST_DRIFT = 0.25
_DRIFT_BY_CHANCE = 24  # over the rows: what chi-square passes once in a thousand times, with eight bins
_BIN_EDGES = np.arange(-3, 4) / 2  # in standard deviations about the mean `te` in training
_RARE_SIZES = 4
_STEADYING_ROWS = 50


class Measure(NamedTuple):
    value: float | None
    basis: str = ""  # the numbers behind it, in words
    usual_limit: float | None = None  # what a threshold of `auto` stands for


Measures = dict[str, Measure]


class BatchLabels(NamedTuple):
    y: np.ndarray  # rows by classes, with NaN where a row has no label that is final
    trials: np.ndarray  # that each row counts as


class Traffic:
    """A batch's levels, beside those of the version."""

    def __init__(self, batch: pa.Table, rates: RateTable) -> None:
        self._header, plan, held = rates.header, rates.header.plan, rates.held_rates()
        if isinstance(held, LocalRates) or self._header.level_count <= _MOST_LEVELS:
            levels = rates.local_rates().levels
            self._read_texts(batch, stored_rows.StoredTexts(self._header, levels))
            self._levels = levels.append_column("weight", levels["rows"])
            return
        from outfold.spark import traffic  # which needs pyspark
        from outfold.spark.serving.conforming import StoredTexts

        self._read_texts(batch, StoredTexts(self._header, held.levels))
        wanted = pa.chunked_array([self._keys(grouping).unique() for grouping in plan.groupings])
        self._levels = traffic.collect_levels(held, wanted.unique())

    def measure(self, aggregate: Aggregate, labels: BatchLabels, age_days: float) -> Measures:
        """For a list, all but the share of nulls are of its items."""
        row = self._row_of_item[aggregate.listed]
        y, times = labels.y[row], labels.trials[row]
        te, is_known, has_rate = self._serve(aggregate)
        counted = "items" if aggregate.listed else "trials" if aggregate.source.trials else "rows"

        def share_of(is_so: np.ndarray, which: str) -> Measure:
            some, total = times @ is_so, times.sum()
            return Measure(some / total, f"{some:,.0f} of {total:,.0f} {counted} {which}")

        expected = self._expected_prior_share(aggregate)
        # Where few rows were to be known at all, losing half of those is too many.
        allowed = min(_MOST_RISE, (1 - expected) / 2) + 3 * math.sqrt(expected * (1 - expected) / len(row))
        unseen = share_of(~is_known, f"are unseen at {age_days:.1f} days")

        is_null = np.any(
            [self._keys((name,), aggregate.listed).is_null() for name in aggregate.feature.columns], axis=0
        )
        null_share = np.average(is_null, weights=times * np.diff(row, prepend=-1))  # by each row's first item
        null_share_of_fit = self._null_share(aggregate)
        nulls = f"{null_share:.1%} of the rows have a null, and {null_share_of_fit:.1%} had one at the fit"

        level = self._keys(aggregate.feature.path)
        levels, new_levels = len(level.unique()), len(level.filter(pa.array(~is_known)).unique())

        errors = metrics.squared_errors(y, te)
        if aggregate.source.trials:  # about their share, the trials are each 0 or 1
            errors += y[:, 0] * (1 - y[:, 0])
        known_error, new_error = _mean(errors, times * is_known), _mean(errors, times * ~is_known)
        compared = f"the squared error is {shown(new_error)} on unseen levels, and {shown(known_error)} on known ones"
        return {
            "prior_share": share_of(~has_rate, "get the prior")._replace(usual_limit=expected + allowed),
            "expected_prior_share": Measure(expected),
            "parent_share": share_of(has_rate & ~is_known, "get a parent's rate"),
            "null_share": Measure(null_share),
            "null_rise": Measure(null_share - null_share_of_fit, nulls),
            "churn": Measure(new_levels / levels, f"{new_levels:,} of {levels:,} levels are unseen"),
            "unseen_per_day": Measure((unseen.value or 0) / max(age_days, 1), unseen.basis),
            "drift": self._drift(aggregate, te, times * is_known),
            "error_on_known": Measure(known_error),
            "error_on_new": Measure(new_error),
            "new_level_loss": Measure(new_error / known_error if new_error and known_error else None, compared),
        }

    def _read_texts(self, batch: pa.Table, stored: Stored) -> None:
        """Each level column as the fit stored it."""
        plan = self._header.plan
        self._texts: dict[str, pa.Array] = {}
        self._row_of_item: dict[str | None, np.ndarray] = {None: np.arange(len(batch))}
        for name in plan.level_columns:
            matcher = Matcher(Fit.of(self._header, name), stored)
            if name in plan.lists:
                items, self._texts[name] = arrow_items.stored_items(batch[name], plan.lists[name], matcher)
                self._row_of_item[name] = items.row
            else:
                self._texts[name] = arrow_keys.stored_text(batch[name], matcher)

    def _keys(self, columns: tuple[str, ...], listed: str | None = None) -> pa.Array:
        """Of each row, or of each item of a list that is among the `columns`, or else is `listed`."""
        listed = next((name for name in columns if name in self._row_of_item), listed)
        row = self._row_of_item[listed]
        return arrow_keys.key(
            [self._texts[name] if name == listed else self._texts[name].take(row) for name in columns]
        )

    def _stored(self, aggregate: Aggregate, depth: int = 0) -> list[pa.Table]:
        """For each class."""
        levels = self._levels.filter((pc.field("feature") == aggregate.name) & (pc.field("depth") == depth))
        classes = self._header.classes(aggregate.source) or ()
        return [levels.filter(pc.field("class") == label) for label in classes] or [levels]

    def _serve(self, aggregate: Aggregate) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's `te` for each class, whether its own level is known, and whether that or a parent is."""
        priors = np.array([prior["te"] for prior in self._header.priors(aggregate)], float)
        te, has_rate = priors, np.array(False)
        for _, depth, columns in aggregate.tiers:
            level = self._keys(columns, aggregate.listed)
            by_class = [
                stored["te"].take(pc.index_in(level, stored["level"])) for stored in self._stored(aggregate, depth)
            ]
            of_tier = np.column_stack(by_class)
            is_known = ~np.isnan(of_tier[:, 0])
            te, has_rate = np.where(np.isnan(of_tier), te, of_tier), has_rate | is_known
        return te, is_known, has_rate

    def _expected_prior_share(self, aggregate: Aggregate) -> float:
        """Good and Turing's estimate: the share of the fit's rows that would get the prior, were each left out."""
        while aggregate.longer:  # whose levels are the ones that it knows
            aggregate = aggregate.longer
        levels, *_ = self._stored(aggregate, aggregate.tiers[0].depth)
        weight, stays_known = levels["weight"].to_numpy(), levels["rows"].to_numpy() > aggregate.source.min_count
        # A level under `min_count` is in the overall count alone, and a list's items in that of the levels alone.
        fitted_rows = max(weight.sum(), self._header.priors(aggregate)[0]["rows"] or 0)
        if aggregate.horizon.times or fitted_rows < _STEADYING_ROWS:  # neither tells how common a level is
            return 0.0
        return 1 - weight @ stays_known / fitted_rows

    def _null_share(self, aggregate: Aggregate) -> float:
        """The levels count labelled rows only, so they stand in just where a version does not record the share."""
        levels, *_ = self._stored(aggregate)
        # The feature's own columns are the last of its key, and a lone column's null is the null level.
        in_own_columns = rf"{keys.NULL}(\|[^|]*){{0,{len(aggregate.feature.columns) - 1}}}$"
        has_null = pc.match_substring_regex(levels["level"], in_own_columns).fill_null(True)
        recorded = self._header.tallies[self._header.plan.tally_of[aggregate.name].index].null_shares
        return recorded.get(aggregate.name, _mean(has_null.to_numpy(), levels["weight"].to_numpy()) or 0.0)

    def _drift(self, aggregate: Aggregate, te: np.ndarray, times: np.ndarray) -> Measure:
        """The largest of any class."""
        if not (aggregate.source.target and times.any()):
            return Measure(None)
        by_class = zip(self._stored(aggregate), te.T, strict=True)
        return max(
            _stability_index(levels, aggregate.source.min_count, of_class, times) for levels, of_class in by_class
        )


def prior_shift(header: Header, tally: Tally, labels: BatchLabels) -> Measure:
    """The largest of any class, as a share of the prior, or for a regression of the target's standard deviation."""
    shifts, classes = [], header.classes(tally.source) or [""]
    for label, y, overall in zip(classes, labels.y.T, header.tallies[tally.index].priors, strict=True):
        mean, n = _mean(y, labels.trials), overall["n"]
        if mean is None or not n:
            continue
        prior = scale = (overall["sum"] or 0.0) / n
        if tally.source.task == "regression":
            variance = (overall["squares"] or 0.0) / n - (prior - header.of(tally.source).origin) ** 2
            scale = math.sqrt(max(variance, 0))
        if scale:
            what = f"share of {label!r}" if label else "mean label"
            basis = f"the batch's {what} is {shown(mean)}, and the prior is {shown(prior)}"
            shifts.append(Measure(abs(mean - prior) / scale, basis))
    return max(shifts, default=Measure(None))


def _mean(values: np.ndarray, weight: np.ndarray) -> float | None:
    """Of those that are not NaN."""
    total_weight = weight @ ~np.isnan(values)
    return np.nansum(values * weight) / total_weight if total_weight else None


def _stability_index(levels: pa.Table, min_count: int, te: np.ndarray, times: np.ndarray) -> Measure:
    """The population stability index, with half a row added to each bin of both sides."""
    trained, rows, weight = (levels[name].to_numpy() for name in ("te", "rows", "weight"))
    # By Good and Turing again, new rows meet the levels of one size as often as the fit's met those one row larger.
    size = np.clip(rows - min_count, 0, _RARE_SIZES).astype(int)
    by_size = np.bincount(size, weight, _RARE_SIZES + 1) + _STEADYING_ROWS
    weight = weight * np.append(by_size[1:-1] / by_size[:-2], [1, 1])[size]
    if not weight.any():  # a window that is empty, beside a longer one
        return Measure(0.0)

    centre = np.average(trained, weights=weight)
    edges = centre + _BIN_EDGES * (np.sqrt(np.average((trained - centre) ** 2, weights=weight)) or 1.0)
    then = np.bincount(np.digitize(trained, edges), weight, len(edges) + 1) / weight.sum()
    now = np.bincount(np.digitize(te, edges), times, len(edges) + 1) / times.sum()
    expected, observed = then * times.sum() + 0.5, now * times.sum() + 0.5
    index = (observed - expected) @ np.log(observed / expected) / observed.sum()
    moved = np.abs(now - then).argmax()
    basis = (
        f"the range of `te` that moved most held {then[moved]:.1%} of the rows in training, and holds {now[moved]:.1%}"
    )
    return Measure(index, basis, _MOST_DRIFT + _DRIFT_BY_CHANCE / times.sum())
