"""The measures of a batch against a version. docs/checks.md defines each."""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from outfold.checks import metrics
from outfold.core import keys
from outfold.core.display import shown
from outfold.core.local_frames import LocalFrame
from outfold.local.rates import LocalRates
from outfold.rate_table import RateTable
from outfold.serving.batch_levels import BatchLevels
from outfold.serving.header import Header
from outfold.serving.matching import Fit, Matcher
from outfold.spec.plan import Aggregate, Tally
from outfold.store.snapshot import engine_of

_MOST_LEVELS = 1_000_000  # that are brought from Spark whole
_MOST_RISE = 0.2  # of the share of rows that get the prior
_MOST_DRIFT = _MOST_SHIFT = 0.25
_FEWEST_CLUMPS = 32
_RARE_ROWS = 5  # that are due in the batch
_BINS = 8
_DRIFT_BY_CHANCE = 24  # over the rows: what chi-square passes once in a thousand times, with eight bins
_BIN_EDGES = np.arange(-3, 4) / 2  # in standard deviations about the mean `te` in training
_RARE_SIZES = 4
_STEADYING_ROWS = 50


class Measure(NamedTuple):
    value: float = math.nan  # if the batch cannot tell
    basis: str = ""  # the numbers behind it, in words
    usual_limit: float = 0.0  # what a threshold of `auto` stands for


Measures = dict[str, Measure]


