"""Telling whether a batch, or a part of it, is in the rates already. The rates hold no rows to compare it with."""

import warnings
from dataclasses import replace

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from outfold.core.errors import OutfoldError
from outfold.guards import local_fingerprint
from outfold.serving.header import Header, SourceFacts
from outfold.spark.engine.columns import col, own
from outfold.spark.engine.differences import has_rows
from outfold.spark.inputs import fingerprint, key_columns
from outfold.spark.inputs.local_rows import Input
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.target import number
from outfold.spark.state import counted_ids, open_rows
from outfold.spark.state.ledger import HELD_ID
from outfold.spark.state.spans import Spans
from outfold.spark.state.state import State
from outfold.spec import Spec
from outfold.spec.sources import Source


def check_repeat(rows: Rows, source: Source, facts: SourceFacts, given: Input) -> bool:
    """Whether the rates hold this very batch, with its labels written in this or in another way.

    With no id, it is the same batch if it is equal in every column that both have.
    """
    batches, (_, outline) = {*facts.batches}, rows.remembered_as(source)
    if outline and not rows.spec.id:
        if any(outline.matches(each) for each in facts.outlines.values()):
            return True
        batches -= facts.outlines.keys()  # which leaves those that an earlier release stored
        if given.local is not None and local_fingerprint.is_among(given.local, batches):
            return True
    if rows.labels(source).fingerprint in batches:
        return True
    as_large = {batch for batch in batches if _rows_in(batch) == rows.count}
    return bool(as_large) and not as_large.isdisjoint(_compute_other_fingerprints(given.df, rows.spec, source))


def _compute_other_fingerprints(df: DataFrame, spec: Spec, source: Source) -> list[str]:
    """The fingerprints that the rows have with their labels as numbers, and as each usual text of a number."""
    target = source.target
    if target is None:
        return [_compute_fingerprint(df, spec, source)]
    field = df.schema[target]
    if key_columns.kind(field) in ("date", "time"):
        return [_compute_fingerprint(df, spec, source)]
    y = number(field)
    if has_rows(df.where(y.isNull() & key_columns.text(field).isNotNull())):
        return [_compute_fingerprint(df, spec, source)]  # the labels are words, which have one spelling
    of_numbers = _compute_fingerprint(df.withColumn(target, y), spec, source)

    spelt = df.select("*", F.posexplode(_spellings(y)).alias(own("spelling"), own("label")))
    as_texts = spelt.withColumn(target, F.col(own("label"))).drop(own("label"))
    of_spelling = fingerprint.of_rows(as_texts.drop(own("spelling")).schema, spec, source)
    of_texts = as_texts.groupBy(own("spelling")).agg(of_spelling).collect()
    return [of_numbers, *(row[-1] for row in of_texts)]


def _compute_fingerprint(df: DataFrame, spec: Spec, source: Source) -> str:
    return df.agg(fingerprint.of_rows(df.schema, spec, source)).collect()[0][0]


def _spellings(y: Column) -> Column:
    with_point = y.cast("string")
    spellings = [with_point, F.regexp_replace(with_point, r"\.0$", "")]
    for yes, no in (("true", "false"), ("True", "False"), ("TRUE", "FALSE")):
        spellings.append(F.when(y == 1, yes).when(y == 0, no).otherwise(with_point))
    return F.array(*spellings)


def _rows_in(fingerprint: str) -> int:
    """A fingerprint starts with the count of its rows."""
    return int(fingerprint.partition("-")[0])


def refuse_counted_rows(rows: Rows, source: Source, header: Header, held: State, cut: int | None) -> None:
    """Refuse rows that would count twice. One that replaces its earlier self, or has left the window, would not."""
    if open_rows.are_kept(header.plan):
        return
    seen_before = [] if held.ids is None else [counted_ids.counted_before(rows, source, held.ids)]
    if source in header.plan.witnesses and (held.ids is None or not header.has_every_id):
        seen_before += _find_fitted_rows(rows, source, header.of(source).batches[0])

    farthest, ids = held.ledgers[header.plan.farthest(source).index], header.spec.id
    for again in seen_before:
        if ids and cut is not None:
            again = again.join(farthest.replaceable_ids, rows.key(ids) == F.col(HELD_ID), how="left_anti")
        if not has_rows(Spans.of_rows(replace(rows, df=again), farthest.tally, cut).unexpired(cut).frame):
            continue
        such_as = f" (one has the id {again.select(rows.key(ids)).head(1)[0][0]!r})" if ids else ""
        raise OutfoldError(
            f"the batch overlaps the rates: some of its rows would count twice{such_as}. Give only the new rows "
            "(--input), or fit on all of them. If they are other rows with the same ids, pass `force` (--force)."
        )
    if ids and not header.has_every_id:
        warnings.warn(
            "an earlier release fitted these rates and did not keep all their ids, so a batch that repeats "
            "some of those rows may go unnoticed. Fit again to have that checked.",
            stacklevel=4,
        )


def _find_fitted_rows(rows: Rows, source: Source, fitted: str) -> list[DataFrame]:
    """For rates that lack their ids: the fit's rows, if they are the batch's first by time or by id.

    That is what a history that has grown looks like. The fingerprint proves it, so nothing else is refused.
    """
    spec, sequence = rows.spec, rows.spec.scheme.sequence
    if rows.count <= _rows_in(fitted):
        return []
    orders = [[sequence, *spec.id]] if sequence else []
    if spec.id:
        orders.append([*spec.id])
    for order in orders:
        place = F.row_number().over(Window.orderBy(*map(col, order)))
        numbered = rows.df.withColumn(own("place"), place)
        first = numbered.where(F.col(own("place")) <= _rows_in(fitted)).drop(own("place"))
        if _compute_fingerprint(first, spec, source) == fitted:
            return [first]
    return []
