"""Telling whether a batch, or a part of it, is in the rates already. The rates hold no rows to compare it with."""

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from outfold.engine.columns import col, own
from outfold.engine.differences import from_arrow
from outfold.inputs import fingerprint, key_columns, local_fingerprint
from outfold.inputs.local_rows import Given
from outfold.inputs.rows import Rows
from outfold.inputs.target import number
from outfold.rates.lineage import rows_in
from outfold.serving.header import Header
from outfold.spec import Spec


def check_repeat(rows: Rows, header: Header, given: Given) -> bool:
    """Whether the rates hold this very batch, with its labels written in this or in another way.

    With no id, it is the same batch if it is equal in every column that both have.
    """
    batches, (_, outline) = {*header.batches}, rows.batch
    if outline and not rows.spec.id:
        if any(outline.matches(each) for each in header.outlines.values()):
            return True
        batches -= header.outlines.keys()  # which leaves those that an earlier release stored
        if given.local is not None and local_fingerprint.is_among(given.local, batches):
            return True
    if rows.labels.fingerprint in batches:
        return True
    as_large = {batch for batch in batches if rows_in(batch) == rows.count}
    return bool(as_large) and not as_large.isdisjoint(_compute_other_fingerprints(given.df, rows.spec))


def _compute_other_fingerprints(df: DataFrame, spec: Spec) -> list[str]:
    """The fingerprints that the rows have with their labels as numbers, and as each usual text of a number."""
    field = df.schema[spec.target]
    if key_columns.kind(field) in ("date", "time"):
        return [_compute_fingerprint(df, spec)]
    y = number(field)
    if not df.where(y.isNull() & key_columns.text(field).isNotNull()).isEmpty():
        return [_compute_fingerprint(df, spec)]  # the labels are words, which have one spelling
    of_numbers = _compute_fingerprint(df.withColumn(spec.target, y), spec)

    spelt = df.select("*", F.posexplode(_spellings(y)).alias(own("spelling"), own("label")))
    as_texts = spelt.withColumn(spec.target, F.col(own("label"))).drop(own("label"))
    of_spelling = fingerprint.of_rows(as_texts.drop(own("spelling")).schema, spec)
    of_texts = as_texts.groupBy(own("spelling")).agg(of_spelling).collect()
    return [of_numbers, *(row[-1] for row in of_texts)]


def _compute_fingerprint(df: DataFrame, spec: Spec) -> str:
    return df.agg(fingerprint.of_rows(df.schema, spec)).collect()[0][0]


def _spellings(y: Column) -> Column:
    with_point = y.cast("string")
    spellings = [with_point, F.regexp_replace(with_point, r"\.0$", "")]
    for yes, no in (("true", "false"), ("True", "False"), ("TRUE", "FALSE")):
        spellings.append(F.when(y == 1, yes).when(y == 0, no).otherwise(with_point))
    return F.array(*spellings)


def sampled(df: DataFrame, header: Header) -> DataFrame:
    """The rows whose id is in the rates' sample, unless they had no label then and so have not counted yet."""
    spec = header.spec
    id_hashes, row_hashes = zip(*header.sample, strict=True)
    hashes = {own("id"): pa.array(id_hashes, pa.int64()), own("row"): pa.array(row_hashes, pa.int64())}
    sample = from_arrow(df.sparkSession, pa.table(hashes))

    blanked, held_with_label = df.withColumn(own("label"), col(spec.target)), F.lit(True)
    for index, blank in enumerate((None, float("nan"))):
        blanked = blanked.withColumn(spec.target, F.lit(blank).cast("double"))
        blanked = blanked.withColumn(own("blank", index), fingerprint.row_hash(blanked.schema, spec))
        held_with_label &= F.col(own("row")) != F.col(own("blank", index))
    same_id = fingerprint.id_hash(df.schema, spec) == F.col(own("id"))
    matched = blanked.join(F.broadcast(sample), same_id & held_with_label, how="left_semi")
    return matched.withColumn(spec.target, F.col(own("label"))).select(*map(col, df.columns))


def find_fitted_rows(rows: Rows, header: Header) -> DataFrame | None:
    """For rates with no sample of their fit: the fit's rows, if they are the batch's first by time or by id.

    That is what a history that has grown looks like. The fingerprint proves it, so nothing else is refused.
    """
    spec, fitted = header.spec, header.batches[0]
    if rows.count <= rows_in(fitted):
        return None
    orders = [[spec.sequence, *spec.id]] if spec.sequence else []
    if spec.id:
        orders.append([*spec.id])
    for order in orders:
        place = F.row_number().over(Window.orderBy(*map(col, order)))
        first = rows.df.withColumn(own("place"), place).where(F.col(own("place")) <= rows_in(fitted)).drop(own("place"))
        if _compute_fingerprint(first, spec) == fitted:
            return first
    return None
