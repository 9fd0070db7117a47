"""Speed, as ratios within one run: `python -m benchmarks.speed [SCENARIO ...]`. Run nothing beside it."""

import argparse
import shutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from outfold import RateTable, Spec, fit, monitor, tune, update
from outfold.core import limits
from outfold.spark.engine import joins, plans
from outfold.spark.inputs.stability import Tripwire
from outfold.spark.stats import running_sums

from . import make_wide, rivals
from .bench import DEFAULT, FEATURES, PLAIN, Bench

WINDOWED = {"kind": "as_of", "time": "ts", "delay": "7d", "window": "90d", "refresh": "0s"}


def kfold(bench: Bench) -> None:
    df = bench.read()
    bench.time("floor", lambda: bench.floor(PLAIN, df))
    bench.time("outfold", lambda: bench.train(PLAIN, df), "floor")
    print("broadcasts:", *bench.broadcasts())
    bench.time("floor, to Delta", lambda: bench.floor(PLAIN, df, "delta"))
    bench.time("outfold, to Delta", lambda: bench.train(PLAIN, df, "delta"), "floor, to Delta")


def guard(bench: Bench) -> None:
    """What a stable frame pays for the guard against inputs that change. The order cancels a steady drift in speed."""
    df, no_tripwire = bench.read(), Tripwire(F.lit(True), F.lit(0), F.lit(0))

    def unguarded() -> None:
        with (
            patch.object(plans, "may_vary", return_value=False),
            patch.object(Tripwire, "over", return_value=no_tripwire),
            patch.object(Tripwire, "guarded", lambda _, rows, lowest: rows),
        ):
            bench.train(PLAIN, df)

    def guarded() -> None:
        bench.train(PLAIN, df)

    if not bench.seconds:
        guarded()  # whichever came first would pay for the compiling
    if len(bench.seconds["guarded"]) % 2:
        bench.time("guarded", guarded)
        bench.time("unguarded", unguarded)
    else:
        bench.time("unguarded", unguarded)
        bench.time("guarded", guarded, "unguarded")


def others(bench: Bench) -> None:
    kfold(bench)
    df, source = bench.read(), bench.data()
    bench.time("DuckDB", lambda: rivals.duck(source, FEATURES, bench.out / "table"), "outfold")
    bench.time("scikit-learn", lambda: rivals.scikit_learn(source, FEATURES, bench.out / "table"), "outfold")
    bench.time("per-fold loop", lambda: bench.write(rivals.per_fold_loop(df, FEATURES)), "outfold")
    bench.time("Spark ML per fold", lambda: rivals.spark_ml(df, FEATURES, bench.out / "table"), "outfold")


def _fit_job(bench: Bench, source: Path, features: list[str] = FEATURES) -> None:
    outputs = ["--train", f"{bench.out}/train", "--rates", f"{bench.out}/rates"]
    bench.job("fit", DEFAULT.replace(features=features), source, *outputs)


def _nested_job(bench: Bench, features: list[str] = FEATURES) -> None:
    bench.job(
        "nested", PLAIN.replace(features=features), bench.data(), "--outer", "5", "--output", f"{bench.out}/nested"
    )


def job(bench: Bench) -> None:
    df = bench.read()
    bench.time("floor", lambda: bench.floor(DEFAULT, df, "delta"))
    bench.time("outfold fit", lambda: _fit_job(bench, bench.data()), "floor")


def day(bench: Bench) -> None:
    """The Spark jobs of a night that loads a version, and monitors, updates and saves 7,000 rows."""
    spec, place = PLAIN.replace(scheme=WINDOWED | {"refresh": "1d"}), bench.folder / "rates-of-a-day"
    df, is_past = bench.read(bench.data(7_000 * 365)), F.col("ts") < "2025-05-01"
    shutil.rmtree(place, ignore_errors=True)
    with fit(df.where(is_past), spec, as_of="2025-05-01") as fitted:
        fitted.rates.save(place)
    batch = bench.read(bench.derived("day", df.where(~is_past & (F.col("ts") < "2025-05-02"))))

    before = bench.count_jobs()
    rates = RateTable.load(bench.spark, place)
    monitor(batch, rates)
    update(rates, batch, as_of="2025-05-02").save(place, promote=True)
    print(f"| load, monitor, update and save | {bench.count_jobs() - before} Spark jobs |")


def apply(bench: Bench) -> None:
    df, place = bench.read(), bench.folder / f"rates-{bench.rows}"
    if not place.exists():
        with fit(df, DEFAULT) as fitted:
            fitted.rates.save(place)
    rates = RateTable.load(bench.spark, place)
    bench.time("floor", lambda: bench.floor(DEFAULT, df))
    bench.time("apply", lambda: bench.write(rates.apply(df, allow_leakage=True)), "floor")


