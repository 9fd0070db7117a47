"""Do the stored rates come from these rows?"""

from collections.abc import Sequence
from typing import NamedTuple

import narwhals.stable.v2 as nw

from outfold.checks.engines import AnyAudited, Frame, count_if, differ, records, summarise
from outfold.checks.sections import Check
from outfold.core import keys
from outfold.core.local_frames import AnyFrame
from outfold.rate_table import RateTable
from outfold.sampling import sampler_of
from outfold.serving.header import Header
from outfold.serving.levels import KEY, encodings_among
from outfold.spec import Horizon
from outfold.spec.plan import Plan, outputs_of
from outfold.updating import update


class LevelCounts(NamedTuple):
    """Of saved rates, beside others."""

    levels: int
    absent: int  # from the saved rates
    differing: int
    lacking: int  # those that cannot be the other side's rows plus some more


def check_rates(rates: RateTable, rows: AnyAudited, cut: int | None, batches: Sequence[AnyFrame]) -> Check:
    """Every level's sums and encodings, and the priors, against a fresh fit of the rows and the batches."""
    title, header, plan = f"rate table {rates.version or ''}".strip(), rates.header, rows.plan
    saved, fresh = rows.levels_of(rates), rows.refit(batches, cut).build_rates()
    levels, absent, differing, lacking = _compare(saved, fresh.levels, header.plan)
    if not differing:
        return Check(title, True, f"{levels:,} levels reproduce")
    if batches or not header.updated:
        detail = f"{differing:,} of {levels:,} levels differ from a fresh fit of these rows ({absent:,} are absent)"
        return Check(title, False, detail)

    # It is an update whose batches are not at hand, so only some of its faults can be told.
    if any(getattr(rates.spec, key) != getattr(plan.spec, key) for key in ("target", "targets", "features")):
        return Check(title, False, "it was fitted with another target or other features than the spec's")
    labels_stay = _labels_stay(plan)
    if labels_stay and lacking:
        return Check(title, False, f"{lacking:,} of {levels:,} levels lack rows of the training table")
    if labels_stay and _row_counts(header) == _row_counts(fresh.header):
        return Check(title, False, f"it holds no more rows than the training table, yet {differing:,} levels differ")
    # An update by no rows works every output out afresh from the stored sums.
    no_rows = sampler_of(rows.train, [*plan.input_columns]).rows(0)
    if astray := _compare(saved, rows.levels_of(update(rates, no_rows)), header.plan).differing:
        return Check(title, False, f"{astray:,} of its levels do not follow from the stored sums")
    if unbalanced := _find_unbalanced(saved, header):
        return Check(title, False, f"the levels of {unbalanced} do not add up to the totals")
    held = " and hold the training table's rows" if labels_stay else ""
    detail = (
        f"its levels follow from their stored sums, add up to the totals{held}. "
        "It is an update, and the added rows were not checked: pass them in `batches` (--batch) for that"
    )
    return Check(title, True, detail)


def _labels_stay(plan: Plan) -> bool:
    """Whether a label that counts in one version must count as much in all of its updates."""
    for tally in plan.tallies:
        if tally.horizon != Horizon() or tally.source.label_time or tally.source.awaits:
            return False
    return not plan.spec.entity


def _row_counts(header: Header) -> list:
    return [tally.priors[0]["rows"] for tally in header.tallies]


def _compare(saved: Frame, fresh: Frame, plan: Plan) -> LevelCounts:
    names = ["rows", "n", "sum", "prior", "m", *encodings_among(tuple(outputs_of(plan.spec)))]

    def keyed(levels: Frame) -> Frame:
        """A join takes no null key, so those get a text that escaping keeps out of every cross."""
        levels = nw.from_native(levels)
        values = [name if name in levels.columns else nw.lit(None, nw.Float64).alias(name) for name in names]
        return levels.select(nw.col(KEY).cast(nw.String).fill_null(keys.NULL * 2), *values)

    both = keyed(saved).join(keyed(fresh), [*KEY], how="full", suffix="_fresh")
    differs = {name: differ(nw.col(f"{name}_fresh"), nw.col(name)) for name in names}
    is_absent = nw.col("rows").is_null()
    more_rows, more_n, more_sum = (nw.col(name) - nw.col(f"{name}_fresh") for name in names[:3])
    lacks = is_absent | (more_rows < 0) | ((more_rows == 0) & differs["sum"])
    if all(source.task != "regression" for source in plan.targets):  # each added row brings a label of 0 or 1
        slack = 1e-7 * (1 + nw.col("n"))
        lacks |= (more_sum + slack < 0) | (more_sum > more_n + slack)
    any_differs = nw.any_horizontal(differs.values(), ignore_nulls=True)
    return LevelCounts(*summarise(both, nw.len(), *map(count_if, (is_absent, any_differs, lacks))))


def _find_unbalanced(levels: Frame, header: Header) -> str | None:
    """A feature whose levels, or whose parents' levels, do not add up to the sums over all rows."""
    tiers = nw.from_native(levels).with_columns(scale=nw.col("sum").abs()).group_by("feature", "depth", "class")
    for tier in records(tiers.agg(nw.sum("n", "sum", "scale"))):
        aggregate = header.plan.aggregates[tier["feature"]]
        if header.spec.entity or aggregate.listed or aggregate.horizon.times:
            continue  # a row or an entity counts in many levels, or in none but its own
        expected = header.priors(aggregate)[(header.classes(aggregate.source) or (None,)).index(tier["class"])]
        off_by = sum(abs(tier[name] - (expected[name] or 0)) for name in ("n", "sum"))
        if off_by > 1e-9 * (1 + tier["n"] + tier["scale"]):
            return aggregate.name
    return None