class Traffic:
    """A batch's levels, beside those of the version."""

    def __init__(self, batch: pa.Table, rates: RateTable) -> None:
        self._header = header = rates.header
        held: Any = rates.local_rates() if header.level_count <= _MOST_LEVELS else rates.held_rates()
        levels = held.levels
        stored_texts = engine_of(levels).StoredTexts(header, levels)
        matchers = {name: Matcher(Fit.of(header, name), stored_texts) for name in header.plan.level_columns}
        self._batch = BatchLevels(LocalFrame.demand(batch), matchers, header.plan.lists)
        if isinstance(held, LocalRates):
            self._levels = levels.append_column("weight", levels["rows"])
            return
        from outfold.spark.traffic import collect_levels  # which needs pyspark

        wanted = []
        for aggregate in header.plan.aggregates.values():
            wanted += [self._batch.keys(tier.columns, aggregate.listed).unique() for tier in aggregate.tiers]
        self._levels = collect_levels(held, pa.chunked_array(wanted).unique())

    def measure(self, aggregate: Aggregate, y: np.ndarray, times: np.ndarray, age_days: float) -> Measures:
        """`y` is rows by classes, and each row counts so many `times`. A list's shares, but for nulls, are of items."""
        level, fitted = self._batch.keys(aggregate.feature.path, aggregate.listed), self._stored(aggregate)
        row = self._batch.items[aggregate.listed].row if aggregate.listed else np.arange(len(y))
        y, times = y[row], times[row]
        te, is_known, has_rate = self._serve(aggregate)
        counted = "items" if aggregate.listed else "trials" if aggregate.source.trials else "rows"

        def share_of(is_so: np.ndarray, which: str, usual_limit: float = 0.0) -> Measure:
            some, total = times @ is_so, times.sum()
            return Measure(some / total, f"{some:,.0f} of {total:,.0f} {counted} {which}", usual_limit)

        clump = _clump_size(level, fitted[0], times)
        expected = self._expected_prior_share(aggregate, clump)
        # Where few rows were to be known at all, losing half of those is too many.
        allowed = min(_MOST_RISE, (1 - expected) / 2) + 3 * math.sqrt(expected * (1 - expected) * clump / len(row))
        unseen = share_of(~is_known, f"are unseen at {age_days:.1f} days")
        levels, new_levels = len(level.unique()), len(level.filter(pa.array(~is_known)).unique())

        null_share = _null_share(aggregate, level, times * np.diff(row, prepend=-1))  # by each row's first item
        # The levels count labelled rows only, so they stand in just where a version does not record the share.
        of_levels = _null_share(aggregate, fitted[0]["level"], fitted[0]["weight"].to_numpy())
        tally = self._header.plan.tally_of[aggregate.name]
        null_share_of_fit = self._header.tallies[tally.index].null_shares.get(aggregate.name, of_levels)
        nulls = f"{null_share:.1%} of the rows have a null, and {null_share_of_fit:.1%} had one at the fit"

        drifts = []
        if aggregate.source.target and times @ is_known:
            for stored, of_class in zip(fitted, te.T, strict=True):
                drifts.append(_drift(stored, aggregate.source.min_count, of_class, times * is_known, clump))

        errors = metrics.squared_errors(y, te)
        if aggregate.source.trials:  # about their share, the trials are each 0 or 1
            errors += (y * (1 - y)).ravel()
        known_error, new_error = _mean(errors, times * is_known), _mean(errors, times * ~is_known)
        compared = f"the squared error is {shown(new_error)} on unseen levels, and {shown(known_error)} on known ones"
        return {
            "prior_share": share_of(~has_rate, "get the prior", expected + allowed),
            "expected_prior_share": Measure(expected),
            "clump_size": Measure(clump),
            "parent_share": share_of(has_rate & ~is_known, "get a parent's rate"),
            "null_share": Measure(null_share),
            "null_rise": Measure(null_share - null_share_of_fit, nulls),
            "churn": Measure(new_levels / levels, f"{new_levels:,} of {levels:,} levels are unseen"),
            "unseen_per_day": Measure(unseen.value / max(age_days, 1), unseen.basis),
            "drift": max(drifts, default=Measure()),
            "error_on_known": Measure(known_error),
            "error_on_new": Measure(new_error),
            "new_level_loss": Measure(new_error / (known_error or math.nan), compared),
        }

    def _stored(self, aggregate: Aggregate, depth: int = 0) -> list[pa.Table]:
        """For each class."""
        levels = self._levels.filter((pc.field("feature") == aggregate.name) & (pc.field("depth") == depth))
        classes = self._header.classes(aggregate.source) or ()
        return [levels.filter(pc.field("class") == label) for label in classes] or [levels]

    def _serve(self, aggregate: Aggregate) -> tuple[np.ndarray, ...]:
        """Each row's or item's `te` for each class, whether its own level is known, and whether that or a parent is."""
        te, has_rate = np.array([prior["te"] for prior in self._header.priors(aggregate)], float), np.array(False)
        for _, depth, columns in aggregate.tiers:
            level = self._batch.keys(columns, aggregate.listed)
            of_tier = np.column_stack([_look_up(stored, "te", level) for stored in self._stored(aggregate, depth)])
            is_known = ~np.isnan(of_tier[:, 0])
            te, has_rate = np.where(is_known[:, None], of_tier, te), has_rate | is_known
        return te, is_known, has_rate

    def _expected_prior_share(self, aggregate: Aggregate, clump: int) -> float:
        """Good and Turing's estimate: the share of the fit's rows that would get the prior, without their clump."""
        while aggregate.longer:  # whose levels are the ones that it knows
            aggregate = aggregate.longer
        levels, *_ = self._stored(aggregate, aggregate.tiers[0].depth)
        weight, rows_left = levels["weight"].to_numpy(), levels["rows"].to_numpy() - clump
        # A level under `min_count` is in the overall count alone, and a list's items in that of the levels alone.
        fitted_rows = max(weight.sum(), self._header.priors(aggregate)[0]["rows"] or 0)
        if aggregate.horizon.times or fitted_rows < _STEADYING_ROWS:  # neither tells how common a level is
            return 0.0
        return 1 - weight @ (rows_left > aggregate.source.min_count - 1) / fitted_rows


