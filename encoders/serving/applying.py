"""Looking the rates up in Spark. No formula runs here: a row takes stored values, or their fallbacks."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from outfold.core.names import refuse_collisions
from outfold.engine import joins
from outfold.engine.columns import col, index_in, mean, named, own, pick
from outfold.engine.workspace import Workspace
from outfold.inputs import bin_columns, fingerprint, key_columns, time_columns
from outfold.inputs.target import number
from outfold.inputs.validation import survey
from outfold.serving import conforming
from outfold.serving.coverage import Coverage
from outfold.serving.header import Header
from outfold.serving.training_rows import ENOUGH_SAMPLED_ROWS, TrainingRows, are_training_rows
from outfold.spec import Tier
from outfold.spec.plan import Aggregate, OutputColumn, Plan
from outfold.spec.sources import Source
from outfold.stats.classes import class_index_of

_MOST_SAMPLED_ROWS = 512  # each is a literal in the plan


class JoinedLevels(NamedTuple):
    """The rows, joined to every tier's levels."""

    frame: DataFrame
    header: Header
    plan: Plan  # the header's, or a part of it

    @classmethod
    def of(cls, df: DataFrame, header: Header, plan: Plan, levels: DataFrame, workspace: Workspace) -> "JoinedLevels":
        """The `levels` are those of the plan's aggregates."""
        df, rewritten = conforming.match_levels(df, header, levels, plan.level_columns)
        texts = {name: bin_columns.level_text(df.schema[name], header.edges) for name in plan.level_columns} | rewritten
        sides = []
        for tier in plan.tiers:
            key = key_columns.joined([texts[column] for column in tier.columns])
            sides.append(joins.LevelTable(tier.feature, key, *header.size(tier)))

        def picks(of_level: Callable[[str], Column]) -> dict[str, Column]:
            return {"found": of_level("hash").isNotNull()} | {name: of_level(name) for name in plan.served}

        numbers = len(plan.served) * max(len(header.class_indices(source)) for source in plan.sources)
        return cls(joins.joined(df, _values(header, plan, levels), sides, picks, numbers, workspace), header, plan)

    def value(self, column: OutputColumn) -> Column:
        def stored(tier: Tier) -> Column:
            value = F.col(own(column.stored_in, self.plan.tier_indices[tier]))
            return value[column.class_index] if _has_classes(self.plan) else value

        prior = F.lit(self.header.prior(column)).cast("double")
        return F.coalesce(*self.header.fallback(column, stored, prior, F.lit(0.0)))

    def source(self, aggregate: Aggregate) -> Column:
        """Where the row's encoding comes from: its `level`, a `parent` or the `prior`."""
        *parents, own_level = (self.plan.tier_indices[tier] for tier in aggregate.tiers)
        return F.when(_found([own_level]), "level").when(_found(parents), "parent").otherwise("prior")


def shares(source: Column, times: Column | None = None) -> Column:
    """An aggregate: the fields of `Coverage`."""
    means = [mean(source == each, times) for each in Coverage._fields]
    return F.struct(*(F.coalesce(share, F.lit(0.0)) for share in means))


def _found(tiers: Sequence[int]) -> Column:
    """Whether any of these tiers holds the row's level."""
    return reduce(or_, (F.col(own("found", at)) for at in tiers), F.lit(False))


def _has_classes(plan: Plan) -> bool:
    return any(source.task == "multiclass" for source in plan.sources)


def _values(header: Header, plan: Plan, levels: DataFrame) -> DataFrame:
    """A row for each tier and level. If any target has classes, each output is an array of them."""
    outputs = plan.served
    own_tier = {tier.feature: at for tier, at in plan.tier_indices.items() if tier.depth == 0}
    place = index_in(own_tier, F.col("feature"))
    rows = levels.withColumn("tier", pick([*own_tier.values()], place) - F.col("depth"))
    if _has_classes(plan):
        class_index: Column = F.lit(0)
        for source in plan.sources:
            if classes := header.classes(source):
                of_source = F.col("feature").isin(*plan.only(source).aggregates)
                class_index = F.when(of_source, class_index_of(classes)).otherwise(class_index)
        in_order = F.struct(class_index.alias("class_index"), *outputs)
        rows = rows.groupBy("tier", "level").agg(F.array_sort(F.collect_list(in_order)).alias("by_class"))
        rows = rows.withColumns({name: _field_of_each("by_class", name) for name in outputs})
    return rows.select("tier", "level", *outputs)


