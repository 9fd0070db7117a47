"""List the versions of a rate table, or show the evidence behind a level."""

from argparse import ArgumentParser

from pyspark.sql import functions as F

from outfold import OutfoldError, RateTable
from outfold.core import keys
from outfold.core.errors import listed, suggestion
from outfold.jobs import flags, summaries
from outfold.jobs.context import Context
from outfold.jobs.terminal import say, table


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    flags.rates(parser)
    parser.add_argument("--feature", help="show this feature's commonest levels")
    parser.add_argument(
        "--level", action="append", help="show this level instead; repeat it for each column of a cross, parents first"
    )


def run(context: Context) -> None:
    args = context.args
    if args.level and not args.feature:
        raise OutfoldError("--level needs to know its feature. Add --feature.")
    rates = context.rates(args.version)
    if args.feature:
        _evidence(rates, args.feature, args.level)
        return
    versions = RateTable.versions(context.spark, context.job.location("rates"))
    rows = [["current" * each.current, each.name, each.fitted_at, each.cut, each.levels] for each in versions]
    table(["", "version", "fitted at", "cut", "levels"], rows)
    spec = rates.spec
    say(f"\nVersion {rates.version}: {spec.task} target {spec.target!r}, scheme {spec.scheme.kind}")
    summaries.features(rates)


def _evidence(rates: RateTable, name: str, level: list[str] | None) -> None:
    features = {feature.name: feature for feature in rates.spec.features}
    if name not in features:
        raise OutfoldError(f"version {rates.version!r} has no feature {name!r}. {suggestion(name, features)}")
    feature, rows = features[name], rates.levels.where(F.col("feature") == name)
    if level is None:
        rows = rows.where(F.col("depth") == 0).orderBy(F.desc("n"), "level", "class").limit(20)
    else:
        if len(level) != len(feature.path):
            raise OutfoldError(f"give --level once for each of {listed(feature.path)}, in that order.")
        tiers = [F.struct(F.lit(tier.depth), F.lit(keys.key(level[: len(tier.columns)]))) for tier in feature.tiers]
        rows = rows.where(F.struct("depth", "level").isin(tiers)).orderBy("depth", "class")
    columns = ["level", *["depth"] * bool(feature.parent), *["class"] * (rates.spec.task == "multiclass")]
    columns += ["rows", "n", "sum", "prior", "m", "te"]
    found = rows.collect()
    if level and not any(row.depth == 0 for row in found):
        say(f"{listed(level)} is unseen, and gets {'its parent' if found else 'the prior'}.")
    if found:
        table(columns, [[row[column] for column in columns] for row in found])
