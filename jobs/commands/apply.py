"""Encode new rows with a version of the rates, and report how many fell back to a parent or the prior."""

from argparse import ArgumentParser

from outfold import OutfoldError
from outfold.jobs import flags, summaries, writing
from outfold.jobs.context import Context
from outfold.jobs.roles import Roles
from outfold.jobs.terminal import say, step
from outfold.spark.engine.differences import has_rows
from outfold.storage.location import Location


def add(parser: ArgumentParser) -> None:
    flags.conf(parser, required=False)
    flags.rates(parser)
    parser.add_argument("--output", required=True, help=f"where to write: {flags.OUTPUT}")
    parser.add_argument(
        "--max-unseen",
        type=flags.share,
        metavar="SHARE",
        help="fail before writing if, for any feature, more than this share of rows has an unseen level",
    )
    parser.add_argument(
        "--allow-leakage",
        action="store_true",
        help="encode labelled training rows too, although each one's encoding holds its own label",
    )
    flags.source(parser, "the rows to encode")


def run(context: Context) -> None:
    args, job = context.args, context.job
    output, location = Location.of(args.output), job.location("rates")
    rates = context.rates(args.version)
    df = context.read(Roles.in_serving(rates.spec))
    writing.refuse_unsafe(context.spark, output)
    if not has_rows(df):
        raise OutfoldError("the input has no rows. Check its location.")
    encoded = rates.apply(df, broadcast_mb=job.broadcast_mb, allow_leakage=args.allow_leakage)
    with step("Measuring coverage"):
        coverage = rates.coverage(df, broadcast_mb=job.broadcast_mb)
    summaries.features(rates, coverage)
    for feature, shares in coverage.items():
        unseen = shares.parent + shares.prior
        if args.max_unseen is not None and unseen > args.max_unseen:
            raise OutfoldError(
                f"{unseen:.1%} of the rows have an unseen {feature!r}, above --max-unseen {args.max_unseen}. "
                "Nothing was written. Check whether the column's format has changed upstream."
            )
    with step("Writing the encoded table"):
        writing.replace(encoded, output, writing.lineage(location, str(rates.version)))
    say(f"Encoded table: {output}, with version {rates.version}")
