"""Write the leak-free training table, and a version of the rate table."""

from argparse import ArgumentParser

from outfold import RateTable, fit
from outfold.jobs import flags, summaries, writing
from outfold.jobs.context import Context
from outfold.jobs.csv_types import Roles
from outfold.jobs.terminal import say, step
from outfold.rates.rate_table import Saved
from outfold.rates.versions import check_name


def add(parser: ArgumentParser) -> None:
    flags.conf(parser)
    parser.add_argument("--train", help=f"where to write the training table: {flags.LOCATION}")
    flags.new_version(parser)
    parser.add_argument("--explain", action="store_true", help="print the strategy and its memory, and write nothing")
    flags.source(parser)


def run(context: Context) -> None:
    args, job, spec = context.args, context.job, context.job.spec
    outputs = [] if args.explain else [job.location("train"), job.location("rates")]
    spec.scheme.parse_cut(args.as_of)
    if args.version is not None:
        check_name(args.version)
    df = context.read(Roles.of(spec), outputs)
    if outputs:
        writing.refuse_unsafe(context.spark, outputs[0])
    with step("Checking the rows and gathering statistics"):
        fitted = fit(df, spec, as_of=args.as_of, broadcast_mb=job.broadcast_mb)
    with fitted:
        if args.explain:
            say(fitted.explain())
            return
        train, rates = outputs
        # Delta commits one table at a time. In this order, the training table never names a version that
        # does not exist, and a version replaces the current one only when its training table stands.
        with step("Writing the rate table"):
            saved = fitted.rates.save(rates, args.version, overwrite=args.overwrite, promote=False)
        with step("Writing the training table"):
            writing.replace(fitted.train, train, writing.lineage(rates, saved.version))
        if not saved.current and (args.promote or (args.version is None and args.as_of is None)):
            RateTable.promote(context.spark, rates, saved.version)
            saved = Saved(saved.version, current=True)
        summaries.features(fitted.rates)
    say(f"Training table: {train}")
    summaries.saved(saved, rates)
