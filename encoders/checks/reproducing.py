"""Do the stored rates come from these rows?"""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.checks.recomputing import differ
from outfold.checks.rules import labels_stay
from outfold.checks.sections import Check
from outfold.rate_table import RateTable
from outfold.serving.header import Header
from outfold.serving.levels import encodings_among
from outfold.spark.engine.columns import col, own, require
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs.rows import Rows
from outfold.spark.rates.fits import fit_frame
from outfold.spark.rates.rates import Rates
from outfold.spec.plan import Plan, outputs_of
from outfold.updating import update


class Comparison(NamedTuple):
    """Counts of levels."""

    levels: int
    absent: int  # from the saved rates
    differing: int
    lacking: int  # those that cannot be the other side's rows plus some more


def check_rates(
    rates: RateTable, rows: Rows, cut: int | None, batches: Sequence[DataFrame], workspace: Workspace
) -> Check:
    """Every level's sums and encodings, and the priors, against a fresh fit of the rows and the batches."""
    title = f"rate table {rates.version or ''}".strip()
    every_row = rows.df
    for batch in batches:
        every_row = _with_batch(every_row, batch, rows)
    fresh = fit_frame(every_row, rows.spec, cut, workspace, edges=rows.edges).build_rates()
    found = _compare(rates.value, fresh)
    if not found.differing:
        return Check(title, True, f"{found.levels:,} levels reproduce")
    if rates.header.updated and not batches:
        return Check(title, *_check_update_alone(rates, rows, fresh, found))
    detail = f"{found.differing:,} of {found.levels:,} levels differ from a fresh fit of these rows"
    return Check(title, False, f"{detail} ({found.absent:,} are absent)")


def _check_update_alone(rates: RateTable, rows: Rows, fresh: Rates, against_fresh: Comparison) -> tuple[bool, str]:
    """What can be checked of an updated version without the rows that were added to it."""
    stated, own_spec = rates.spec, rows.spec
    if (stated.target, stated.targets, stated.features) != (own_spec.target, own_spec.targets, own_spec.features):
        return False, "it was fitted with another target or other features than the spec's"
    if labels_stay(rows.plan):
        if against_fresh.lacking:
            return (
                False,
                f"{against_fresh.lacking:,} of {against_fresh.levels:,} levels lack rows of the training table",
            )
        if not _differ_in_size(rates.header, fresh.header):
            return (
                False,
                f"it holds no more rows than the training table, yet {against_fresh.differing:,} levels differ",
            )

    # An update by no rows works every output out afresh from the stored sums.
    from_sums = _compare(rates.value, update(rates, rows.df.limit(0)).value)
    if from_sums.differing:
        return False, f"{from_sums.differing:,} of {from_sums.levels:,} levels do not follow from the stored sums"
    if unbalanced := _count_unbalanced_tiers(rates):
        return False, f"in {unbalanced} of its groupings the levels do not add up to the totals"
    held = " and hold the training table's rows" if labels_stay(rows.plan) else ""
    return True, (
        f"{from_sums.levels:,} levels follow from their stored sums, add up to the totals{held}. "
        "It is an update, and the added rows were not checked: pass them in `batches` (--batch) for that"
    )


def _differ_in_size(one: Header, other: Header) -> bool:
    pairs = zip(one.tallies, other.tallies, strict=False)
    return any(ones.priors[0]["rows"] != others.priors[0]["rows"] for ones, others in pairs)


def _compare(saved: Rates, again: Rates) -> Comparison:
    outputs = encodings_among(tuple(outputs_of(saved.header.spec)))
    values = ["rows", "n", "sum", "prior", "m", *outputs]

    def keyed(rates: Rates, name: str) -> DataFrame:
        key = F.struct("feature", "depth", "level", "class")
        return rates.levels.select(key.alias("key"), F.struct(*values).alias(name))

    both = keyed(saved, "saved").join(keyed(again, "again"), "key", how="full")
    stored, fresh = F.col("saved"), F.col("again")
    differs = reduce(or_, (differ(stored[name], fresh[name]) for name in values))
    counts = [
        F.count_if(stored.isNull()),
        F.count_if(differs),
        F.count_if(_lacks_rows(stored, fresh, saved.header.plan)),
    ]
    return Comparison(*both.agg(F.count("*"), *counts).collect()[0])


def _lacks_rows(stored: Column, fresh: Column, plan: Plan) -> Column:
    more_rows, more_n, more_sum = (stored[name] - fresh[name] for name in ("rows", "n", "sum"))
    lacks = stored.isNull() | (more_rows < 0) | ((more_rows == 0) & differ(stored["sum"], fresh["sum"]))
    if all(source.task != "regression" for source in plan.targets):  # each added row brings a label of 0 or 1
        slack = 1e-7 * (1 + stored["n"])
        lacks |= (more_sum < -slack) | (more_sum > more_n + slack)
    return lacks


def _count_unbalanced_tiers(rates: RateTable) -> int:
    header = rates.header
    if header.spec.entity:  # which counts once in each of its levels
        return 0
    sums = [F.sum("n").alias("n"), F.sum("sum").alias("total"), F.sum(F.abs("sum")).alias("scale")]
    unbalanced = set()
    for tier in rates.levels.groupBy("feature", "depth", "class").agg(*sums).collect():
        aggregate = header.plan.aggregates[tier.feature]
        if aggregate.listed or aggregate.horizon.times:  # a row counts in many levels, or in none but its own
            continue
        expected = header.priors(aggregate)[(header.classes(aggregate.source) or (None,)).index(tier["class"])]
        off_by = abs(tier.n - (expected["n"] or 0)) + abs(tier.total - (expected["sum"] or 0))
        if off_by > 1e-9 * (1 + tier.n + tier.scale):
            unbalanced.add((tier.feature, tier.depth))
    return len(unbalanced)


def _with_batch(earlier: DataFrame, batch: DataFrame, rows: Rows) -> DataFrame:
    """The rows that a fit would be given in place of an update. Under a cut, a row replaces its earlier self."""
    spec = rows.spec
    replaces = bool(spec.id) and spec.scheme.has_cut
    targets = [str(source.target) for source in rows.plan.targets]
    labels = [name for name in targets if name in batch.columns] or targets
    needed = [*spec.id, *labels[:1]] if replaces else list(rows.plan.input_columns)
    require(batch, {name: rows.plan.input_columns[name] for name in needed})

    earlier = earlier.select(*map(col, rows.plan.input_columns))
    given = [field for field in earlier.schema if field.name in batch.columns]
    batch = batch.select(*(col(field.name).cast(field.dataType).alias(field.name) for field in given))
    if not replaces:
        return earlier.unionByName(batch)

    row_id = own("id")
    earlier, batch = (frame.withColumn(row_id, rows.key(spec.id)) for frame in (earlier, batch))
    lacking = [name for name in rows.plan.input_columns if name not in batch.columns]
    if lacking:  # a feed of late labels
        batch = batch.join(earlier.select(row_id, *map(col, lacking)), row_id, how="inner")
    return earlier.join(batch.select(row_id), row_id, how="left_anti").unionByName(batch).drop(row_id)
