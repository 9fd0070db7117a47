"""Spans: sums with the cuts at which they count. They let a version move to a later cut without its rows.

In memory a span has a `grouping`, a `level`, `after`, `until`, `row_id` and the measures. With an `entity` it has a
digest of that, and with a half life the `moment` at which its sums stand.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from outfold.engine.columns import index_in, named, one_row_each, pick, stacked
from outfold.engine.workspace import Workspace
from outfold.inputs.rows import Rows
from outfold.rates import build, groupings, open_rows
from outfold.rates.lineage import Lineage
from outfold.rates.rate_table import RateTable
from outfold.serving.header import Header
from outfold.stats import decay, entity_sums
from outfold.stats.aggregation import Statistics
from outfold.stats.decay import Decay
from outfold.stats.groupings import by_grouping
from outfold.stats.sums import Sums

_LONG_AGO = -(2**62)


class Span(NamedTuple):
    """`measures` count at the cuts in (`after`, `until`]. A null `after` is never, a null `until` for good."""

    after: Column
    until: Column
    measures: Mapping[str, Column]


def of_rows(rows: Rows) -> DataFrame:
    """Every labelled row counts at every cut."""
    return spread(rows, [Span(F.lit(_LONG_AGO), F.lit(None).cast("long"), rows.measures())], F.lit(False))


def spread(rows: Rows, spans: Sequence[Span], revisable: Column, time: Column | None = None) -> DataFrame:
    """Each row's spans, once for each grouping. A `revisable` row keeps its id, so that a batch can replace it."""
    spec = rows.spec
    each = [{"after": span.after, "until": span.until, **span.measures} for span in spans]
    row_id = F.when(revisable & F.lit(bool(spec.id)), rows.key(spec.id))
    of_row = {"keys": groupings.keys_of(rows), "row_id": row_id, **open_rows.entity_of(rows)}
    if spec.horizon.half_life and time is not None:
        of_row["moment"] = time
    by_span = one_row_each(rows.df, each, *named(of_row))
    return by_grouping(by_span.where(F.col("after").isNotNull() & (F.col("n") > 0)))


def unexpired(spans: DataFrame, cut: int | None) -> DataFrame:
    """The spans that count at this cut or will at a later one."""
    return spans if cut is None else spans.where(F.col("until").isNull() | (F.col("until") >= cut))


def rates(
    rows: Rows,
    spans: DataFrame,
    cut: int | None,
    workspace: Workspace,
    still_open: DataFrame | None = None,
    **noted: Any,
) -> RateTable:
    """The rates that the spans give at the cut.

    `still_open` are the version's open rows, if they are more than `rows`. `noted` goes into the header.
    """
    spec, names = rows.spec, [*rows.measures()]
    if cut is None:
        return build.rates(rows, Statistics.aggregate_sums(spec, spans, names, workspace), **noted)
    counting = _at_cut(rows, unexpired(spans, cut).where(F.col("after") < cut), cut)
    statistics = Statistics.aggregate_sums(spec, counting, names, workspace)
    # `min_count` is there to keep rare levels out of the table, and spans would hold them.
    kept = history(rows, spans, cut, still_open) if spec.min_count == 1 else None
    table = build.rates(rows, statistics, spans=kept, cut=cut, **noted)
    table._lineage = Lineage(latest=rows.found.get("latest"))
    return table


def history(rows: Rows, spans: DataFrame, cut: int, still_open: DataFrame | None = None) -> DataFrame:
    """The spans and the open rows that a later update needs, in the table's columns."""
    stored = _stored(rows, _merged(rows, unexpired(spans, cut), cut))
    if not open_rows.are_kept(rows.spec):
        return stored
    still_open = open_rows.of_rows(rows) if still_open is None else still_open
    return stacked([stored, open_rows.stored(rows.spec, still_open, cut)])


def _at_cut(rows: Rows, spans: DataFrame, cut: int) -> DataFrame:
    """Sums by `grouping` and `level` that add up to what these spans give at the cut."""
    spec, level = rows.spec, ["grouping", "level"]
    sums = {name: F.col(name) for name in rows.measures()}
    if spec.entity:
        return _summed(rows, spans, [*level, "entity"]).select(*level, *named(entity_sums.once(rows, Sums(sums))))
    if spec.horizon.half_life:
        newest = F.lit(spans.agg(F.max("moment")).collect()[0][0]).cast("long")
        faded = Decay.of(spec).at_cut(sums, F.col("moment"), newest, F.lit(cut))
        return _summed(rows, spans, level).select(*level, *named(faded))
    return spans


def _merged(rows: Rows, spans: DataFrame, cut: int) -> DataFrame:
    """No later cut cares when a span began, if it began before this one."""
    begun = spans.withColumn("after", F.when(F.col("after") < cut, _LONG_AGO).otherwise(F.col("after")))
    return _summed(rows, begun, ["grouping", "level", "after", "until", "row_id", *open_rows.entity_of(rows)])


def _summed(rows: Rows, spans: DataFrame, keys: Sequence[str]) -> DataFrame:
    if rows.spec.horizon.half_life:
        return decay.merged(spans, keys, "moment", {name: (name, Decay.of(rows.spec)) for name in rows.measures()})
    return spans.groupBy(*keys).agg(*(F.sum(name).alias(name) for name in rows.measures()))


def _stored(rows: Rows, spans: DataFrame) -> DataFrame:
    """A row for each span and class, in the table's columns."""
    class_index, target = F.col("class_index"), rows.target
    sums = Sums({name: F.col(name) for name in rows.measures()}).of_class(class_index, target.class_indices)
    columns = {
        "kind": F.lit("span"),
        **groupings.stored(rows.spec),
        "class": pick([*target.classes], class_index) if target.classes else F.lit(None).cast("string"),
        **build.sums(sums),
        "row_id": F.col("row_id"),
        "visible_after": F.timestamp_micros(F.when(F.col("after") != _LONG_AGO, F.col("after"))),
        "visible_until": F.timestamp_micros("until"),
    }
    if rows.spec.entity:
        columns["entity"] = F.col("entity")
    if rows.spec.horizon.half_life:
        columns["moment"] = F.timestamp_micros("moment")
    return spans.withColumn("class_index", F.explode(F.lit([*target.class_indices]))).select(*named(columns))


def restored(header: Header, stored: DataFrame, names: Sequence[str]) -> DataFrame:
    """Spans from a version's stored rows: its spans, or else its levels and its priors without their feature."""
    class_index = index_in(header.classes, F.col("class")) if header.classes else F.lit(0)

    def from_class(column: str, index: int) -> Column:
        return F.when(class_index == index, F.col(column)).otherwise(0.0)

    # The counts stand on the row of every class, so they are taken from the first alone.
    measures = {"rows": from_class("rows", 0), "n": from_class("n", 0)}
    for index in header.class_indices:
        measures[f"sum{index}"] = from_class("sum", index)
        measures[f"squares{index}"] = from_class("squares", index)
    columns = {
        **groupings.restored(header.spec),
        "after": F.coalesce(F.unix_micros("visible_after"), F.lit(_LONG_AGO)),
        "until": F.unix_micros("visible_until"),
        "row_id": F.col("row_id"),
        **{name: measures[name] for name in names},
    }
    if header.spec.entity:
        columns["entity"] = F.col("entity")
    if header.spec.horizon.half_life:
        columns["moment"] = F.unix_micros("moment")
    return unexpired(stored.select(*named(columns)).where(F.col("grouping").isNotNull()), header.cut)
