"""Prove that a training table does not leak: recompute it, scan its other columns, and size the leak."""

from argparse import ArgumentParser

from outfold import OutfoldError, audit
from outfold.jobs import flags, summaries, writing
from outfold.jobs.context import Context
from outfold.jobs.terminal import step


def add(parser: ArgumentParser) -> None:
    flags.conf(parser)
    parser.add_argument("--train", help=f"the training table: {flags.LOCATION}")
    flags.rates(parser, "the version to check (default: the one that the training table was built with)")
    parser.add_argument(
        "--as-of", type=flags.instant, metavar="TIME", help="the cut, where there are no rates to tell it"
    )
    levels = parser.add_mutually_exclusive_group()
    levels.add_argument(
        "--sample",
        type=int,
        default=2_000,
        metavar="LEVELS",
        help="how many of each feature to recompute (default: 2000)",
    )
    levels.add_argument("--all-levels", action="store_true", help="recompute every row")
    flags.report(parser)


def run(context: Context) -> None:
    args, job = context.args, context.job
    location, spark = job.location("train"), context.spark
    commit = location.commit(spark)
    if commit is None:
        raise OutfoldError(f"there is no training table at {location}. Check the location, or fit first.")
    built_with = writing.properties_of(spark, location).get(writing.RATES_VERSION)
    rates = context.rates(args.version or built_with) if job.rates else None
    with step(f"Auditing {location}"):
        train = location.read(spark, versionAsOf=commit)
        report = audit(train, job.spec, rates, as_of=args.as_of, sample=None if args.all_levels else args.sample)
    summaries.report(report, args)
