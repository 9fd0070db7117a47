"""Which fold a row is in. The hash is part of the contract, and docs/method.md gives test vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import Column, Window
from pyspark.sql import functions as F

from outfold.core import limits
from outfold.core.errors import OutfoldError, listed
from outfold.guards import refusals, spines
from outfold.spark.engine.columns import index_in, named, own, require, total
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.validation import Fault, distinct, survey
from outfold.spec.schemes import FoldRule

STRATUM = own("stratum")
_LARGEST_HASH = 2**63 - 1


def hashed(key: Column, purpose: str, seed: int) -> Column:
    """64 bits from an id's text. Each purpose and seed draws them afresh."""
    return F.xxhash64(F.lit(f"{purpose}:{seed}"), key)


@dataclass(frozen=True)
class Folds:
    """An index counts from 0. The two are the same, unless the rows that are encoded are a spine."""

    index: Column  # of a row that is encoded
    index_of_summed: Column
    labels: list[str]

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def assign(cls, rows: Rows) -> "Folds":
        """The spec's own folds. A scheme that has none gets five, by id."""
        rule = rows.spec.scheme.fold_rule
        return cls.read(rows, rule.column) if rule.column else cls.draw(rows, rule.folds, "fold")

    @classmethod
    def draw(cls, rows: Rows, count: int, purpose: str) -> "Folds":
        spec, summed = rows.spec, rows.summed
        if rows.history:
            require(rows.df.drop(STRATUM), spines.hashed_columns(rows.plan))
        seed = spec.scheme.fold_rule.seed
        bits, summed_bits = (hashed(side.key(rows.plan.unit), purpose, seed) for side in (rows, summed))
        index, of_summed = (F.pmod(hashes, F.lit(count)).cast("int") for hashes in (bits, summed_bits))
        if spec.scheme.fold_rule.stratify:
            fold_in = _cut_strata(summed, summed_bits, count)
            of_summed = fold_in(_stratum(summed), summed_bits)
            is_in_history = F.col(STRATUM).isNotNull()
            index = F.when(is_in_history, fold_in(F.col(STRATUM), bits)).otherwise(index) if rows.history else of_summed

        if spec.entity and rows.plan.unit != (spec.entity,):
            _refuse_split(summed, spec.entity, of_summed, f"the folds by {listed(rows.plan.unit)}")
        return cls(index, of_summed, [str(fold) for fold in range(count)])

    @classmethod
    def read(cls, rows: Rows, column: str) -> "Folds":
        summed = rows.summed
        labels = distinct(summed.df, summed.key([column]), most=limits.FOLDS)
        refusals.check_fold_labels(column, labels)
        index, of_summed = (index_in(labels, side.key([column])) for side in (rows, summed))
        if rows.history:
            is_stranger = ~F.coalesce(index >= 0, F.lit(False))
            survey(rows.df, [Fault("fold column", column, is_stranger, spines.not_a_fold(labels))], {})
        if rows.spec.entity:
            _refuse_split(summed, rows.spec.entity, of_summed, f"the folds in {column!r}")
        return cls(index, of_summed, labels)


def with_strata(spine: Rows) -> Rows:
    """Under `stratify` a fold depends on the label, which a spine lacks. Each row gets its id's `STRATUM`, if any."""
    if not spine.spec.scheme.fold_rule.stratify:
        return spine
    history, unit = spine.summed, own("unit")
    strata = history.df.select(*named({unit: history.key(spine.plan.unit), STRATUM: _stratum(history)})).distinct()
    joined = spine.df.join(strata, spine.key(spine.plan.unit) == F.col(unit), how="left")
    return replace(spine, df=joined.drop(unit))


def refuse_other_count(rows: Rows) -> None:
    """`folds` beside a fold `column` can only say how many the column holds. Its default says nothing."""
    rule = rows.spec.scheme.fold_rule
    if not rule.column or rule.folds == FoldRule().folds:
        return
    found = len(Folds.read(rows.summed, rule.column))
    if found != rule.folds:
        raise OutfoldError(refusals.other_fold_count(rule.column, rule.folds, found))


def _refuse_split(rows: Rows, entity: str, index: Column, source: str) -> None:
    spread = rows.df.groupBy(rows.key([entity]).alias("entity")).agg((F.min(index) != F.max(index)).alias("split"))
    split = [row.entity for row in spread.where("split").head(3)]
    if split:
        raise OutfoldError(refusals.split_entities(source, entity, split))


def _stratum(rows: Rows) -> Column:
    """It is 0 for the rows with no label."""
    y = rows.labels(rows.plan.targets[0]).y
    class_index = y[0] if len(y) == 1 else F.array_position(F.array(*y), 1.0) - 1
    return F.coalesce(class_index.cast("int") + 1, F.lit(0))


def _cut_strata(rows: Rows, bits: Column, count: int) -> Callable[[Column, Column], Column]:
    """Cut each label's ids, in the order of their hashes, into equal runs. Gives the fold of a stratum and a hash."""
    strata = max(len(rows.labels(rows.plan.targets[0]).y), 2) + 1
    ids = rows.df.select(*named({"stratum": _stratum(rows), "bits": bits})).distinct()
    if ids.groupBy("bits").count().where(F.col("count") > 1).head(1):
        raise OutfoldError(refusals.STRATIFY_TWINS)

    # Only the last hash of each run is collected. A row's run is then the number of those that lie below its own.
    runs = ids.withColumn("run", F.ntile(count).over(Window.partitionBy("stratum").orderBy("bits")))
    ends = [[_LARGEST_HASH] * count for _ in range(strata)]
    for found in runs.groupBy("stratum", "run").agg(F.max("bits").alias("end")).collect():
        ends[found.stratum][found.run - 1] = found.end
    ends_by_run = [F.expr(_array_of_longs(of_strata)) for of_strata in zip(*ends, strict=True)]

    def fold_in(stratum: Column, hashes: Column) -> Column:
        run = total((F.get(ends_of_run, stratum) < hashes).cast("int") for ends_of_run in ends_by_run)
        # Turned by the stratum, so that the longer runs do not all fall in the first folds.
        return F.pmod(run + stratum, F.lit(count))

    return fold_in


def _array_of_longs(values: Sequence[int]) -> str:
    return f"array({', '.join(f'{value}L' for value in values)})"