def prior_shift(header: Header, tally: Tally, y: np.ndarray, times: np.ndarray, clump: float) -> Measure:
    """The largest of any class, as a share of the prior, or for a regression of the target's standard deviation."""
    shifts, classes = [], header.classes(tally.source) or [""]
    for label, of_class, overall in zip(classes, y.T, header.tallies[tally.index].priors, strict=True):
        mean, n = _mean(of_class, times), overall["n"]
        if np.isnan(mean) or not n:
            continue
        prior = scale = (overall["sum"] or 0.0) / n
        variance = max(prior * (1 - prior), 0)
        if tally.source.task == "regression":
            variance = max((overall["squares"] or 0.0) / n - (prior - header.of(tally.source).origin) ** 2, 0)
            scale = math.sqrt(variance)
        if scale:
            what = f"share of {label!r}" if label else "mean label"
            basis = f"the batch's {what} is {shown(mean)}, and the prior is {shown(prior)}"
            by_chance = 3 * math.sqrt(variance * clump / (times @ ~np.isnan(of_class)))
            shifts.append(Measure(abs(mean - prior) / scale, basis, max(_MOST_SHIFT, by_chance / scale)))
    return max(shifts, key=lambda shift: shift.value / shift.usual_limit, default=Measure())


def _mean(values: np.ndarray, weight: np.ndarray) -> float:
    """Of those that are not NaN."""
    return np.nansum(values * weight) / (weight @ ~np.isnan(values) or math.nan)


def _look_up(stored: pa.Table, column: str, level: pa.Array) -> np.ndarray:
    """With NaN for an unseen level."""
    return stored[column].take(pc.index_in(level, stored["level"])).to_numpy()


def _null_share(aggregate: Aggregate, level: pa.Array, weight: np.ndarray) -> float:
    """The feature's own columns are the last of its key, and a lone column's null is the null level."""
    in_own_columns = rf"{keys.NULL}(\|[^|]*){{0,{len(aggregate.feature.columns) - 1}}}$"
    has_null = pc.match_substring_regex(level, in_own_columns).fill_null(True)
    return weight @ np.asarray(has_null) / (weight.sum() or 1)


def _clump_size(level: pa.Array, fitted: pa.Table, times: np.ndarray) -> int:
    """How many rows come together, as the lines of an order do. Chance moves a batch as if each clump were one row.

    It is the median, over the rows of the fit's rare levels, of how many more rows their level has than was due.
    """
    codes = pc.dictionary_encode(level, null_encoding="encode").indices.to_numpy()
    scale = times.sum() / (pc.sum(fitted["weight"]).as_py() or 1)
    due = _look_up(fitted, "rows", level) * scale
    surplus = np.bincount(codes, times)[codes] - due
    of_rare_levels = surplus[due < _RARE_ROWS] / (1 + scale)  # the fit's own noise adds to the surplus
    most = times.sum() / _FEWEST_CLUMPS  # or a flood of one level would pass for chance
    return int(max(min(np.median(of_rare_levels), most), 1)) if len(of_rare_levels) else 1


def _drift(levels: pa.Table, min_count: int, te: np.ndarray, times: np.ndarray, clump: int) -> Measure:
    """The population stability index, with half a row added to each bin of both sides."""
    trained, rows, weight = (levels[name].to_numpy() for name in ("te", "rows", "weight"))
    # By Good and Turing again, new rows meet the levels of one size as often as the fit's met those one row larger.
    size = np.clip(rows - min_count, 0, _RARE_SIZES).astype(int)
    by_size = np.bincount(size, weight, _RARE_SIZES + 1) + _STEADYING_ROWS
    weight = weight * np.append(by_size[1:-1] / by_size[:-2], [1, 1])[size]
    if not weight.any():  # a window that is empty, beside a longer one
        return Measure(0.0, usual_limit=_MOST_DRIFT)

    spread = np.sqrt(np.cov(trained, aweights=weight, ddof=0))
    edges, count = np.average(trained, weights=weight) + _BIN_EDGES * (spread or 1.0), times.sum()
    then = np.bincount(np.digitize(trained, edges), weight, _BINS) / weight.sum()
    now = np.bincount(np.digitize(te, edges), times, _BINS) / count
    expected, observed = then * count + 0.5, now * count + 0.5
    index = (observed - expected) @ np.log(observed / expected) / observed.sum()
    moved = np.abs(now - then).argmax()
    basis = (
        f"the range of `te` that moved most held {then[moved]:.1%} of the rows in training, and holds {now[moved]:.1%}"
    )
    return Measure(index, basis, _MOST_DRIFT + _DRIFT_BY_CHANCE * clump / count)
