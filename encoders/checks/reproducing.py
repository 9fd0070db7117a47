"""Do the stored rates come from these rows?"""

from collections.abc import Sequence
from typing import Any, NamedTuple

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


class Comparison(NamedTuple):
    """Counts of levels."""

    levels: int
    absent: int  # from the saved rates
    differing: int
    lacking: int  # those that cannot be the other side's rows plus some more


def check_rates(rates: RateTable, rows: AnyAudited, cut: int | None, batches: Sequence[AnyFrame]) -> Check:
    """Every level's sums and encodings, and the priors, against a fresh fit of the rows and the batches."""
    title = f"rate table {rates.version or ''}".strip()
    saved, fresh = nw.from_native(rows.levels_of(rates)), rows.refit(batches, cut).build_rates()
    compared = _compare(saved, nw.from_native(fresh.levels), rates.header.plan)
    if not compared.differing:
        return Check(title, True, f"{compared.levels:,} levels reproduce")
    if not rates.header.updated or batches:
        detail = f"{compared.differing:,} of {compared.levels:,} levels differ from a fresh fit of these rows"
        return Check(title, False, f"{detail} ({compared.absent:,} are absent)")

    if fault := _fault_of_update(rates, saved, rows, fresh.header, compared):
        return Check(title, False, fault)
    held = " and hold the training table's rows" if _labels_stay(rows.plan) else ""
    return Check(
        title,
        True,
        f"its levels follow from their stored sums, add up to the totals{held}. "
        "It is an update, and the added rows were not checked: pass them in `batches` (--batch) for that",
    )


def _fault_of_update(rates: RateTable, saved: Frame, rows: AnyAudited, fresh: Header, compared: Comparison) -> str:
    """What is wrong with an updated version, as far as that can be told without the rows that were added to it."""
    stated, own, header = rates.spec, rows.plan.spec, rates.header
    if (stated.target, stated.targets, stated.features) != (own.target, own.targets, own.features):
        return "it was fitted with another target or other features than the spec's"
    if _labels_stay(rows.plan):
        if compared.lacking:
            return f"{compared.lacking:,} of {compared.levels:,} levels lack rows of the training table"
        if _row_counts(header) == _row_counts(fresh):
            return f"it holds no more rows than the training table, yet {compared.differing:,} levels differ"

    # An update by no rows works every output out afresh from the stored sums.
    no_rows = sampler_of(rows.train, [*rows.plan.input_columns]).rows(0)
    from_sums = _compare(saved, nw.from_native(rows.levels_of(update(rates, no_rows))), header.plan)
    if from_sums.differing:
        return f"{from_sums.differing:,} of {from_sums.levels:,} levels do not follow from the stored sums"
    unbalanced = _count_unbalanced_tiers(saved, header)
    return f"in {unbalanced} of its groupings the levels do not add up to the totals" if unbalanced else ""


def _labels_stay(plan: Plan) -> bool:
    """Whether a label that counts in one version must count as much in all of its updates."""
    forgets = any(tally.horizon != Horizon() for tally in plan.tallies)
    may_change = any(source.label_time or source.awaits for source in plan.sources)
    return not (forgets or may_change or plan.spec.entity)


def _row_counts(header: Header) -> list[Any]:
    return [tally.priors[0]["rows"] for tally in header.tallies]


def _compare(saved: Frame, fresh: Frame, plan: Plan) -> Comparison:
    names = ["rows", "n", "sum", "prior", "m", *encodings_among(tuple(outputs_of(plan.spec)))]

    def keyed(levels: Frame, side: str) -> Frame:
        """A join takes no null key, so those get a text that escaping keeps out of every cross."""
        key = [nw.col(name).cast(nw.String).fill_null(keys.NULL * 2) for name in KEY]
        values = {side + name: nw.col(name) if name in levels.columns else nw.lit(None, nw.Float64) for name in names}
        return levels.select(*key, **values)

    both = keyed(saved, "saved_").join(keyed(fresh, "fresh_"), [*KEY], how="full")
    differs = {name: differ(nw.col(f"fresh_{name}"), nw.col(f"saved_{name}")) for name in names}
    is_absent = nw.col("saved_rows").is_null()
    more_rows, more_n, more_sum = (nw.col(f"saved_{name}") - nw.col(f"fresh_{name}") for name in names[:3])
    lacks = is_absent | (more_rows < 0) | ((more_rows == 0) & differs["sum"])
    if all(source.task != "regression" for source in plan.targets):  # each added row brings a label of 0 or 1
        slack = 1e-7 * (1 + nw.col("saved_n"))
        lacks |= (more_sum + slack < 0) | (more_sum > more_n + slack)
    any_differs = nw.any_horizontal(*differs.values(), ignore_nulls=True)
    return Comparison(*summarise(both, nw.len(), *map(count_if, (is_absent, any_differs, lacks))))


def _count_unbalanced_tiers(levels: Frame, header: Header) -> int:
    if header.spec.entity:  # which counts once in each of its levels
        return 0
    tiers = levels.with_columns(scale=nw.col("sum").abs()).group_by("feature", "depth", "class")
    unbalanced = set()
    for tier in records(tiers.agg(nw.sum("n", "sum", "scale"))):
        aggregate = header.plan.aggregates[tier["feature"]]
        if aggregate.listed or aggregate.horizon.times:  # a row counts in many levels, or in none but its own
            continue
        expected = header.priors(aggregate)[(header.classes(aggregate.source) or (None,)).index(tier["class"])]
        off_by = sum(abs(tier[name] - (expected[name] or 0)) for name in ("n", "sum"))
        if off_by > 1e-9 * (1 + tier["n"] + tier["scale"]):
            unbalanced.add((aggregate, tier["depth"]))
    return len(unbalanced)