def nested(bench: Bench) -> None:
    def floor() -> None:
        columns = rivals.floor(bench.read(), [*(f"{name}_te" for name in FEATURES), "fold", "role"])
        for outer in range(5):
            writer = columns.withColumn("outer_fold", F.lit(outer)).write.partitionBy("outer_fold")
            writer.format("delta").mode("append").save(str(bench.out / "table"))

    bench.time("floor", floor)
    bench.time("outfold nested", lambda: _nested_job(bench), "floor")


def as_of(bench: Bench) -> None:
    df, spec = bench.read(), PLAIN.replace(scheme=WINDOWED)
    bench.time("floor", lambda: bench.floor(spec, df))
    bench.time("daily refresh", lambda: bench.train(spec.replace(scheme=WINDOWED | {"refresh": "1d"}), df), "floor")
    bench.time("per event", lambda: bench.train(spec, df), "floor")


def as_of_by_hand(bench: Bench) -> None:
    df, spec = bench.read(), PLAIN.replace(scheme=WINDOWED | {"refresh": "1d"})
    bench.time("outfold", lambda: bench.train(spec, df))
    bench.time("by level and day", lambda: bench.write(rivals.by_level_and_day(df, FEATURES, 7, 90)), "outfold")


def wide_rows(bench: Bench) -> None:
    """Three tenths of the rows, with 100 more columns."""
    df, spec = bench.read(make_wide.stored(bench.rows * 3 // 10, bench.folder)), PLAIN.replace(scheme=WINDOWED)
    bench.time("floor", lambda: bench.floor(spec, df))
    bench.time("daily refresh", lambda: bench.train(spec.replace(scheme=WINDOWED | {"refresh": "1d"}), df), "floor")
    bench.time("per event", lambda: bench.train(spec, df), "floor")


def tallies(bench: Bench) -> None:
    """A quarter of the rows."""
    df = bench.read(bench.data(bench.rows // 4)).withColumn("large", (F.col("amount") > 50).cast("int"))
    daily = PLAIN.replace(scheme=WINDOWED | {"refresh": "1d"})
    two_targets = {"target": None, "targets": ["y", "large"]}
    for name, spec, against in [
        ("kfold", PLAIN, None),
        ("kfold, two targets", PLAIN.replace(**two_targets), "kfold"),
        ("one window", daily, None),
        (
            "three windows",
            daily.replace(scheme=daily.stored()["scheme"] | {"window": ["7d", "30d", "all"]}),
            "one window",
        ),
        ("one window, two targets", daily.replace(**two_targets), "one window"),
        (
            "a half life",
            daily.replace(scheme=daily.stored()["scheme"] | {"window": None, "half_life": "30d"}),
            "one window",
        ),
    ]:
        bench.time(name, partial(bench.train, spec, df), against)


def activity(bench: Bench) -> None:
    """A tenth of the rows."""
    df = bench.read(bench.data(bench.rows // 10))
    looking_back = ["count", "pending", "since_first", "since_last", "last", "last_5"]
    for refresh in ("1d", "0s"):
        spec, alone = PLAIN.replace(scheme=WINDOWED | {"refresh": refresh}), f"te, refresh {refresh}"
        bench.time(alone, partial(bench.train, spec, df))
        together = spec.replace(outputs=looking_back)
        bench.time(f"the outputs that look back, refresh {refresh}", partial(bench.train, together, df), alone)
        bench.time(f"their floor, refresh {refresh}", partial(bench.floor, together, df), alone)


def lists(bench: Bench) -> None:
    """A tenth of the rows, with the same ten values as ten features and as one list."""
    df, plain = _widened(bench, 10)
    names = [feature.name for feature in plain.features]
    items = F.array(*(F.concat(F.lit(name), name) for name in names))
    as_list = bench.read(bench.derived("list10", df.withColumn("items", items).drop(*names)))
    for scheme in ({"kind": "kfold"}, WINDOWED | {"refresh": "1d"}):
        spec, name = plain.replace(scheme=scheme), f"{scheme['kind']}, ten features"
        bench.time(name, partial(bench.train, spec, df))
        bench.time(
            f"{scheme['kind']}, a list of ten", partial(bench.train, spec.replace(features="items"), as_list), name
        )


def crosses(bench: Bench) -> None:
    """Ten columns, of which two tell of the label only together."""
    sizes = {"a": 10, "b": 10, "c": 3, "d": 100, "e": 1_000, "f": 10_000}
    more = {name: F.pmod(F.xxhash64("id", F.lit(name)), F.lit(size)) for name, size in sizes.items()}
    planted = ((F.col("a") + F.col("b")) % 2 == 0) & (F.col("id") % 10 == 0)
    df = bench.read().withColumns(more).withColumn("y", F.when(planted, 1).otherwise(F.col("y")))
    df, spec = bench.read(bench.derived("ten-columns", df)), DEFAULT.replace(features=[*FEATURES, *sizes])
    bench.time("default fit", lambda: bench.train(spec, df))
    bench.time("tune, with crosses", lambda: print(tune(df, spec, crosses=True).tables[-1]), "default fit")


def skew(bench: Bench) -> None:
    """One feature, so that the busy level's share of the work is as large as it can be."""
    even = bench.read()
    busy = F.when(F.col("id") % 10 < 3, "m_busy").otherwise(F.col("merchant"))
    skewed = bench.read(bench.derived("skewed", even.withColumn("merchant", busy)))
    schemes = [
        {"kind": "kfold"},
        {"kind": "leave_one_out", "allow_leakage": True},
        {"kind": "ordered"},
        WINDOWED | {"refresh": "1d"},
    ]
    for scheme in schemes:
        spec, name = PLAIN.replace(features=["merchant"], scheme=scheme), str(scheme["kind"])
        bench.time(name, partial(bench.train, spec, even))
        bench.time(f"{name}, 30% in one level", partial(bench.train, spec, skewed), name)
    half = skewed.where(F.col("id") % 20 < 10)
    bench.time("the same on half the rows", partial(bench.train, spec, half), "as_of, 30% in one level")


def _widened(bench: Bench, count: int) -> tuple[DataFrame, Spec]:
    """A tenth of the rows, with so many features of 10 to 10,000 levels."""
    sizes = {f"f{at}": 10 ** (1 + at % 4) for at in range(count)}
    levels = {
        name: F.concat(F.lit("v"), F.pmod(F.xxhash64("id", F.lit(name)), F.lit(size))) for name, size in sizes.items()
    }
    df = bench.read(bench.data(bench.rows // 10)).drop(*FEATURES).withColumns(levels).repartition(2)
    return bench.read(bench.derived(f"wide{count}", df)), PLAIN.replace(features=[*sizes])


def wide(bench: Bench) -> None:
    df, spec = _widened(bench, 40)
    bench.time("floor", lambda: bench.floor(spec, df))
    bench.time("40 features", lambda: bench.train(spec, df), "floor")


def long_form(bench: Bench) -> None:
    """Each design is forced in turn, to show where one overtakes the other."""
    for scheme, (df, spec) in [
        (WINDOWED, (bench.read(), PLAIN)),
        (WINDOWED, _widened(bench, 16)),
        ({"kind": "kfold"}, _widened(bench, 64)),
    ]:
        name = f"{scheme['kind']}, {len(spec.features)} features"
        for design, most, against in [(name, limits.FEATURES, None), (f"{name}, in long form", 1, name)]:
            with patch.object(joins, "MOST_JOINS", most), patch.object(running_sums, "MOST_SHUFFLES", most):
                bench.time(design, partial(bench.train, spec.replace(scheme=scheme), df), against)


def small_driver(bench: Bench) -> None:
    distinct = bench.derived("distinct", bench.read().withColumn("device", F.concat(F.lit("d_"), "id")))
    bench.time("default job", lambda: _fit_job(bench, bench.data()))
    bench.time("a level for every row", lambda: _fit_job(bench, distinct, ["device"]))
    bench.time("nested 5 × 5, devices", lambda: _nested_job(bench, ["device"]))


def scale(bench: Bench) -> None:
    small, large = bench.read(), bench.read(bench.data(10 * bench.rows))
    bench.time("the rows", lambda: bench.train(PLAIN, small))
    bench.time("ten times the rows", lambda: bench.train(PLAIN, large), "the rows")


HEAPS = {
    "8g": [
        others,
        job,
        day,
        apply,
        as_of_by_hand,
        nested,
        as_of,
        wide_rows,
        tallies,
        activity,
        lists,
        crosses,
        long_form,
        skew,
        guard,
        scale,
        kfold,
    ],
    "1g": [wide, small_driver],
}


def main() -> None:
    known = [scenario.__name__ for scenarios in HEAPS.values() for scenario in scenarios]
    parser = argparse.ArgumentParser(description=__doc__)
    every = [name for name in known if name != "kfold"]  # `others` begins with it
    parser.add_argument("scenarios", nargs="*", default=every, metavar="SCENARIO", help=", ".join(known))
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=1, help="repeat each scenario, and give the median ratios")
    parser.add_argument("--folder", type=Path, default=Path("out/benchmarks"))
    args = parser.parse_args()
    if unknown := {*args.scenarios} - {*known}:
        parser.error(f"no scenario {unknown.pop()}")
    for heap, scenarios in HEAPS.items():
        if chosen := [scenario for scenario in scenarios if scenario.__name__ in args.scenarios]:
            with ProcessPoolExecutor(1) as own_jvm:
                own_jvm.submit(run, chosen, args.folder, args.rows, args.rounds, heap).result()


def run(scenarios: list[Callable[[Bench], None]], folder: Path, rows: int, rounds: int, heap: str) -> None:
    bench = Bench(folder, rows, heap)
    for scenario in scenarios:
        print(f"\n## {scenario.__name__}: {rows:,} rows, {heap} heap", flush=True)
        bench.rounds(scenario, rounds)


if __name__ == "__main__":
    main()
