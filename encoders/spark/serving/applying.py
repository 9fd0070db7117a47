"""Looking the rates up in Spark. No formula runs here: a row takes stored values, or their fallbacks."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError, listed
from outfold.core.names import refuse_collisions
from outfold.serving.coverage import Coverage
from outfold.serving.header import Header
from outfold.serving.training_rows import ENOUGH_SAMPLED_ROWS, OldRows, TrainingRows, are_training_rows
from outfold.spark.engine import joins
from outfold.spark.engine.assertions import failing_where
from outfold.spark.engine.columns import col, index_in, own, pick, require
from outfold.spark.engine.workspace import Workspace
from outfold.spark.inputs import bin_columns, fingerprint, key_columns, level_columns, list_columns, time_columns
from outfold.spark.inputs.target import number
from outfold.spark.inputs.validation import survey
from outfold.spark.serving import conforming
from outfold.spark.stats import pooling
from outfold.spark.stats.classes import class_index_of
from outfold.spec import Tier
from outfold.spec.plan import Aggregate, OutputColumn, Plan
from outfold.spec.sources import Source

_MOST_SAMPLED_ROWS = 512  # each is a literal in the plan


class _JoinedLevels:
    """The rows, joined to the levels of every tier that holds no list, or one list's items joined to its tiers."""

    def __init__(
        self, df: DataFrame, header: Header, name: str | None, levels: DataFrame, workspace: Workspace
    ) -> None:
        plan = header.plan.of_list(name)
        self._header, self.plan = header, plan
        if name:
            df = list_columns.exploded(df, name, header.plan)
        columns = list(dict.fromkeys(chain(*plan.groupings)))
        df, texts = conforming.rewrite_columns(df, header, levels, columns)
        for column in columns:
            if column not in texts:
                texts[column] = bin_columns.level_text(df.schema[column], header.edges)
            if column in plan.normalized:
                texts[column] = level_columns.normalized(texts[column])
        sides = []
        for tier in plan.tiers:
            key = key_columns.joined([texts[column] for column in tier.columns])
            sides.append(joins.LevelTable(tier.feature, key, *header.size(tier)))

        def picks(of_level: Callable[[str], Column]) -> dict[str, Column]:
            return {"found": of_level("hash").isNotNull()} | {name: of_level(name) for name in plan.served}

        numbers = len(plan.served) * max(len(header.class_indices(source)) for source in plan.sources)
        self.frame = joins.joined(df, _values(header, plan, levels), sides, picks, numbers, workspace)

    def value(self, column: OutputColumn) -> Column:
        stored = self._of_tiers(column.stored_in, column.tiers)
        if _has_classes(self.plan):
            stored = [by_class[column.class_index] for by_class in stored]
        return F.coalesce(*stored, F.lit(self._header.unseen(column)).cast("double"))

    def coverage(self, aggregate: Aggregate) -> Column:
        """An aggregate: the shares of the rows that their own level, a parent and the prior serve."""
        *parents, has_level = self._of_tiers("found", aggregate.tiers)
        is_known = reduce(or_, parents, has_level)
        shares = has_level, is_known & ~has_level, ~is_known
        return F.array(*(F.coalesce(F.avg(share.cast("double")), F.lit(0.0)) for share in shares))

    def _of_tiers(self, name: str, tiers: list[Tier]) -> list[Column]:
        return [F.col(own(name, self.plan.tier_indices[tier])) for tier in tiers]


def _has_classes(plan: Plan) -> bool:
    return any(source.task == "multiclass" for source in plan.sources)


def _values(header: Header, plan: Plan, levels: DataFrame) -> DataFrame:
    """A row for each tier and level. If any target has classes, each output is an array of them."""
    outputs = plan.served
    own_tier = {tier.feature: index for tier, index in plan.tier_indices.items() if tier.depth == 0}
    place = index_in(own_tier, F.col("feature"))
    if len(own_tier) < len(header.plan.aggregates):
        levels = levels.where(F.col("feature").isin(*own_tier))
    rows = levels.withColumn("tier", pick([*own_tier.values()], place) - F.col("depth"))
    if _has_classes(plan):
        class_index: Column = F.lit(0)
        for source in plan.sources:
            if classes := header.classes(source):
                of_source = F.col("feature").isin(*plan.only(source).aggregates)
                class_index = F.when(of_source, class_index_of(classes)).otherwise(class_index)
        in_order = F.struct(class_index.alias("class_index"), *outputs)
        rows = rows.groupBy("tier", "level").agg(F.array_sort(F.collect_list(in_order)).alias("by_class"))
        rows = rows.withColumns({name: F.col("by_class").getField(name) for name in outputs})
    return rows.select("tier", "level", *outputs)


