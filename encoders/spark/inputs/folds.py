"""Which fold a row is in. The hash is part of the contract, and docs/method.md gives test vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, Window
from pyspark.sql import functions as F

from outfold.core import limits
from outfold.core.errors import OutfoldError, listed
from outfold.guards import refusals
from outfold.spark.engine.columns import index_in, named, total
from outfold.spark.inputs.rows import Rows
from outfold.spark.inputs.validation import distinct
from outfold.spec.schemes import FoldRule

_LARGEST_HASH = 2**63 - 1


def hashed(key: Column, purpose: str, seed: int) -> Column:
    """64 bits from an id's text. Each purpose and seed draws them afresh."""
    return F.xxhash64(F.lit(f"{purpose}:{seed}"), key)


@dataclass(frozen=True)
class Folds:
    index: Column  # from 0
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
        spec = rows.spec
        bits = hashed(rows.key(rows.plan.unit), purpose, spec.scheme.fold_rule.seed)
        stratify = spec.scheme.fold_rule.stratify
        index = _stratify(rows, bits, count) if stratify else F.pmod(bits, F.lit(count)).cast("int")
        folds = cls(index, [str(fold) for fold in range(count)])
        if spec.entity and rows.plan.unit != (spec.entity,):
            _refuse_split(rows, spec.entity, folds, f"the folds by {listed(rows.plan.unit)}")
        return folds

    @classmethod
    def read(cls, rows: Rows, column: str) -> "Folds":
        labels = distinct(rows.df, rows.key([column]), most=limits.FOLDS)
        refusals.check_fold_labels(column, labels)
        folds = cls(index_in(labels, rows.key([column])), labels)
        if rows.spec.entity:
            _refuse_split(rows, rows.spec.entity, folds, f"the folds in {column!r}")
        return folds


def refuse_other_count(rows: Rows) -> None:
    """`folds` beside a fold `column` can only say how many the column holds. Its default says nothing."""
    rule = rows.spec.scheme.fold_rule
    if not rule.column or rule.folds == FoldRule().folds:
        return
    found = len(Folds.read(rows, rule.column))
    if found != rule.folds:
        raise OutfoldError(refusals.other_fold_count(rule.column, rule.folds, found))


def _refuse_split(rows: Rows, entity: str, folds: Folds, source: str) -> None:
    spread = rows.df.groupBy(rows.key([entity]).alias("entity")).agg(
        (F.min(folds.index) != F.max(folds.index)).alias("split")
    )
    split = [row.entity for row in spread.where("split").head(3)]
    if split:
        raise OutfoldError(refusals.split_entities(source, entity, split))


def _stratify(rows: Rows, bits: Column, count: int) -> Column:
    """Each label's ids, in the order of their hashes, are cut into `count` equal runs."""
    (source,) = rows.plan.targets
    y = rows.labels(source).y
    class_index = y[0] if len(y) == 1 else F.array_position(F.array(*y), 1.0) - 1
    stratum = F.coalesce(class_index.cast("int") + 1, F.lit(0))  # 0 holds the rows with no label
    strata = max(len(y), 2) + 1

    ids = rows.df.select(*named({"stratum": stratum, "bits": bits})).distinct()
    if ids.groupBy("bits").count().where(F.col("count") > 1).head(1):
        raise OutfoldError(refusals.STRATIFY_TWINS)

    # Only the last hash of each run is collected. A row's run is then the number of those that lie below its own.
    runs = ids.withColumn("run", F.ntile(count).over(Window.partitionBy("stratum").orderBy("bits")))
    ends = [[_LARGEST_HASH] * count for _ in range(strata)]
    for found in runs.groupBy("stratum", "run").agg(F.max("bits").alias("end")).collect():
        ends[found.stratum][found.run - 1] = found.end
    ends_by_run = [F.expr(_array_of_longs(of_strata)) for of_strata in zip(*ends, strict=True)]
    run = total((F.get(ends_of_run, stratum) < bits).cast("int") for ends_of_run in ends_by_run)
    # Turned by the stratum, so that the longer runs do not all fall in the first folds.
    return F.pmod(run + stratum, F.lit(count))


def _array_of_longs(values: Sequence[int]) -> str:
    return f"array({', '.join(f'{value}L' for value in values)})"
