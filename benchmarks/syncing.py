"""One night's `outfold sync` against `outfold fit` on Spark, both tables included: `python -m benchmarks.syncing`.

The table is laid out by day, and has a change feed. The night brings one day, and late labels for 0.1% of a window of
90 days. `--days 365 3650` also times it after ten years of history.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from outfold.jobs import cli, session

from .make_transactions import LEVELS

DAY = 86_400
LAST_DAY = 20_454  # 1 January 2026, in days since 1970
SCHEME = {"kind": "as_of", "time": "ts", "label_time": "known", "window": "90d", "refresh": "1d"}
SPEC = {"target": "y", "task": "binary", "id": "id", "features": [*LEVELS], "smoothing": 20, "scheme": SCHEME}


def transactions(spark: SparkSession, first_day: int, days: int, per_day: int) -> DataFrame:
    """A day's rows are the same however long the history is. One label in a thousand has not come yet."""
    ids = spark.range(first_day * per_day, (first_day + days) * per_day)

    def uniform(purpose: str):
        return F.pmod(F.xxhash64("id", F.lit(purpose)), F.lit(10**9)) / 10**9

    seconds = (F.col("id") * DAY / per_day).cast("long")
    has_label = F.col("id") % 1_000 != 0
    levels = [F.floor(uniform(name) ** 5 * size).cast("string").alias(name) for name, size in LEVELS.items()]
    return ids.select(
        "id",
        *levels,
        F.timestamp_seconds(seconds).alias("ts"),
        F.when(has_label, (uniform("y") < 0.1).cast("int")).alias("y"),
        F.when(has_label, F.timestamp_seconds(seconds + 3_600)).alias("known"),
        F.date_from_unix_date(F.floor(seconds / DAY).cast("int")).alias("day"),
    )


def timed(command: str, job: Path, day: int, *flags: str) -> float:
    started = time.perf_counter()
    cli.run([command, str(job), "--as-of", time.strftime("%Y-%m-%d", time.gmtime(day * DAY)), "--promote", *flags])
    return time.perf_counter() - started


def measure(spark: SparkSession, folder: Path, per_day: int, days: int, with_fit: bool) -> tuple[float, float | None]:
    """The seconds of the night's sync, and of a fit of the same rows."""
    source, job = folder / "input", folder / "job.yml"
    places = {"input": str(source), "train": f"{folder}/train", "rates": f"{folder}/rates"}
    history = transactions(spark, LAST_DAY - days, days, per_day).write.partitionBy("day")
    history.option("delta.enableChangeDataFeed", "true").save(str(source), format="delta")
    job.write_text(json.dumps(SPEC | places))
    timed("sync", job, LAST_DAY)  # the first run is a fit, and warms Spark up

    transactions(spark, LAST_DAY, 1, per_day).write.save(str(source), format="delta", mode="append")
    spark.sql(
        f"UPDATE delta.`{source}` SET y = int(id % 10000 = 0), known = timestamp_seconds({LAST_DAY * DAY + 3_600}) "
        f"WHERE y IS NULL AND day BETWEEN date_from_unix_date({LAST_DAY - 90}) AND date_from_unix_date({LAST_DAY - 1})"
    )
    sync = timed("sync", job, LAST_DAY + 1)
    if not with_fit:
        return sync, None
    return sync, timed("fit", job, LAST_DAY + 1, "--train", f"{folder}/refit", "--rates", f"{folder}/refit_rates")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="in a year")
    parser.add_argument("--days", type=int, nargs="+", default=[365], help="of history; the first is also fitted")
    parser.add_argument("--folder", type=Path, help="for the tables, which are removed afterwards")
    args = parser.parse_args()
    spark, results = session.get(engine="spark"), {}
    for days in args.days:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            results[days] = measure(spark, Path(folder).resolve(), args.rows // 365, days, with_fit=not results)
    first, (first_sync, fit) = next(iter(results.items()))
    print(f"| fit, {first} days at {args.rows:,} rows a year | {fit:.1f} s | |")
    for days, (sync, _) in results.items():
        ratio = f"{sync / fit:.2f} × fit" if days == first else f"{sync / first_sync:.2f} × sync of {first} days"
        print(f"| sync, {days} days | {sync:.1f} s | {ratio} |")


if __name__ == "__main__":
    main()