def apply(df: DataFrame, header: Header, levels: DataFrame, workspace: Workspace) -> DataFrame:
    plan, frame, values = header.plan, _checked_lists(df, header.plan), {}
    refuse_collisions([column.name for column in header.columns], df.columns)
    workspace = replace(workspace, budget=workspace.budget / (len(plan.lists) + 1)) if plan.lists else workspace
    for name in [None, *plan.lists]:
        columns = [column for column in header.columns if column.aggregate.listed == name]
        if columns and name is None:
            joined = _JoinedLevels(frame, header, name, levels, workspace)
            frame, values = joined.frame, {column: joined.value(column) for column in columns}
        elif columns and name:
            beside = [bin_columns.level_text(df.schema[other], header.edges) for other in plan.beside(name)]
            digest = pooling.digest_of(df.schema[name], beside)
            joined = _JoinedLevels(df.withColumn(pooling.DIGEST, digest), header, name, levels, workspace)
            of_item = {column: joined.value(column) for column in columns}
            frame = pooling.Items(name, joined.frame, digest).pooled_into(frame, of_item)
            values |= {column: F.col(pooling.working_name(column)) for column in columns}
    return frame.select(*map(col, df.columns), *(values[column].alias(column.name) for column in header.columns))


def _checked_lists(df: DataFrame, plan: Plan) -> DataFrame:
    require(df, dict.fromkeys(plan.level_columns, "features"))
    if plan.lists and df.isStreaming:
        raise OutfoldError(f"a stream cannot pool the lists in {listed(plan.lists)}. Use `apply` in `foreachBatch`.")
    return conforming.refuse_faults(df, list_columns.faults(df.schema, plan))


def coverage(df: DataFrame, header: Header, levels: DataFrame, workspace: Workspace) -> dict[str, Coverage]:
    """For a list, the shares are of its items."""
    df, aggregates, shares = _checked_lists(df, header.plan), header.plan.aggregates, {}
    for name in {aggregate.listed for aggregate in aggregates.values()}:
        joined = _JoinedLevels(df, header, name, levels, workspace)
        its_own = joined.plan.aggregates
        (measured,) = joined.frame.agg(*map(joined.coverage, its_own.values())).collect()
        for feature, its_shares in zip(its_own, measured, strict=True):
            shares[feature] = Coverage(*its_shares)
    return {feature: shares[feature] for feature in aggregates}


def failing_on_old_rows(df: DataFrame, header: Header) -> DataFrame:
    """The same rows, in a plan that fails at one that is dated long before the cut."""
    old = OldRows.of(header.plan, header.cut)
    if old is None or not time_columns.is_time(df.schema, old.time, old.unit):
        return df
    return failing_where(df, [time_columns.micros(df.schema[old.time], old.unit) < old.before], old.refusal)


def scan_for_training_rows(df: DataFrame, header: Header, source: Source) -> bool:
    """Whether the frame holds the fit's rows with one target's labels. A stream, or one without them, takes no job."""
    plan, schema, remembered = header.plan, df.schema, TrainingRows.of(header, source)
    plain = [field.name for field in schema if key_columns.has_text(field)]
    if df.isStreaming or not remembered.can_be_told_by(plain):
        return False
    target = schema[remembered.target]
    label = number(target) if key_columns.kind(target) == "float" else col(target.name)
    is_early, unit = F.lit(True), remembered.micros_per_unit  # rows at or past the cut are a backtest, which is no leak
    if remembered.cut is not None and time_columns.is_time(schema, remembered.time, unit):
        is_early = time_columns.micros(schema[str(remembered.time)], unit) < remembered.cut
    signs = {"rows": F.count("*"), "labelled": F.count_if(label.isNotNull() & is_early)}
    if remembered.fingerprints and all(name in plain for name in remembered.labels):
        signs["fingerprint"] = fingerprint.of_rows(schema, header.spec, source)
        if len(sample := header.of(source).sample[:_MOST_SAMPLED_ROWS]) >= ENOUGH_SAMPLED_ROWS:  # for a part of a batch
            id_hashes, row_hashes = zip(*sample, strict=True)
            is_sampled = fingerprint.id_hash(schema, header.spec).isin(*id_hashes) & is_early
            agrees = fingerprint.row_hash(schema, header.spec, source).isin(*row_hashes)
            signs |= {"sampled": F.count_if(is_sampled), "agreeing": F.count_if(is_sampled & agrees)}
    if remembered.outlines:
        outlined = fingerprint.outline_sums(schema, plan, source, "outline")
        signs |= {name: F.sum(piece) for name, piece in outlined.items()}

    measured = survey(df, [], signs)
    if not measured["labelled"]:
        return False
    if remembered.outlines and remembered.has_outline(
        fingerprint.outline_of(measured, measured["rows"], schema, plan, source, "outline")
    ):
        return True
    is_whole_batch = measured.get("fingerprint") in remembered.fingerprints
    return is_whole_batch or are_training_rows(measured.get("sampled", 0), measured.get("agreeing", 0))
