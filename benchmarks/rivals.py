"""Other ways to the same training table: m = 20, `te` alone, and five folds unless said otherwise."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from pyspark.ml.feature import StringIndexer, TargetEncoder
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

FOLDS, M = 5, 20.0


def floor(df: DataFrame, added: Sequence[str]) -> DataFrame:
    """The same columns, with no statistics behind them."""
    markers = {"fold": (F.col("id") % FOLDS).cast("int"), "label_known": F.col("y") == 0}
    markers["role"] = F.when(F.col("id") % FOLDS == 0, "valid").otherwise("train")
    return df.withColumns({name: markers.get(name, F.col("amount") / (at + 7)) for at, name in enumerate(added)})


def _splits(df: DataFrame) -> list[tuple[DataFrame, DataFrame]]:
    df = df.withColumn("fold", F.pmod(F.xxhash64("id"), F.lit(FOLDS)).cast("int"))
    return [(df.where(F.col("fold") != fold), df.where(F.col("fold") == fold)) for fold in range(FOLDS)]


def per_fold_loop(df: DataFrame, features: Sequence[str]) -> DataFrame:
    pieces = []
    for others, own in _splits(df):
        prior = others.agg(F.avg("y")).collect()[0][0]
        for name in features:
            rates = others.groupBy(name).agg(((F.sum("y") + M * prior) / (F.count("*") + M)).alias(f"{name}_te"))
            own = own.join(rates, name, how="left").fillna({f"{name}_te": prior})
        pieces.append(own)
    return reduce(DataFrame.unionByName, pieces)


def by_level_and_day(df: DataFrame, features: Sequence[str], delay: int, window: int) -> DataFrame:
    """`as_of` with a daily refresh: sums by level and day, a window over the days, and a join back. Times are days."""
    df = df.withColumn("day", F.floor(F.unix_seconds("ts") / 86_400))

    def seen_by(*level: str) -> DataFrame:
        days = df.groupBy(*level, "day").agg(F.count("*").alias("n"), F.sum("y").alias("total"))
        visible = Window.partitionBy(*level).orderBy("day").rangeBetween(-delay - window, -delay - 1)
        sums = [F.coalesce(F.sum(name).over(visible), F.lit(0)).alias(name) for name in ("n", "total")]
        return days.select(*level, "day", *sums)

    priors = seen_by().select("day", F.try_divide("total", "n").alias("prior"))
    encoded = df.join(priors.hint("broadcast"), "day")
    for name in features:
        rate = (F.col("total") + M * F.col("prior")) / (F.col("n") + M)
        encoded = encoded.join(seen_by(name), [name, "day"]).withColumn(f"{name}_te", rate).drop("n", "total")
    return encoded.drop("day", "prior")


def spark_ml(df: DataFrame, features: Sequence[str], output: Path) -> None:
    """The levels are indexed once, and each fold is written as it is done, which is the kindest arrangement."""
    indices = [f"{name}_index" for name in features]
    indexed = StringIndexer(inputCols=[*features], outputCols=indices).fit(df).transform(df)
    encoder = TargetEncoder(
        inputCols=indices,
        outputCols=[f"{name}_te" for name in features],
        labelCol="y",
        smoothing=M,
        handleInvalid="keep",
    )
    for others, own in _splits(indexed):
        encoder.fit(others).transform(own).drop(*indices).write.mode("append").parquet(str(output))


def scikit_learn(source: Path, features: Sequence[str], output: Path) -> None:
    import pandas as pd
    from sklearn.preprocessing import TargetEncoder

    table = pd.read_parquet(source)
    table[[f"{name}_te" for name in features]] = TargetEncoder(smooth=M, cv=FOLDS).fit_transform(
        table[[*features]], table["y"]
    )
    table.to_parquet(output)


def polars_as_of(table: Any, features: Sequence[str], delay: str, window: str) -> Any:
    """Per event: running sums by level, read by `join_asof` at each end of the window."""
    import polars as pl

    rows = table.sort("ts")
    ends = {"newest": pl.col("ts").dt.offset_by(f"-{delay}")}
    ends["oldest"] = ends["newest"].dt.offset_by(f"-{window}")
    for name in [None, *features]:
        n, total = pl.col("y").cum_count().cast(pl.Int64), pl.col("y").cum_sum()
        level = {}
        if name:  # whole numbers join faster than text
            rows = rows.with_columns(level=pl.col(name).cast(pl.Categorical).to_physical())
            n, total, level = n.over("level"), total.over("level"), {"by": "level"}
        running = rows.select(*level.values(), at="ts", n=n, total=total)
        seen = []
        for end in ends.values():
            asking = rows.select(*level.values(), at=end)
            found = asking.join_asof(running, on="at", allow_exact_matches=False, check_sortedness=False, **level)
            seen.append(found.select("n", "total").fill_null(0))
        within = seen[0] - seen[1]
        if name:
            rows = rows.with_columns(((within["total"] + M * rows["prior"]) / (within["n"] + M)).alias(f"{name}_te"))
        else:
            rows = rows.with_columns(prior=(within["total"] / within["n"]).fill_nan(None))
    return rows.drop("level", "prior")


def duck(source: Path, features: Sequence[str], output: Path) -> None:
    import duckdb

    database = duckdb.connect()
    database.read_parquet(f"{source}/*.parquet").select(f"*, hash(id) % {FOLDS} AS fold").create_view("t")
    others = "sum(sum(y)) OVER w - sum(y) AS s, sum(count(*)) OVER w - count(*) AS n FROM t"
    tables = [f"p AS (SELECT fold, {others} GROUP BY fold WINDOW w AS ())"]
    tables += [
        f"r_{k} AS (SELECT {k}, fold, {others} GROUP BY {k}, fold WINDOW w AS (PARTITION BY {k}))" for k in features
    ]
    rates = ", ".join(f"(r_{k}.s + {M} * p.s / p.n) / (r_{k}.n + {M}) AS {k}_te" for k in features)
    joins = " ".join(f"LEFT JOIN r_{k} ON (t.{k} = r_{k}.{k} AND t.fold = r_{k}.fold)" for k in features)
    query = f"WITH {', '.join(tables)} SELECT t.*, {rates} FROM t LEFT JOIN p ON t.fold = p.fold {joins}"
    database.sql(query).write_parquet(str(output))