def _field_of_each(structs: str, field: str) -> Column:
    return F.transform(structs, lambda struct: struct[field])


def apply(df: DataFrame, header: Header, levels: DataFrame, workspace: Workspace) -> DataFrame:
    joined = JoinedLevels.of(df, header, header.plan, levels, workspace)
    refuse_collisions([column.name for column in header.columns], df.columns)
    values = {column.name: joined.value(column) for column in header.columns}
    return joined.frame.select(*map(col, df.columns), *named(values))


def coverage(df: DataFrame, header: Header, levels: DataFrame, workspace: Workspace) -> dict[str, Coverage]:
    aggregates, joined = header.plan.aggregates, JoinedLevels.of(df, header, header.plan, levels, workspace)
    measures = {f"feature{at}": shares(joined.source(each)) for at, each in enumerate(aggregates.values())}
    measured = survey(joined.frame, [], measures)
    return {name: Coverage(*measured[f"feature{at}"]) for at, name in enumerate(aggregates)}


def scan_for_training_rows(df: DataFrame, header: Header, source: Source) -> bool:
    """Whether the frame holds the fit's rows with one target's labels. A stream, or one without them, takes no job."""
    plan, schema, remembered = header.plan, df.schema, TrainingRows.of(header, source)
    plain = [field.name for field in schema if key_columns.has_text(field)]
    if df.isStreaming or not remembered.can_be_told_by(plain):
        return False
    target = schema[remembered.target]
    label = number(target) if key_columns.kind(target) == "float" else col(target.name)
    signs = {"rows": F.count("*"), "labelled": F.count_if(label.isNotNull() & _is_before_the_cut(schema, remembered))}
    if remembered.fingerprints and all(name in plain for name in remembered.labels):
        signs["fingerprint"] = fingerprint.of_rows(schema, header.spec, source)
        signs |= _count_sampled(schema, header, source, remembered)
    if remembered.outlines:
        outlined = fingerprint.outline_sums(schema, plan, source, "outline")
        signs |= {name: F.sum(piece) for name, piece in outlined.items()}

    found = survey(df, [], signs)
    if not found["labelled"]:
        return False
    if remembered.outlines and remembered.has_outline(
        fingerprint.outline_of(found, found["rows"], schema, plan, source, "outline")
    ):
        return True
    is_whole_batch = found.get("fingerprint") in remembered.fingerprints
    return is_whole_batch or are_training_rows(found.get("sampled", 0), found.get("agreeing", 0))


def _count_sampled(schema: T.StructType, header: Header, source: Source, remembered: TrainingRows) -> dict[str, Column]:
    """Aggregates that tell a part of a batch by the sampled rows."""
    if len(header.of(source).sample) < ENOUGH_SAMPLED_ROWS:
        return {}
    id_hashes, row_hashes = zip(*header.of(source).sample[:_MOST_SAMPLED_ROWS], strict=True)
    is_sampled = fingerprint.id_hash(schema, header.spec).isin(*id_hashes) & _is_before_the_cut(schema, remembered)
    agrees = fingerprint.row_hash(schema, header.spec, source).isin(*row_hashes)
    return {"sampled": F.count_if(is_sampled), "agreeing": F.count_if(is_sampled & agrees)}


def _is_before_the_cut(schema: T.StructType, remembered: TrainingRows) -> Column:
    """Rows at or past the cut are a backtest, which is no leak."""
    if remembered.cut is None or not time_columns.is_time(schema, remembered.time):
        return F.lit(True)
    return time_columns.micros(schema[str(remembered.time)]) < remembered.cut
